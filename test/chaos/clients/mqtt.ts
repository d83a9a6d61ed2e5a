import { createConnection } from "node:net";
import { MqttClient } from "mqtt";
import { onTestFinished } from "vitest";
import { persistent } from "../../support/mqtt.ts";
import type { Ledger } from "../ledger.ts";
import type { Traffic } from "../traffic.ts";

/** MQTT.js reconnects by itself, because it holds the client's half of the session. */
function connect(traffic: Traffic, clientId: string) {
  const dial = () => {
    const node = traffic.random.pick(traffic.nodes);
    traffic.note(`${clientId} goes to ${node.name}`);
    const socket = createConnection({ host: "127.0.0.1", port: node.mqtt, noDelay: true });
    traffic.ownSockets.add(socket);
    return socket.on("close", () => traffic.ownSockets.delete(socket));
  };
  const patience = { keepalive: 0, connectTimeout: 2 ** 31 - 1, reconnectPeriod: 400, reconnectOnConnackError: true };
  const client = new MqttClient(dial, { protocolVersion: 5, resubscribe: false, ...patience, ...persistent(clientId) });
  client.on("error", (error) => traffic.note(`${clientId} fails: ${error}`));
  client.on("disconnect", ({ properties }) => traffic.note(`${clientId} is sent away: ${properties?.reasonString}`));
  client.on("connect", ({ sessionPresent }) => traffic.note(`${clientId} has its session: ${sessionPresent}`));
  onTestFinished(() => void client.end(true));
  return client;
}

export function publish(traffic: Traffic, ledger: Ledger, topic: string, qos: 1 | 2) {
  const client = connect(traffic, `${topic}-publisher`);
  void traffic.publish(new AbortController(), ledger, async ({ body }) => {
    await client.publishAsync(topic, body, { qos });
    return "confirmed";
  });
}

/** It subscribes only once, so the broker must keep the session. */
export async function consume(traffic: Traffic, ledger: Ledger, topic: string, qos: 1 | 2) {
  const client = connect(traffic, `${topic}-subscriber`);
  client.on("message", (_topic, payload, { dup }) => ledger.receive(payload, dup));
  await client.subscribeAsync(topic, { qos });
}
