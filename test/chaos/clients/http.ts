import { ask } from "../definitions.ts";
import type { Ledger } from "../ledger.ts";
import type { Traffic } from "../traffic.ts";

/** Each request waits for the one before, which gives the messages an order. */
export function publish(traffic: Traffic, ledger: Ledger, queue: string) {
  traffic.keepConnected(`the publisher of ${ledger.name}`, (visit) =>
    traffic.repeat(visit, async () => {
      const { id, body } = ledger.next();
      const message = { routing_key: queue, properties: { delivery_mode: 2 }, payload: body.toString() };
      try {
        const { routed } = await ask(visit.node, "POST exchanges/%2F/amq.default/publish", message);
        if (!routed) ledger.breach("not routed", id);
        if (!visit.signal.aborted) ledger.answer(id, "confirmed");
      } finally {
        ledger.answer(id, "in-doubt");
      }
    }),
  );
}
