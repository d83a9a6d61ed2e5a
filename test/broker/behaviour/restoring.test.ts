import { expect } from "vitest";
import { Block } from "../../../src/bytes/block.ts";
import { Content } from "../../../src/protocols/amqp091/content.ts";
import { RESTORE_EXCHANGE } from "../../../src/protocols/amqp091/restore.ts";
import { Projector } from "../../../src/protocols/amqp10/projection.ts";
import { codec, Peer } from "../../support/amqp10.ts";
import { test } from "../../support/fixture.ts";

test("a restored message keeps its route and properties, reaches one queue, and outlasts a restart", async ({
  broker,
  connect,
  client,
}) => {
  await client.declare("q", { "x-message-deduplication": true });
  await client.declare("other");
  await client.channel.bindQueue("q", RESTORE_EXCHANGE, "");
  const properties = { userId: "somebody", headers: { CC: ["other"], "x-deduplication-header": "same" } };
  expect(await client.publish("", "other", "a", properties)).toBe("ack");
  expect(await client.publish("gone", "key", "b", { ...properties, mandatory: true })).toBe("ack");
  const first = await client.channel.get("q", { noAck: true });
  expect(first).toMatchObject({ fields: { exchange: "", routingKey: "other", redelivered: false }, properties });
  await broker.restart();
  const { channel } = await connect();
  const rest = [await channel.get("q"), await channel.get("q")].findLast(Boolean);
  expect(rest).toMatchObject({ fields: { exchange: "gone", routingKey: "key", redelivered: true }, properties });
  expect(await channel.get("other")).toBe(false);
});

test("a restored message pushes none out of a full queue, and overtakes none that was refused", async ({ client }) => {
  await client.declare("q", { "x-max-length-bytes": 5 });
  await client.channel.bindQueue("q", RESTORE_EXCHANGE, "");
  const verdicts = await Promise.all(["abc", "large", "d"].map((body) => client.publish("", "", body)));
  expect(verdicts).toEqual(["ack", "nack", "nack"]);
  expect(await client.drain("q")).toEqual(["abc"]);
});

test("an envelope goes around the next restored message alone, and a malformed one is refused", async ({
  broker,
  client,
}) => {
  await client.declare("q");
  await client.channel.bindQueue("q", RESTORE_EXCHANGE, "");
  const encoded = codec.encode({ subject: "kept", body: codec.data_section(Buffer.from("a")) });
  const content = new Content();
  new Projector().project(content, new Block(encoded), 0, encoded.length);
  expect(await client.publish(RESTORE_EXCHANGE, "", content.readEnvelope())).toBe("ack");
  for (const body of ["a", "b"]) expect(await client.publish("", "q", body)).toBe("ack");
  const peer = await Peer.connect(broker.amqpUrl);
  const link = await peer.receiver("/queues/q");
  const messages = [(await link.next()).message, (await link.next()).message];
  expect(messages.map(({ subject, body }) => [subject, `${body.content}`])).toEqual([
    ["kept", "a"],
    [undefined, "b"],
  ]);
  await peer.close();

  const failed = new Promise((resolve) => client.connection.once("error", resolve));
  client.channel.publish(RESTORE_EXCHANGE, "", Buffer.from("cut"));
  client.channel.publish("", "q", Buffer.from("c"));
  expect(`${await failed}`).toContain("malformed message");
});
