import { expect } from "vitest";
import { test } from "../../support/fixture.ts";

const NO_QUEUE = "NOT_FOUND - no queue 'missing' in vhost '/'";
const NO_EXCHANGE = "NOT_FOUND - no exchange 'missing' in vhost '/'";
const DEFAULT_EXCHANGE = "ACCESS_REFUSED - operation not permitted on the default exchange";
const body = Buffer.from("a");

// oxfmt-ignore
test.for([
  [`channel 404 (50/10) ${NO_QUEUE}`, (channel) => channel.checkQueue("missing")],
  [`channel 404 (50/20) ${NO_QUEUE}`, (channel) => channel.bindQueue("missing", "amq.direct", "")],
  [`channel 404 (50/30) ${NO_QUEUE}`, (channel) => channel.purgeQueue("missing")],
  [`channel 404 (60/20) ${NO_QUEUE}`, (channel) => channel.consume("missing", () => {})],
  [`channel 404 (60/70) ${NO_QUEUE}`, (channel) => channel.get("missing")],
  [`channel 404 (40/10) ${NO_EXCHANGE}`, (channel) => channel.checkExchange("missing")],
  [`channel 404 (40/30) ${NO_EXCHANGE}`, (channel) => channel.bindExchange("missing", "amq.direct", "")],
  [`channel 404 (50/20) ${NO_EXCHANGE}`, (channel) => channel.bindQueue("q", "missing", "")],
  [`channel 404 (60/40) ${NO_EXCHANGE}`, (channel) => channel.publish("missing", "", body)],
  ["channel 404 (60/70) NOT_FOUND - no previously declared queue", (channel) => channel.get("")],
  [`channel 403 (40/10) ${DEFAULT_EXCHANGE}`, (channel) => channel.checkExchange("")],
  [`channel 403 (40/10) ${DEFAULT_EXCHANGE}`, (channel) => channel.assertExchange("", "direct")],
  [`channel 403 (40/20) ${DEFAULT_EXCHANGE}`, (channel) => channel.deleteExchange("")],
  [`channel 403 (40/30) ${DEFAULT_EXCHANGE}`, (channel) => channel.bindExchange("", "amq.direct", "")],
  [`channel 403 (50/20) ${DEFAULT_EXCHANGE}`, (channel) => channel.bindQueue("q", "", "key")],
  [`channel 403 (50/50) ${DEFAULT_EXCHANGE}`, (channel) => channel.unbindQueue("q", "", "q")],
  ["channel 403 (50/10) ACCESS_REFUSED - queue name 'amq.mine' contains reserved prefix 'amq.*'",
    (channel) => channel.assertQueue("amq.mine")],
  ["channel 403 (40/10) ACCESS_REFUSED - exchange name 'amq.mine' contains reserved prefix 'amq.*'",
    (channel) => channel.assertExchange("amq.mine", "direct")],
  ["channel 403 (40/20) ACCESS_REFUSED - deletion of system exchange 'amq.direct' in vhost '/' not allowed",
    (channel) => channel.deleteExchange("amq.direct")],
  ["channel 403 (60/40) ACCESS_REFUSED - cannot publish to internal exchange 'amq.rabbitmq.trace' in vhost '/'",
    (channel) => channel.publish("amq.rabbitmq.trace", "", body)],
  ["channel 406 (60/80) PRECONDITION_FAILED - unknown delivery tag 9",
    (channel) => channel.ack({ fields: { deliveryTag: 9 } })],
  ["channel 406 (60/90) PRECONDITION_FAILED - unknown delivery tag 9",
    (channel) => channel.reject({ fields: { deliveryTag: 9 } })],
  ["channel 406 (60/120) PRECONDITION_FAILED - unknown delivery tag 9",
    (channel) => channel.nack({ fields: { deliveryTag: 9 } }, true)],
  ["channel 406 (60/40) PRECONDITION_FAILED - user_id property set to 'other' but authenticated user was 'guest'",
    (channel) => channel.publish("", "q", body, { userId: "other" })],
  ["channel 406 (60/40) PRECONDITION_FAILED - invalid expiration 'soon': no_integer",
    (channel) => channel.publish("", "q", body, { expiration: "soon" })],
  ["channel 406 (60/40) PRECONDITION_FAILED - invalid expiration '-1': {value_negative,-1}",
    (channel) => channel.publish("", "q", body, { expiration: "-1" })],
  ["channel 406 (60/40) PRECONDITION_FAILED - invalid expiration '1.5': {leftover_string,\".5\"}",
    (channel) => channel.publish("", "q", body, { expiration: "1.5" })],
  ["channel 406 (60/40) PRECONDITION_FAILED - invalid message: {unacceptable_type_in_header,\"CC\",longstr}",
    (channel) => channel.publish("", "q", body, { headers: { CC: "q" } })],
  ["connection 503 COMMAND_INVALID - unknown exchange type 'x-random'",
    (channel) => channel.assertExchange("x", "x-random")],
  ["connection 530 NOT_ALLOWED - attempt to reuse consumer tag 'c'",
    (channel) => Promise.all([1, 2].map(() => channel.consume("q", () => {}, { consumerTag: "c" })))],
])("%s", async ([expected, action], { client }) => {
  await client.declare("q");
  expect(await client.refusal(action)).toBe(expected);
});

test.for([
  ["deleting a missing queue", (channel) => channel.deleteQueue("missing")],
  ["deleting a missing exchange", (channel) => channel.deleteExchange("missing")],
  ["unbinding a missing queue", (channel) => channel.unbindQueue("missing", "amq.direct", "key")],
  ["unbinding a missing exchange", (channel) => channel.unbindExchange("missing", "amq.direct", "key")],
  ["cancelling an unknown consumer", (channel) => channel.cancel("unknown")],
  ["acknowledging everything when there is nothing", (channel) => channel.ackAll()],
  ["redeclaring amq.direct as it is", (channel) => channel.assertExchange("amq.direct", "direct")],
  ["publishing under one's own user_id", (channel) => channel.publish("", "q", body, { userId: "guest" })],
])("%s succeeds", async ([, action], { client }) => {
  expect(await client.refusal(action)).toBe("accepted");
});

test("a long reply text is cut to 255 bytes", async ({ client }) => {
  const name = "n".repeat(250);
  const replyText = `NOT_FOUND - no queue '${name}`.slice(0, 252) + "...";
  expect(await client.refusal((channel) => channel.checkQueue(name))).toBe(`channel 404 (50/10) ${replyText}`);
});
