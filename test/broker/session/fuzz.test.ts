import fc from "fast-check";
import { expect } from "vitest";
import { encodeTable } from "../../../src/protocols/amqp091/field-table.ts";
import { field } from "../../../src/protocols/amqp091/field-value.ts";
import { PROTOCOL_HEADER } from "../../../src/protocols/amqp091/frames.ts";
import { decodeMethod } from "../../../src/protocols/amqp091/method-codec.ts";
import { type MethodName, METHODS } from "../../../src/protocols/amqp091/methods.ts";
import { Block } from "../../../src/bytes/block.ts";
import { QUEUE_ARGUMENTS } from "../../../src/catalog/queue-arguments.ts";
import * as any from "../../support/arbitraries.ts";
import { test } from "../../support/fixture.ts";
import { methodFrame, publishFrames, RawClient } from "../../support/raw-client.ts";

const LIMIT = { timeout: process.env.FUZZ_FACTOR ? 0 : 60_000 };

// Few names, and values that are nearly right, so that a conversation gets somewhere before it is refused.
const rarely = fc.constantFrom(false, false, false, false, true);
const mostly = <Value>(usual: fc.Arbitrary<Value>, other: fc.Arbitrary<Value>, weight = 10) =>
  fc.oneof({ arbitrary: usual, weight }, { arbitrary: other, weight: 1 });
const tableOf = (names: string[], values) =>
  fc.array(fc.tuple(fc.constantFrom(...names), values), { maxLength: 3 }).map((entries) => new Map(entries));

const queue = fc.constantFrom("a", "b", "dying");
const exchange = fc.constantFrom("amq.topic", "amq.headers", "amq.fanout", "x");
const plainValue = fc.oneof(
  fc.constantFrom("", "a", "x", "all", "quorum", "expired", "reject-publish-dlx").map(field.text),
  fc.constantFrom(0, 1, 5, -1, -(2 ** 63), 2 ** 62).map(field.integer),
  fc.constant({ tag: "S", data: Buffer.alloc(255, 0xff) }),
  any.anyValue,
);
const deaths = fc.array(tableOf(["queue", "reason", "count"], plainValue).map(field.table)).map(field.array);
const OVERRIDES = {
  queue: mostly(queue, fc.constantFrom("", "amq.rabbitmq.reply-to", "__proto__")),
  exchange,
  source: exchange,
  destination: exchange,
  routingKey: fc.constantFrom("a", "b", "dying", "#", "1"),
  type: fc.constantFrom("direct", "topic", "headers", "fanout", "x-consistent-hash"),
  bit: rarely,
  requeue: fc.boolean(),
  multiple: fc.boolean(),
  deliveryTag: fc.nat(2),
  consumerTag: fc.constantFrom("", "one"),
  short: fc.nat(2),
  arguments: tableOf([...QUEUE_ARGUMENTS.keys(), "x-match", "x-priority", "alternate-exchange"], plainValue),
};

const channel = mostly(fc.constantFrom(1, 2), fc.constantFrom(0, 3, 0xffff), 50);
const isRequest = (name: string) => !/^connection|-ok$|empty|deliver|return|publish|open|flow/.test(name);
const requests = (Object.keys(METHODS) as MethodName[]).filter(isRequest);
const method = mostly(fc.oneof(...requests.map((name) => any.methodOf(name, OVERRIDES))), any.anyMethod, 30);
const properties = mostly(
  fc.record({
    headers: tableOf(["x-death", "x-death", "CC", "BCC", "a"], fc.oneof(deaths, plainValue)).map(encodeTable),
    deliveryMode: fc.nat(2),
    expiration: fc.constantFrom(undefined, "0", "1"),
  }),
  any.anyProperties,
);
const route = fc.record({ exchange: mostly(fc.constant(""), exchange, 2), routingKey: queue, mandatory: rarely });
const reopening = (number: number) =>
  Buffer.concat(["channel.close", "channel.close-ok", "channel.open"].map((name) => methodFrame(number, name)));
const part = fc.oneof(
  fc.tuple(channel, method).map(([number, values]) => methodFrame(number, values.name, values)),
  fc
    .tuple(channel, route, any.bytesOf(0, 90), properties, fc.constantFrom(64, 4096))
    .map((all) => publishFrames(...all)),
  fc.constant(Buffer.concat([1, 2].map(reopening))),
);

