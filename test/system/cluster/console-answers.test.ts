import { expect, test } from "vitest";
import { embeddedCluster } from "../../support/cluster.ts";
import { ownEtcd } from "../../support/etcd.ts";
import { apiAt, FULL_RIGHTS } from "../../support/http.ts";
import { mqttClient, persistent } from "../../support/mqtt.ts";

test("any node previews a policy, and lists and ends the MQTT sessions of all", async () => {
  const { nodes } = await embeddedCluster(await ownEtcd(), 3, { httpPort: 0, mqttPort: 0 });
  const [a, b] = [apiAt(nodes.a.httpUrl!), apiAt(nodes.b.httpUrl!)];
  await b("PUT users/ann", { password: "x", tags: ["management"] });
  await b("PUT permissions/%2F/ann", FULL_RIGHTS);
  const ann = apiAt(nodes.b.httpUrl!, "ann:x");
  const clean = await mqttClient(nodes.a.mqttUrl, { clientId: "clean", username: "ann", password: "x" });
  const kept = await mqttClient(nodes.c.mqttUrl, persistent("kept"));
  await clean.subscribeAsync("news/#");
  await kept.subscribeAsync("orders/+", { qos: 1 });
  expect((await b("GET mqtt/sessions/%2F")).body.items).toMatchObject([
    { client_id: "clean", node: "a", persistent: false, subscriptions: ["news/#"] },
    { client_id: "kept", node: "c", persistent: true, subscriptions: ["orders/+"], messages: 0 },
  ]);
  expect((await ann("GET mqtt/sessions/%2F")).body).toMatchObject({ filtered_count: 1 });
  expect((await ann("DELETE mqtt/sessions/%2F/kept")).status).toBe(404);
  await ann("DELETE mqtt/sessions/%2F/clean");
  await b("DELETE mqtt/sessions/%2F/kept");
  await expect.poll(() => [clean.reasons, kept.reasons]).toEqual([[0x98], [0x98]]);
  expect([(await b("GET mqtt/sessions/%2F")).body.items, (await b("GET queues")).body]).toEqual([[], []]);

  await a("PUT queues/%2F/orders", { durable: true, arguments: { "x-queue-leader-locator": "client-local" } });
  for (const payload of "123") await a("POST exchanges/%2F/amq.default/publish", { routing_key: "orders", payload });
  const policy = { pattern: "orders", definition: { "max-length": 1 } };
  const preview = async () => (await b("POST policies/%2F/preview", { name: "cap", policy })).body;
  expect(await preview()).toMatchObject({ endangered_count: 1, items: [{ messages_dropped: 2 }] });
  await nodes.a.close();
  expect(await preview()).toMatchObject({ endangered_count: 1, items: [{ messages_dropped: null }] });
});
