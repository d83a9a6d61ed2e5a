import { encodeTable } from "../../src/protocols/amqp091/field-table.ts";
import { type Json, tableFromJson } from "../../src/protocols/amqp091/field-value.ts";
import type { Arguments } from "../../src/protocols/amqp091/methods.ts";
import type { Properties } from "../../src/protocols/amqp091/properties.ts";
import { methodFrame, publishFrames, type RawClient } from "../../test/support/raw-client.ts";
import type { StartTraffic } from "./measure.ts";
import { Fixture, countMethods } from "./fixture.ts";

const BATCHES = 23;
const BATCH_MESSAGES = 211;
const UNDER_WAY = 5000;
const REGIONS = ["north", "south", "east", "west", "centre"];

type Draft = Partial<Arguments<"basic.publish">> & Properties;
type Settlement = (deliveryTag: number) => Buffer;

const ack: Settlement = (deliveryTag) => methodFrame(1, "basic.ack", { deliveryTag, multiple: true });
const nack =
  (requeue: boolean): Settlement =>
  (deliveryTag) =>
    methodFrame(1, "basic.nack", { deliveryTag, multiple: true, requeue });
const deadLettersTo = (queue: string): Record<string, Json> => ({
  "x-dead-letter-exchange": "",
  "x-dead-letter-routing-key": queue,
});
/** Spreads indexes evenly below `limit`, in an order that looks random. */
const scatter = (index: number, limit: number): number => (Math.imul(index + 1, 0x9e_37_79_b1) >>> 8) % limit;

/** Each message matches one binding. Every third binding is satisfied by any of its headers. */
export function headers(bindings: number): StartTraffic {
  return Fixture.traffic(async (fixture) => {
    const [exchange, queue] = [await fixture.exchange("headers"), await fixture.queue()];
    for (let tenant = 0; tenant < bindings; tenant++) {
      const any = { "x-match": "any", tenant, account: `account-${tenant}` };
      const all = { "x-match": "all", format: "pdf", region: REGIONS[tenant % REGIONS.length]!, tenant };
      await fixture.bind(exchange, queue, "", tenant % 3 === 0 ? any : all);
    }
    await flow(fixture, queue, (index) => {
      const tenant = scatter(index, bindings);
      const table = { trace: `trace-${index}`, format: "pdf", region: REGIONS[tenant % REGIONS.length]!, tenant };
      return { exchange, headers: encodeTable(tableFromJson(table)) };
    });
  });
}

export const exchangeChain = Fixture.traffic(async (fixture) => {
  const [exchange, last, queue] = [
    await fixture.exchange("fanout"),
    await fixture.exchange("direct"),
    await fixture.queue(),
  ];
  for (const region of REGIONS) {
    const regional = await fixture.exchange("topic");
    await fixture.bind(exchange, regional, "");
    await fixture.bind(regional, last, `${region}.*`);
    for (let shop = 0; shop < 9; shop++) await fixture.bind(last, queue, `${region}.${shop}`);
  }
  await flow(fixture, queue, (index) => ({ exchange, routingKey: `${REGIONS[index % 5]}.${scatter(index, 9)}` }));
});

export const mandatoryReturns = Fixture.traffic(async (fixture) => {
  const publisher = await fixture.connect();
  const draftOf = (index: number): Draft => ({ exchange: "amq.direct", routingKey: `lost.${index}`, mandatory: true });
  countMethods(publisher, "basic.return", pump(fixture, publisher, draftOf));
});

export const priorities = Fixture.traffic(async (fixture) => {
  const queue = await fixture.queue({ "x-max-priority": 6 });
  const draftOf = (index: number): Draft => ({ routingKey: queue, priority: scatter(index, 7) });
  await consume(fixture, queue, pump(fixture, await fixture.connect(), draftOf), ack);
});

