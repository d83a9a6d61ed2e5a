import { expect } from "vitest";
import { type Api, apiAt, test } from "../../../support/http.ts";

const publish = (api: Api, payload: string, rest = {}) =>
  api("POST exchanges/%2F/amq.default/publish", { routing_key: "q", payload, payload_encoding: "string", ...rest });
const get = async (api: Api, rest = {}) =>
  (await api("POST queues/%2F/q/get", { count: 5, ackmode: "ack_requeue_true", ...rest })).body;

test("a published message reaches an AMQP client with its properties, and comes back alike", async ({
  api,
  client,
}) => {
  expect((await publish(api, "lost")).body).toEqual({ routed: false });
  await client.declare("q");
  const properties = { delivery_mode: 2, content_type: "text/plain", timestamp: 7, headers: { list: [1, "a"] } };
  expect((await publish(api, "wörld", { properties })).body).toEqual({ routed: true });
  expect(await get(api)).toEqual([
    {
      exchange: "",
      routing_key: "q",
      redelivered: false,
      message_count: 0,
      properties,
      payload: "wörld",
      payload_encoding: "string",
      payload_bytes: 6,
    },
  ]);
  expect(await client.take("q")).toMatchObject({
    content: Buffer.from("wörld"),
    fields: { redelivered: true },
    properties: { deliveryMode: 2, contentType: "text/plain", timestamp: 7, headers: { list: [1, "a"] } },
  });
});

test("a body that is not text travels as base64, and can be cut short", async ({ api }) => {
  await api("PUT queues/%2F/q", {});
  await publish(api, "/wD+AQ==", { payload_encoding: "base64" });
  expect(await get(api)).toMatchObject([{ payload: "/wD+AQ==", payload_encoding: "base64", properties: [] }]);
  expect(await get(api, { truncate: "3" })).toMatchObject([{ payload: "/wD+", payload_bytes: 4 }]);
});

test.for([
  ["ack_requeue_true", ["a", "b", "c"], []],
  ["reject_requeue_true", ["a", "b", "c"], []],
  ["ack_requeue_false", ["c"], []],
  ["reject_requeue_false", ["c"], ["a", "b"]],
] as const)("getting with %s leaves %j, and %j as dead letters", async ([ackmode, left, dead], { api, client }) => {
  await client.declareBound("dead", "amq.fanout");
  await client.declare("q", { "x-dead-letter-exchange": "amq.fanout" });
  await client.send("q", ["a", "b", "c"]);
  expect(await get(api, { count: 2, ackmode })).toMatchObject([
    { payload: "a", message_count: 2 },
    { payload: "b", message_count: 1 },
  ]);
  expect([await client.drain("q"), await client.drain("dead", dead.length)]).toEqual([left, dead]);
});

test.for([
  [{ payload: "not base64!", payload_encoding: "base64" }, "not base64"],
  [{ properties: { contenttype: "a" } }, "'properties.contenttype' is not a known key"],
  [{ properties: { priority: 256 } }, "'properties.priority' is wrong"],
  [{ properties: { expiration: "soon" } }, "invalid expiration"],
  [{ properties: { user_id: "ann" } }, "user_id"],
  [{ properties: { headers: { long: "x".repeat(131_072) } } }, "properties may take at most"],
  [{ payload: "x".repeat(101) }, "larger than configured max size"],
  [{ routing_key: "full" }, "Check queue limits"],
] as const)("a bad publish (%#) is refused, and stores nothing", async ([body, reason], { start }) => {
  const api = apiAt((await start({ maxMessageBytes: 100 })).httpUrl!);
  await api("PUT queues/%2F/q", {});
  await api("PUT queues/%2F/full", { arguments: { "x-max-length": 0, "x-overflow": "reject-publish" } });
  expect(await publish(api, "", body)).toMatchObject({
    status: 400,
    body: { reason: expect.stringContaining(reason) },
  });
  expect(await get(api)).toEqual([]);
});

test("a queue is purged, and deleted only on the conditions given", async ({ api, client }) => {
  await client.declare("q");
  await client.send("q", ["a"]);
  expect((await api("DELETE queues/%2F/q?if-empty=true")).status).toBe(400);
  expect((await api("DELETE queues/%2F/q/contents")).status).toBe(204);
  expect((await api("DELETE queues/%2F/q?if-empty=true&if-unused=true")).status).toBe(204);
});

test.for([
  ["aliveness-test/%2F", 200, 503],
  ["healthchecks/node", 200, 503],
  ["health/checks/alarms", 200, 503],
  ["health/checks/local-alarms", 200, 503],
  ["health/checks/virtual-hosts", 200, 200],
  ["health/checks/protocol-listener/amqp091", 200, 200],
  ["health/checks/protocol-listener/mqtt", 503, 503],
  ["health/checks/port-listener/1", 503, 503],
] as const)("%s answers %i, and %i during an alarm", async ([path, usually, inAlarm], { api, start }) => {
  const alarmed = apiAt((await start({ diskFreeLimit: Number.MAX_SAFE_INTEGER })).httpUrl!);
  expect([(await api(`GET ${path}`)).status, (await alarmed(`GET ${path}`)).status]).toEqual([usually, inAlarm]);
});

test("a 64-bit integer keeps its digits in headers, filters, bindings and exports", async ({ api, start }) => {
  const [id, neighbour] = ["1234567890123456789", "1234567890123456788"];
  const post = (path: string, json: string) => api(`POST ${path}`, Buffer.from(json));
  await api("PUT queues/%2F/ids", { durable: true });
  await post("bindings/%2F/e/amq.headers/q/ids", `{"arguments":{"id":${id}}}`);
  const send = async (exchange: string, value: string) => {
    const message = `{"routing_key":"ids","payload":"","properties":{"headers":{"id":${value},"all":[-${value}]}}}`;
    return (await post(`exchanges/%2F/${exchange}/publish`, message)).body.routed;
  };
  expect([await send("amq.headers", id), await send("amq.headers", neighbour)]).toEqual([true, false]);
  await send("amq.default", neighbour);

  const listed = await api(`GET queues/%2F/ids/messages?header=id=${id}`);
  expect(listed.body.items).toHaveLength(1);
  expect(listed.text).toContain(`{"id":${id},"all":[-${id}]}`);
  const deleted = await post("queues/%2F/ids/messages/delete", `{"filter":{"headers":{"id":${id}}}}`);
  expect(deleted.body.processed).toBe(1);
  expect((await api("POST queues/%2F/ids/get", { ackmode: "ack_requeue_false" })).text).toContain(`"id":${neighbour}`);

  const other = apiAt((await start()).httpUrl!);
  await other("POST definitions", Buffer.from((await api("GET definitions")).text));
  expect((await other("GET bindings")).text).toContain(`{"id":${id}}`);
  const policy = Buffer.from('{"pattern":"ids","definition":{"max-length":9223372036854775807}}');
  expect((await api("PUT policies/%2F/huge", policy)).status).toBe(201);
});
