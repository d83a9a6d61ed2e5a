import { randomBytes } from "node:crypto";
import { expect } from "vitest";
import { encodeTable } from "../../../src/protocols/amqp091/field-table.ts";
import { field } from "../../../src/protocols/amqp091/field-value.ts";
import { encodeProperties } from "../../../src/protocols/amqp091/properties.ts";
import { eventually, text } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

const MAX_BODY_BYTES = 128 * 2 ** 20;

test("every property arrives", async ({ client }) => {
  const properties = {
    contentType: "text/plain",
    contentEncoding: "utf-8",
    headers: { größe: "🐇", nested: { list: [1, "two", true, null] } },
    deliveryMode: 2,
    priority: 7,
    correlationId: "correlation",
    replyTo: "replies",
    expiration: "600000",
    messageId: "m".repeat(255),
    timestamp: 1_700_000_000,
    type: "greeting",
    userId: "guest",
    appId: "",
  };
  await client.declare("q");
  await client.send("q", ["a"], properties);
  expect((await client.take("q")).properties).toMatchObject(properties);
});

test("properties and every field type are carried byte for byte, in deliveries and returns", async ({
  client,
  openRaw,
}) => {
  // oxfmt-ignore
  const values = Object.entries({
    t: "01", b: "80", B: "ff", s: "8000", u: "ffff", I: "80000000", i: "ffffffff", l: "7fffffffffffffff",
    L: "8000000000000001", f: "3fc00000", d: "8000000000000000", D: "02000004d2", T: "ffffffffffffffff",
    S: "fffe00", x: "00ff", V: "",
  }).map(([tag, hex]) => ({ tag, data: Buffer.from(hex, "hex") }));
  const entries = values.map((value) => [value.tag, value] as const);
  const headers = encodeTable([...entries, ["A", field.array(values)], ["F", field.table(entries)], ["t", field.void]]);
  const properties = encodeProperties({ headers, deliveryMode: 2, clusterId: "cluster" });

  await client.declare("q");
  const raw = await openRaw();
  raw.publish(1, { routingKey: "nowhere", mandatory: true }, "a", properties);
  expect((await raw.expect("basic.return")).properties).toEqual(properties);
  await raw.call(1, "basic.consume", { queue: "q" });
  for (const sent of [properties, encodeProperties({})]) {
    raw.publish(1, { routingKey: "q" }, "a", sent);
    expect((await raw.expect("basic.deliver")).properties).toEqual(sent);
  }
});

test.for([false, true])("bodies of many sizes arrive whole (persistent: %s)", async (persistent, { client }) => {
  const sizes = [0, 1, 3, 96, 97, 4096, 131_063, 131_064, 131_065, 262_128, 3_000_000, 0, 5];
  const bodies = sizes.map((size) => randomBytes(size));
  await client.declare("q");
  await client.send("q", bodies, { persistent });
  const consumer = await client.consume("q");
  await consumer.received(sizes.length);
  expect(consumer.messages.map(({ content }, index) => content.equals(bodies[index]) && content.length)).toEqual(sizes);
});

test("a body may have 128 MiB, and not a byte more", async ({ client }) => {
  const body = Buffer.alloc(MAX_BODY_BYTES + 1, randomBytes(1021));
  await client.declare("q");
  expect(await client.send("q", [body.subarray(1)], { persistent: true })).toEqual(["ack"]);
  expect((await client.channel.get("q", { noAck: true })).content.equals(body.subarray(1))).toBe(true);
  expect(await client.refusal((channel) => channel.sendToQueue("q", body))).toBe(
    "channel 406 (60/40) PRECONDITION_FAILED - message size 134217729 is larger than configured max size 134217728",
  );
});

test("an unroutable message is returned only if mandatory, and before its confirm", async ({ openRaw }) => {
  const raw = await openRaw();
  await raw.call(1, "confirm.select");
  raw.publish(1, { exchange: "amq.direct", routingKey: "key" }, "dropped");
  expect(await raw.next()).toMatchObject({ name: "basic.ack", deliveryTag: 1 });
  raw.publish(1, { exchange: "amq.direct", routingKey: "key", mandatory: true }, "returned");
  expect(await raw.next()).toMatchObject({
    name: "basic.return",
    replyCode: 312,
    replyText: "NO_ROUTE",
    exchange: "amq.direct",
    routingKey: "key",
    body: Buffer.from("returned"),
  });
  expect(await raw.next()).toMatchObject({ name: "basic.ack", deliveryTag: 2 });
});

test("confirms count from 1 at confirm.select, and a second select changes nothing", async ({ client, openRaw }) => {
  await client.declare("q");
  const raw = await openRaw();
  raw.publish(1, { routingKey: "q" }, "unconfirmed");
  for (const deliveryTag of [1, 2]) {
    await raw.call(1, "confirm.select");
    raw.publish(1, { routingKey: "q" }, "confirmed");
    expect(await raw.next()).toMatchObject({ name: "basic.ack", deliveryTag });
  }
});

test("a missing exchange gets no confirm, and publishes behind it are discarded", async ({ client, openRaw }) => {
  await client.declare("q");
  const raw = await openRaw();
  await raw.call(1, "confirm.select");
  raw.publish(1, { exchange: "missing" }, "a");
  raw.publish(1, { routingKey: "q" }, "b");
  expect(await raw.next()).toMatchObject({ name: "channel.close", replyCode: 404 });
  raw.send(1, "channel.close-ok");
  await raw.call(1, "channel.open");
  expect(await client.drain("q")).toEqual([]);
});

test("persistent and transient messages keep their order in every queue", async ({ client }) => {
  for (const queue of "ab") await client.declareBound(queue, "amq.fanout");
  const bodies = Array.from({ length: 2000 }, (_, index) => String(index));
  await Promise.all(bodies.map((body, index) => client.publish("amq.fanout", "", body, { persistent: index % 3 > 0 })));
  for (const queue of "ab") expect(await (await client.consume(queue)).received(2000)).toEqual(bodies);
});

test("what was published just before a connection closes is kept", async ({ client, connect }) => {
  await client.declare("q");
  const publisher = await connect();
  const channel = await publisher.openChannel();
  for (const body of "abc") channel.sendToQueue("q", Buffer.from(body), { persistent: true });
  await channel.close();
  await publisher.close();
  expect(await client.drain("q", 3)).toEqual(["a", "b", "c"]);
});

test("a cumulative confirm never covers a refused publish", async ({ client, openRaw }) => {
  await client.declare("q", { "x-max-length": 5, "x-overflow": "reject-publish" });
  await client.channel.prefetch(1);
  const delivered = [];
  await client.channel.consume("q", (message) => {
    delivered.push(Number(text(message)));
    client.channel.ack(message);
  });
  const raw = await openRaw();
  await raw.call(1, "confirm.select");
  const tags = Array.from({ length: 1000 }, (_, index) => index + 1);
  for (const tag of tags) raw.publish(1, { routingKey: "q" }, String(tag), { deliveryMode: 2 });

  const verdicts = new Map();
  while (verdicts.size < tags.length) {
    const { name, deliveryTag, multiple } = await raw.next();
    expect(verdicts.has(deliveryTag)).toBe(false);
    const covered = multiple ? tags.slice(0, deliveryTag) : [deliveryTag];
    for (const tag of covered) if (!verdicts.has(tag)) verdicts.set(tag, name);
  }
  const acked = tags.filter((tag) => verdicts.get(tag) === "basic.ack");
  expect(acked.length).toBeLessThan(tags.length);
  await eventually(() => expect(delivered).toEqual(acked));
});
