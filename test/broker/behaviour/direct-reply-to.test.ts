import { expect } from "vitest";
import { test } from "../../support/fixture.ts";

const REPLY_TO = "amq.rabbitmq.reply-to";

/** Sends a request, and returns the caller's consumer and the address that the server is to answer to. */
async function call(caller, server) {
  await server.declare("requests");
  const replies = await caller.consume(REPLY_TO, { noAck: true });
  await caller.send("requests", ["question"], { replyTo: REPLY_TO });
  return { replies, address: (await server.take("requests")).properties.replyTo };
}

test("any number of replies reach the caller that asked, and no other", async ({ client: server, connect }) => {
  const [first, second] = [await call(await connect(), server), await call(await connect(), server)];
  expect(first.address).toMatch(/^amq\.rabbitmq\.reply-to\../);
  await server.send(first.address, [..."ab"], { correlationId: "id" });
  await server.send(second.address, ["c"]);
  expect([await first.replies.received(2), await second.replies.received(1)]).toEqual([["a", "b"], ["c"]]);
  expect(first.replies.messages[0]).toMatchObject({
    fields: { consumerTag: first.replies.tag, exchange: "", routingKey: first.address },
    properties: { correlationId: "id" },
  });
});

test("a passive declare tells whether the caller is there, and late replies are confirmed", async ({
  client,
  connect,
}) => {
  const caller = await connect();
  const { address, replies } = await call(caller, client);
  expect(await client.channel.checkQueue(address)).toEqual({ queue: address, messageCount: 0, consumerCount: 1 });
  await caller.channel.cancel(replies.tag);
  expect(await client.hasQueue(address)).toBe(false);
  expect(await client.send(address, ["late"])).toEqual(["ack"]);
});

test("the pseudo-queue can be declared", async ({ client }) => {
  expect(await client.channel.assertQueue(REPLY_TO)).toEqual({ queue: REPLY_TO, messageCount: 0, consumerCount: 1 });
});

test.for([
  ["(60/20)", "reply consumer cannot acknowledge", (channel) => channel.consume(REPLY_TO, () => {})],
  [
    "(60/20)",
    "reply consumer already set",
    (channel) => Promise.all([1, 2].map(() => channel.consume(REPLY_TO, () => {}, { noAck: true }))),
  ],
  [
    "(60/40)",
    "fast reply consumer does not exist",
    (channel) => channel.sendToQueue("q", Buffer.alloc(0), { replyTo: REPLY_TO }),
  ],
])("refuses: %s %s", async ([method, detail, action], { client }) => {
  expect(await client.refusal(action)).toBe(`channel 406 ${method} PRECONDITION_FAILED - ${detail}`);
});

test("unlike RabbitMQ: a mandatory reply that is delivered is not also returned", async ({ client, connect }) => {
  const { address, replies } = await call(await connect(), client);
  await client.send(address, ["answer"], { mandatory: true });
  expect([await replies.received(1), client.returned]).toEqual([["answer"], []]);
});