const PRELUDE = Buffer.concat([
  methodFrame(2, "channel.open"),
  ...["a", "b"].map((name) => methodFrame(2, "queue.declare", { queue: name, noWait: true })),
  reopening(2),
  methodFrame(1, "queue.declare", {
    queue: "dying",
    arguments: new Map([
      ["x-message-ttl", field.integer(0)],
      ["x-dead-letter-exchange", field.text("amq.fanout")],
    ]),
  }),
]);

/** Sends the pieces and hangs up. The broker must then hang up too, having said nothing but what is proper. */
async function converse(raw: RawClient, pieces: Buffer[]) {
  for (const piece of pieces) await new Promise((resolve) => raw.socket.write(piece, () => setImmediate(resolve)));
  raw.socket.end();
  const { frames } = await raw.closed();
  for (const { payload } of frames.filter(({ type }) => type === 1)) {
    expect(decodeMethod(new Block(payload), 0, payload.length)).not.toMatchObject({ replyCode: 541 });
  }
}

async function watch(broker, client) {
  await client.channel.assertQueue("bystander");
  return async () => {
    expect(await client.send("bystander", ["still here"])).toEqual(["ack"]);
    expect(await client.drain("bystander")).toEqual(["still here"]);
    expect(broker.logs.splice(0).filter(({ level }) => level === "error")).toEqual([]);
  };
}

test("no conversation causes an internal error, or troubles a bystander", LIMIT, async ({ broker, client }) => {
  const checkBystander = await watch(broker, client);
  const conversation = fc.array(part, { minLength: 1, maxLength: 40, size: "max" }).map((all) => Buffer.concat(all));
  await fc.assert(
    fc.asyncProperty(
      conversation,
      mostly(fc.constant([]), any.anyFlaws, 1),
      any.anyCuts,
      async (bytes, flaws, cuts) => {
        await converse(await RawClient.open(broker.amqpUrl), [PRELUDE, ...any.splitAt(any.spoil(bytes, flaws), cuts)]);
        await checkBystander();
      },
    ),
    any.runs(300),
  );
});

test("nor does any spoilt handshake", LIMIT, async ({ broker, client }) => {
  const checkBystander = await watch(broker, client);
  const credentials = {
    PLAIN: Buffer.from("\0guest\0guest"),
    AMQPLAIN: encodeTable(["LOGIN", "PASSWORD"].map((name) => [name, field.text("guest")])),
  };
  const handshake = fc.tuple(fc.constantFrom("PLAIN", "AMQPLAIN"), any.anyValue).map(([mechanism, capabilities]) =>
    Buffer.concat([
      PROTOCOL_HEADER,
      methodFrame(0, "connection.start-ok", {
        mechanism,
        response: credentials[mechanism],
        clientProperties: new Map([["capabilities", capabilities]]),
      }),
      methodFrame(0, "connection.tune-ok", { channelMax: 10, frameMax: 4096 }),
      methodFrame(0, "connection.open", { virtualHost: "/" }),
      methodFrame(1, "channel.open"),
    ]),
  );
  await fc.assert(
    fc.asyncProperty(handshake, any.anyFlaws, any.anyCuts, async (bytes, flaws, cuts) => {
      await converse(await RawClient.dial(broker.amqpUrl), any.splitAt(any.spoil(bytes, flaws), cuts));
      await checkBystander();
    }),
    any.runs(300),
  );
});

test("publishes arrive whole wherever the network splits them", LIMIT, async ({ broker, openRaw }) => {
  const raw = await openRaw();
  await raw.call(1, "queue.declare", { queue: "split" });
  await raw.call(1, "basic.consume", { queue: "split", noAck: true });
  const message = fc.record({ body: any.bytesOf(0, 200), id: any.anyName, frameMax: fc.constantFrom(64, 4096) });
  await fc.assert(
    fc.asyncProperty(fc.array(message), any.anyCuts, async (messages, cuts) => {
      const encode = ({ body, id, frameMax }) =>
        publishFrames(1, { routingKey: "split" }, body, { messageId: id }, frameMax);
      await converse(await RawClient.open(broker.amqpUrl), any.splitAt(Buffer.concat(messages.map(encode)), cuts));
      for (const { body, id } of messages) {
        const delivery = await raw.expect("basic.deliver");
        expect([delivery.body, delivery.properties.toString("utf8", 3)]).toEqual([body, id]);
      }
    }),
    any.runs(100),
  );
});
