import { setTimeout as sleep } from "node:timers/promises";
import { confirm, consume, openChannel } from "../clients/amqp091.ts";
import { declare, QUEUE_TYPES } from "../definitions.ts";
import type { Entry } from "../ledger.ts";
import type { Traffic } from "../traffic.ts";

const TABLE = { "x-message-deduplication": true, "x-cache-size": 1_000_000 };

/** The publisher sends everything twice, and again until it is confirmed. The queue must store it once. */
export default async function deduplication(traffic: Traffic) {
  for (const type of QUEUE_TYPES) {
    const queue = await declare(traffic, `unique-${type}`, type, TABLE);
    const ledger = traffic.ledger(queue, { repeats: "marked", order: "none" });
    let batch: Entry[] = [];
    traffic.keepConnected(`the publisher of ${queue}`, async (visit) => {
      const channel = await openChannel(visit, { confirms: true });
      const send = async ({ id, body }: Entry) => {
        const headers = { "x-deduplication-header": `${id}` };
        if ((await confirm(channel, "", queue, body, headers)) !== "confirmed") return;
        ledger.answer(id, "confirmed");
        batch = batch.filter((entry) => entry.id !== id);
      };
      const flush = async () => {
        for (; batch.length > 0; await sleep(100)) await Promise.all([...batch, ...batch].map(send));
      };
      await flush();
      await traffic.repeat(visit, () => {
        batch.push(ledger.next(), ledger.next(), ledger.next());
        return flush();
      });
    });
    consume(traffic, ledger, queue);
  }
}
