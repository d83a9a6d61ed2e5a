import { expect, test } from "vitest";
import { exportDefinitions } from "../../../src/management/definitions/export.ts";
import { startOperated } from "../../support/operated.ts";

const vhost = "/";
const bind = (source, destination, table = {}) => ({
  vhost,
  source,
  destination,
  destination_type: "queue",
  arguments: table,
});

async function startWithApi() {
  const operated = await startOperated({ httpPort: 0 });
  const headers = { authorization: `Basic ${btoa("guest:guest")}` };
  const call = (method, path, body?) =>
    fetch(`http://127.0.0.1:${operated.ports.get("http")}/api/${path}`, { method, headers, ...(body && { body }) });
  return { ...operated, call };
}

test("takes what RabbitMQ takes, and names the parts that it leaves out", async () => {
  const { define, broker, connect } = await startOperated();
  const { notices, skipped } = await define({
    vhosts: [{ name: "safe", metadata: { default_queue_type: "rabbit_quorum_queue" } }],
    policies: [
      { vhost, name: "p", pattern: "", definition: { "consumer-disconnected-timeout": 9, "consumer-timeout": 0 } },
    ],
    exchanges: [{ vhost, name: "amq.rabbitmq.log", type: "topic", internal: true }],
    queues: [
      { vhost, name: "q", arguments: { "x-queue-type": "undefined", "x-delivery-limit": "5" } },
      { vhost, name: "huge", arguments: JSON.parse('{"x-max-length-bytes": 9223372036854775807}') },
      { vhost: "safe", name: "q", arguments: { "x-queue-type": "undefined" } },
    ],
    bindings: [bind("amq.rabbitmq.log", "q"), bind("amq.fanout", "absent"), bind("amq.fanout", "q")],
  });
  expect(notices).toEqual(
    [
      /no effect: consumer-disconnected-timeout$/,
      /left out: .* reserved$/,
      /'x-delivery-limit' has no effect/,
      /no exchange 'amq.rabbitmq.log'$/,
      /no queue 'absent'$/,
    ].map((pattern) => expect.stringMatching(pattern)),
  );
  expect(skipped.map(({ section, index }) => `${section} ${index}`)).toEqual([
    "exchanges 0",
    "bindings 0",
    "bindings 1",
  ]);
  expect((await exportDefinitions(broker, "safe")).queues).toMatchObject([{ arguments: { "x-queue-type": "quorum" } }]);
  const client = await connect();
  await client.declare("q", { "x-queue-type": "classic" });
  await client.publish("amq.fanout", "", "hello");
  expect(await client.drain("q")).toEqual(["hello"]);
});

test("skipping imports the rest, but never leaves out a topic permission", async () => {
  const { define, broker } = await startOperated();
  const queues = [
    { vhost, name: "log", arguments: { "x-queue-type": "delayed" } },
    { vhost, name: "work" },
  ];
  const bindings = [bind("amq.fanout", "log"), bind("amq.fanout", "work")];
  const { skipped } = await define({ queues, bindings }, { skipsUnsupported: true });
  expect(skipped).toMatchObject([
    { section: "queues", index: 0 },
    { section: "bindings", index: 0 },
  ]);
  expect(await exportDefinitions(broker)).toMatchObject({
    queues: [{ name: "work" }],
    bindings: [{ destination: "work" }],
  });
  const permission = { user: "guest", vhost, exchange: "amq.topic", write: "(", read: "" };
  await expect(define({ topic_permissions: [permission] }, { skipsUnsupported: true })).rejects.toThrow(/never closed/);
  const orphan = await define({ topic_permissions: [{ ...permission, user: "nobody" }] }, { skipsUnsupported: true });
  expect(orphan.skipped).toMatchObject([{ section: "topic_permissions" }]);
});

test.for([Buffer.from([255, 0, 254]), Buffer.from("abc"), { "!": "timestamp", value: 5 }])(
  "a binding on a header that JSON lacks still matches after an export (%#)",
  async (value) => {
    const [first, second] = [await startOperated(), await startOperated()];
    const before = await first.connect();
    await before.channel.bindQueue(await before.declare("q"), "amq.headers", "", { id: value });
    await second.define(await exportDefinitions(first.broker, vhost), { vhost });
    const after = await second.connect();
    await after.publish("amq.headers", "", "other", { headers: { id: Buffer.from([254, 0, 254]) } });
    await after.publish("amq.headers", "", "wanted", { headers: { id: value } });
    expect(await after.drain("q")).toEqual(["wanted"]);
  },
);

test("a protected vhost, from a file with a comment and trailing commas, stays until that is lifted", async () => {
  const { call, broker } = await startWithApi();
  const file = '{"vhosts": [ /* live */ {"name": "a,]", "metadata": {"protected_from_deletion": true,}},],}';
  expect((await call("POST", "definitions", file)).status).toBe(204);
  expect((await exportDefinitions(broker)).vhosts![1]).toMatchObject({
    name: "a,]",
    metadata: { protected_from_deletion: true },
  });
  expect((await call("DELETE", "vhosts/a,]")).status).toBe(412);
  expect((await call("DELETE", "vhosts/a,]/deletion/protection")).status).toBe(204);
  expect((await call("DELETE", "vhosts/a,]")).status).toBe(204);
});

test("an argument that lacks its x- is named in the answer and in the log", async () => {
  const { call, warnings } = await startWithApi();
  const answer = await call("PUT", "queues/%2F/q", JSON.stringify({ arguments: { "max-length": 1, team: "a" } }));
  expect(JSON.parse(answer.headers.get("leveret-notices")!)).toEqual([
    "the argument 'max-length' has no effect; the nearest known one is 'x-max-length'",
  ]);
  expect(warnings).toMatchObject([{ argument: "max-length", suggestion: "x-max-length" }]);
});

test("a shovel is stored after the file's queues, so that it cannot declare them first", async () => {
  const { define, broker } = await startOperated();
  const value = { "src-uri": "amqp://", "src-queue": "q298", "dest-uri": "amqp://", "dest-queue": "q299" };
  const queues = Array.from({ length: 300 }, (_, index) => ({
    vhost,
    name: `q${index}`,
    arguments: { "x-max-length": 9 },
  }));
  await define({ parameters: [{ vhost, component: "shovel", name: "move", value }], queues });
  const kinds = [...broker.context.catalog.dependents(broker.findVhost(vhost)!.id)].map(({ kind }) => kind);
  expect(kinds.at(-1)).toBe("parameter");
});
