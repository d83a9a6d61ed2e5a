import { expect } from "vitest";
import { text } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";

const QUEUE_REFUSAL = "channel 406 (50/10) PRECONDITION_FAILED -";
const QUEUE = "queue 'q' in vhost '/'";
const typed = (type: string, value: number) => ({ "!": type, value });

test("declare-ok counts consumers and ready messages", async ({ client }) => {
  await client.declare("q");
  await client.send("q", ["a", "b", "c"]);
  await client.channel.prefetch(1);
  await (await client.consume("q")).received(1);
  expect(await client.channel.checkQueue("q")).toEqual({ queue: "q", messageCount: 2, consumerCount: 1 });
});

test.for([
  [{ durable: false }, `'durable' for ${QUEUE}: received 'false' but current is 'true'`],
  [{ autoDelete: true }, `'auto_delete' for ${QUEUE}: received 'true' but current is 'false'`],
])("a queue redeclared with %o is refused", async ([options, detail], { client }) => {
  await client.channel.assertQueue("q");
  const refusal = await client.refusal((channel) => channel.assertQueue("q", options));
  expect(refusal).toBe(`${QUEUE_REFUSAL} inequivalent arg ${detail}`);
});

test.for([
  ["x-message-ttl", 100, 101, "byte"],
  ["x-expires", 100_000, 100_001, "signedint"],
  ["x-max-length", 1000, 1001, "short"],
  ["x-max-length-bytes", 1, 2, "byte"],
  ["x-max-priority", 1, 2, "byte"],
  ["x-dead-letter-exchange", "a", "b", "longstr"],
  ["x-overflow", "drop-head", "reject-publish", "longstr"],
  ["x-queue-mode", "lazy", "default", "longstr"],
  ["x-single-active-consumer", true, false, "bool"],
])("%s must be the same on redeclare", async ([name, value, other, type], { client }) => {
  const redeclare = (queueArguments) =>
    client.refusal((channel) => channel.assertQueue("q", { arguments: queueArguments }));
  const differs = `${QUEUE_REFUSAL} inequivalent arg '${name}' for ${QUEUE}: received`;

  await redeclare({ [name]: value });
  expect(await redeclare({ [name]: value })).toBe("accepted");
  expect(await redeclare({ [name]: other })).toBe(`${differs} '${other}' but current is '${value}'`);
  expect(await redeclare({})).toBe(`${differs} none but current is the value '${value}' of type '${type}'`);
  await client.channel.deleteQueue("q");
  await redeclare({});
  expect(await redeclare({ [name]: value })).toBe(
    `${differs} the value '${value}' of type '${type}' but current is none`,
  );
});

test("an exclusive queue is never durable, so that flag is not compared", async ({ client }) => {
  for (const durable of [false, true]) {
    expect(await client.refusal((channel) => channel.assertQueue("q", { exclusive: true, durable }))).toBe("accepted");
  }
});

test("integer arguments compare by value across widths, but not with doubles or text", async ({ client }) => {
  const redeclare = (messageTtl) => client.refusal((channel) => channel.assertQueue("q", { messageTtl }));
  for (const type of ["int8", "int16", "int32", "int64"]) expect(await redeclare(typed(type, 100))).toBe("accepted");
  expect(await redeclare(typed("double", 100))).toMatch(QUEUE_REFUSAL);
  expect(await redeclare("100")).toMatch(QUEUE_REFUSAL);
});

test("unknown arguments and the default queue type are not compared", async ({ client }) => {
  await client.channel.assertQueue("q", { arguments: { "x-mine": 1, "x-ha-policy": "all" } });
  const options = { arguments: { "x-mine": 2, other: true, "x-queue-type": "classic" } };
  expect(await client.refusal((channel) => channel.assertQueue("q", options))).toBe("accepted");
});