export const expiring = Fixture.traffic(async (fixture) => {
  const dead = await fixture.queue();
  const routingKey = await fixture.queue(deadLettersTo(dead));
  await flow(fixture, dead, (index) => ({ routingKey, expiration: String(1 + scatter(index, 9)) }));
});

export const rejected = Fixture.traffic(async (fixture) => {
  const dead = await fixture.queue();
  const routingKey = await fixture.queue(deadLettersTo(dead));
  await consume(fixture, routingKey, () => {}, nack(false));
  await flow(fixture, dead, () => ({ routingKey, deliveryMode: 2 }));
});

/** Every message is rejected, and comes back through a second queue with a short TTL. Each delivery is counted. */
export const retried = Fixture.traffic(async (fixture) => {
  const exchange = await fixture.exchange("fanout");
  const waiting = await fixture.queue({ "x-message-ttl": 3, "x-dead-letter-exchange": exchange });
  const routingKey = await fixture.queue(deadLettersTo(waiting));
  await fixture.bind(exchange, routingKey, "");
  pump(fixture, await fixture.connect(), () => ({ routingKey }));
  await consume(fixture, routingKey, fixture.count, nack(false));
});

export const overflowing = Fixture.traffic(async (fixture) => {
  const dead = await fixture.queue();
  const routingKey = await fixture.queue({ "x-max-length": 750, ...deadLettersTo(dead) });
  await flow(fixture, dead, () => ({ routingKey }));
});

/** Nothing is consumed, so each batch is followed by a request whose answer shows that it was taken. */
export const droppingHead = Fixture.traffic(async (fixture) => {
  const queue = await fixture.queue({ "x-max-length": 7500 });
  const publisher = await fixture.connect();
  const question = methodFrame(1, "queue.declare", { queue, passive: true });
  const finished = pump(fixture, publisher, () => ({ routingKey: queue }), question);
  countMethods(publisher, "queue.declare-ok", (answers) => finished(answers * BATCH_MESSAGES));
});

export const requeued = Fixture.traffic(async (fixture) => {
  const routingKey = await fixture.queue();
  pump(fixture, await fixture.connect(), () => ({ routingKey }));
  await consume(fixture, routingKey, fixture.count, nack(true));
});

async function flow(fixture: Fixture, queue: string, draftOf: (index: number) => Draft): Promise<void> {
  await consume(fixture, queue, pump(fixture, await fixture.connect(), draftOf));
}

/** Keeps messages of 100 to 500 B under way. Returns the function to tell how many more have finished. */
function pump(
  fixture: Fixture,
  publisher: RawClient,
  draftOf: (index: number) => Draft,
  trailer: Buffer = Buffer.alloc(0),
) {
  const framesOf = (index: number): Buffer => {
    const draft = draftOf(index);
    return publishFrames(1, draft, Buffer.alloc(100 + scatter(index, 401), "x"), draft);
  };
  const batches = Array.from({ length: BATCHES }, (_, batch) => {
    const messages = Array.from({ length: BATCH_MESSAGES }, (_, index) => framesOf(batch * BATCH_MESSAGES + index));
    return Buffer.concat([...messages, trailer]);
  });
  let room = UNDER_WAY;
  let written = 0;
  const finished = (messages: number): void => {
    fixture.count(messages);
    for (room += messages; room >= BATCH_MESSAGES; room -= BATCH_MESSAGES) {
      publisher.socket.write(batches[written++ % BATCHES]!);
    }
  };
  finished(0);
  return finished;
}

/** With `settle`, the prefetch is 300 and the deliveries of each read are settled together. */
async function consume(fixture: Fixture, queue: string, onRead: (count: number) => void, settle?: Settlement) {
  const consumer = await fixture.connect();
  if (settle) await consumer.call(1, "basic.qos", { prefetchCount: 300 });
  let lastTag = 0;
  countMethods(consumer, "basic.deliver", (count) => {
    if (settle) consumer.socket.write(settle((lastTag += count)));
    onRead(count);
  });
  consumer.send(1, "basic.consume", { queue, noAck: !settle });
}
