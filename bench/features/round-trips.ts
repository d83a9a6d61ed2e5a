import { readProperty } from "../../src/protocols/amqp091/properties.ts";
import { ByteReader } from "../../src/bytes/byte-reader.ts";
import { methodFrame, publishFrames } from "../../test/support/raw-client.ts";
import { repeat, type StartTraffic } from "./measure.ts";
import { Fixture, countMethods } from "./fixture.ts";

const BODY = Buffer.alloc(330, "x");

/**
 * Transactions of `size` messages. Both cases are measured, since RabbitMQ skips storing a message that an auto-ack
 * consumer takes at once.
 */
export function transactions(size: number, messages: "kept" | "consumed"): StartTraffic {
  return Fixture.traffic(async (fixture) => {
    const [queue, publisher, consumer] = [await fixture.queue(), await fixture.connect(), await fixture.connect()];
    countMethods(consumer, "basic.deliver", () => {});
    if (messages === "consumed") consumer.send(1, "basic.consume", { queue, noAck: true });
    await publisher.call(1, "tx.select");
    const message = publishFrames(1, { routingKey: queue }, BODY, { deliveryMode: 2 });
    const frames = Buffer.concat([...Array<Buffer>(size).fill(message), methodFrame(1, "tx.commit")]);
    return repeat(async () => {
      publisher.socket.write(frames);
      await publisher.expect("tx.commit-ok");
      fixture.count(size);
    });
  });
}

/** Each get is sent with the ack of the last one, and with a message that keeps the queue at its length. */
export const gets = Fixture.traffic(async (fixture) => {
  const [queue, client] = [await fixture.queue(), await fixture.connect()];
  const message = publishFrames(1, { routingKey: queue }, BODY);
  const get = methodFrame(1, "basic.get", { queue });
  client.write(...Array<Buffer>(900).fill(message), get);
  return repeat(async () => {
    const { deliveryTag } = await client.expect("basic.get-ok");
    client.write(methodFrame(1, "basic.ack", { deliveryTag }), message, get);
    fixture.count(1);
  });
});

/** Request and reply, with one call outstanding at a time. */
export function calls(replies: "direct" | "queued"): StartTraffic {
  return Fixture.traffic(async (fixture) => {
    const [queue, caller, server] = [await fixture.queue(), await fixture.connect(), await fixture.connect()];
    const replyTo = replies === "direct" ? "amq.rabbitmq.reply-to" : await fixture.queue();
    await caller.call(1, "basic.consume", { queue: replyTo, noAck: true });
    await server.call(1, "basic.consume", { queue, noAck: true });
    const request = publishFrames(1, { routingKey: queue }, BODY, { replyTo, correlationId: "call" });
    let reply: Buffer | undefined;
    return repeat(async () => {
      caller.socket.write(request);
      const { properties } = await server.expect("basic.deliver");
      reply ??= publishFrames(1, { routingKey: readProperty(ByteReader.of(properties), "replyTo")! }, BODY);
      server.socket.write(reply);
      await caller.expect("basic.deliver");
      fixture.count(1);
    });
  });
}