test.for([
  ["x-message-ttl", -1, "{value_negative,-1}"],
  ["x-message-ttl", 2 ** 40, "{value_too_large,1099511627776}"],
  ["x-message-ttl", "soon", '"expected integer, got longstr"'],
  ["x-message-ttl", null, '"expected integer, got void"'],
  ["x-expires", 0, "{value_zero,0}"],
  ["x-max-length", -1, "{value_negative,-1}"],
  ["x-max-length-bytes", -1, "{value_negative,-1}"],
  ["x-max-priority", 256, "{max_value_exceeded,256}"],
  ["x-overflow", "spill", "invalid_overflow"],
  ["x-dead-letter-routing-key", "key", "routing_key_but_no_dlx_defined"],
])("%s of %o is refused", async ([name, value, reason], { client }) => {
  const refusal = await client.refusal((channel) => channel.assertQueue("q", { arguments: { [name]: value } }));
  expect(refusal).toBe(`${QUEUE_REFUSAL} invalid arg '${name}' for ${QUEUE}: ${reason}`);
  expect(await client.hasQueue("q")).toBe(false);
});

test("a dead-letter exchange that is not text is refused", async ({ client }) => {
  expect(await client.refusal((channel) => channel.assertQueue("q", { deadLetterExchange: 1 }))).toBe(
    `${QUEUE_REFUSAL} invalid type 'byte' for arg 'x-dead-letter-exchange' in ${QUEUE}`,
  );
});

test("an unknown queue type is refused", async ({ client }) => {
  const options = { arguments: { "x-queue-type": "heap" } };
  expect(await client.refusal((channel) => channel.assertQueue("q", options))).toMatch(QUEUE_REFUSAL);
});

test("unlike RabbitMQ: an unknown x- argument is logged once, with the nearest spelling", async ({
  client,
  broker,
}) => {
  for (const queue of ["a", "a", "b"]) await client.declare(queue, { "x-mesage-ttl": 1, "x-max-length": 1 });
  expect(broker.logs.filter(({ fields }) => "argument" in fields)).toMatchObject([
    { fields: { argument: "x-mesage-ttl", suggestion: "x-message-ttl" } },
  ]);
});

test.for([
  ["type", "topic", {}, "'topic' but current is 'direct'"],
  ["durable", "direct", { durable: false }, "'false' but current is 'true'"],
  ["auto_delete", "direct", { autoDelete: true }, "'true' but current is 'false'"],
  ["internal", "direct", { internal: true }, "'true' but current is 'false'"],
  ["alternate-exchange", "direct", { alternateExchange: "y" }, "the value 'y' of type 'longstr' but current is none"],
])("an exchange's %s must be the same on redeclare", async ([name, type, options, detail], { client }) => {
  await client.channel.assertExchange("x", "direct", { arguments: { ignored: 1 } });
  await client.channel.assertExchange("x", "direct", { arguments: { ignored: 2 } });
  expect(await client.refusal((channel) => channel.assertExchange("x", type, options))).toBe(
    `channel 406 (40/10) PRECONDITION_FAILED - inequivalent arg '${name}' for exchange 'x' in vhost '/': received ${detail}`,
  );
});

test("generates names for queues and consumers", async ({ client }) => {
  const queue = await client.declare("", {}, { exclusive: true });
  expect(queue).toMatch(/^amq\.gen-[\w-]{22}$/);
  expect((await client.consume(queue)).tag).toMatch(/^amq\.ctag-[\w-]{22}$/);
  expect(await client.declare("", {}, { exclusive: true })).not.toBe(queue);
  expect(await client.refusal((channel) => channel.assertQueue(queue, { exclusive: true }))).toMatch(/^channel 403/);
});

test("strips line breaks from a queue's name, and keeps everything else", async ({ client }) => {
  expect(await client.declare("a\r\nb")).toBe("ab");
  for (const name of ["../up", "größe 🐇", "__proto__", "n".repeat(255)]) {
    expect(await client.declare(name)).toBe(name);
    await client.send(name, [name], { persistent: true });
    expect(await client.drain(name)).toEqual([name]);
  }
});

test("an empty queue name means the last one declared, and so does an empty key with it", async ({ client }) => {
  await client.channel.assertQueue("q");
  await client.channel.bindQueue("", "amq.direct", "");
  await client.publish("amq.direct", "q", "a");
  expect(await client.drain("q")).toEqual(["a"]);
  await client.send("q", ["b"]);
  expect(text(await client.channel.get(""))).toBe("b");
});
