import { expect } from "vitest";
import { eventually } from "../../../support/client.ts";
import { embeddedCluster } from "../../../support/cluster.ts";
import { sharedEtcd } from "../../../support/etcd.ts";
import { type Api, apiAt, connect, FULL_RIGHTS, scrape, test } from "../../../support/http.ts";

const etcd = sharedEtcd();
const HOUR = 3_600_000;
const MESSAGES = "exchanges/%2F/later/messages";
const definitionsIn = (vhost: string) => ({
  exchanges: [
    { vhost, name: "later", type: "x-delayed-message", durable: true, arguments: { "x-delayed-type": "topic" } },
  ],
  queues: [{ vhost, name: "q", durable: true, arguments: { "x-message-deduplication": true } }],
  bindings: [{ vhost, source: "later", destination: "q", destination_type: "queue", routing_key: "#" }],
});
const payloads = async (api: Api, path = MESSAGES) =>
  (await api(`GET ${path}`)).body.items.map(({ payload }) => payload);

async function listCancelAndRelease(api: Api, client) {
  const start = Date.now();
  for (const body of "abc") await client.publish("later", body, body, { headers: { "x-delay": HOUR } });
  const { items, total } = (await api(`GET ${MESSAGES}`)).body;
  expect([total, items[0].routing_key, items[0].due_at >= start + HOUR]).toEqual([3, "a", true]);
  const cancelled = (await api(`POST ${MESSAGES}/delete`, { filter: { routing_key: "a" } })).body;
  const released = (await api(`POST ${MESSAGES}/release`, { ids: [items[2].id] })).body;
  await eventually(async () =>
    expect((await api("GET exchanges/%2F/later/jobs")).body).toMatchObject([
      { id: released.id, action: "release", status: "done", processed: 1 },
      { id: cancelled.id, action: "delete", status: "done", processed: 1 },
    ]),
  );
  expect([await client.drain("q", 1), await payloads(api)]).toEqual([["c"], ["b"]]);
}

test("the messages of an imported exchange can be listed, cancelled and released", async ({ api, broker, client }) => {
  await api("POST definitions", definitionsIn("/"));
  await listCancelAndRelease(api, client);
  expect((await scrape(broker.metricsUrl!)).leveret_queue_messages_delayed).toBe(1);
  for (const action of ["delete", "release"]) expect((await api(`POST ${MESSAGES}/${action}`, {})).status).toBe(400);
  expect((await api("GET exchanges/%2F/amq.direct/messages")).body.reason).toMatch(/not of type 'x-delayed-message'/);
});

test("a delayed exchange can be imported together with its vhost", async ({ api }) => {
  await api("POST definitions", { vhosts: [{ name: "shop" }], ...definitionsIn("shop") });
  await api("PUT permissions/shop/guest", FULL_RIGHTS);
  expect(await payloads(api, "exchanges/shop/later/messages")).toEqual([]);
});

test("any node of a cluster reaches the messages, and they outlast their leader", async () => {
  const { nodes } = await embeddedCluster(etcd, 3, { httpPort: 0 });
  await apiAt(nodes.b.httpUrl!)("POST definitions", { queues: definitionsIn("/").queues });
  await apiAt(nodes.a.httpUrl!)("POST definitions", definitionsIn("/"));
  const api = apiAt(nodes.c.httpUrl!);
  await listCancelAndRelease(api, await connect(nodes.c.amqpUrl));
  await nodes.a.close();
  await eventually(async () => expect(await payloads(api)).toEqual(["b"]));
});

test("the queue that they wait in shows nowhere, and explain looks past it", async ({ api, client }) => {
  await api("POST definitions", definitionsIn("/"));
  await api("PUT policies/%2F/all", { pattern: "", definition: { expires: HOUR, "max-length": 0 } });
  await client.publish("later", "a", "a", { headers: { "x-delay": HOUR } });
  expect(await payloads(api)).toEqual(["a"]);
  for (const path of ["queues", "definitions", "bindings"])
    expect((await api(`GET ${path}`)).text).not.toMatch(/amq\.delayed/);
  expect((await api("GET overview")).body.object_totals.queues).toBe(1);
  const { queues } = (await api("POST exchanges/%2F/later/explain", { headers: { "x-delay": 5 } })).body;
  expect(queues).toMatchObject([{ name: "q" }]);
});

test("listing and cancelling need read permission on every topic, and releasing needs write too", async ({
  api,
  broker,
}) => {
  await api("POST definitions", definitionsIn("/"));
  await api("PUT users/ann", { password: "secret", tags: "management" });
  const ann = apiAt(broker.httpUrl!, "ann:secret");
  const statusesWith = async (rights: object) => {
    await api("PUT permissions/%2F/ann", { ...FULL_RIGHTS, ...rights });
    const posts = ["delete", "release"].map((action) => ann(`POST ${MESSAGES}/${action}`, { ids: [] }));
    return (await Promise.all([ann(`GET ${MESSAGES}`), ...posts])).map(({ status }) => status);
  };
  expect(await statusesWith({ read: "^q$" })).toEqual([401, 401, 401]);
  expect(await statusesWith({ write: "^q$" })).toEqual([200, 200, 401]);
  expect(await statusesWith({})).toEqual([200, 200, 200]);
  await api("PUT topic-permissions/%2F/ann", { exchange: "later", read: "^own", write: "^own" });
  expect(await statusesWith({})).toEqual([401, 401, 401]);
  const client = await connect(broker.amqpUrl.replace("guest:guest", "ann:secret"));
  expect(await client.refusal((channel) => channel.publish("later", "other", Buffer.of()))).toMatch(/access to topic/);
});

test("a delay does not hide a duplicate, and a message that is moved back is none", async ({ api, client }) => {
  await api("POST definitions", definitionsIn("/"));
  await client.declare("parked");
  const headers = { "x-delay": 5, "x-deduplication-header": 7 };
  for (const body of "ab") await client.publish("later", "", body, { headers });
  await eventually(async () => expect((await api("GET queues/%2F/q")).body.duplicates_dropped).toBe(1));
  await api("POST queues/%2F/q/redrive", { to: "parked" });
  await client.untilCount("parked", 1);
  await api("POST queues/%2F/parked/redrive", { to: "q" });
  await client.untilCount("parked", 0);
  expect(await client.drain("q", 1)).toEqual(["a"]);
});

test("a policy turns retries on, and those that wait are counted and can be seen", async ({ api, client }) => {
  await client.declare("q");
  const definition = { "delayed-retry-type": "all", "delayed-retry-min": HOUR };
  await api("PUT policies/%2F/retry", { pattern: "^q$", definition });
  await client.send("q", ["a"]);
  client.channel.nack(await client.take("q"));
  expect(await client.count("q")).toBe(0);
  expect((await api("GET queues/%2F/q")).body).toMatchObject({ messages_delayed: 1, messages_unacknowledged: 0 });
  expect(await payloads(api, "queues/%2F/q/messages?state=delayed")).toEqual(["a"]);
});
