import { consume, publish } from "../clients/mqtt.ts";
import type { Traffic } from "../traffic.ts";

/** Between persistent sessions, QoS 1 is at least once, and QoS 2 exactly once. */
export default async function mqtt(traffic: Traffic) {
  for (const qos of [1, 2] as const) {
    const ledger = traffic.ledger(`mqtt-qos${qos}`, { repeats: qos === 1 ? "allowed" : "never", order: "strict" });
    await consume(traffic, ledger, ledger.name, qos);
    publish(traffic, ledger, ledger.name, qos);
  }
}
