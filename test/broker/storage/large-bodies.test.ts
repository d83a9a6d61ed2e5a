import { randomBytes } from "node:crypto";
import { cp } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { startBroker } from "../../../src/index.ts";
import { scratchFolder } from "../../support/data-folder.ts";
import { RawClient } from "../../support/raw-client.ts";

// The memory of a large body is used again for later ones. It must not be while anything still reads it.

const BODIES = Array.from({ length: 24 }, (_, index) => randomBytes(300_000 + 1000 * index));
const CHECKSUMS = BODIES.map((body) => crc32(body));

async function open(dataDir: string) {
  const errors: string[] = [];
  const logger = { debug() {}, info() {}, warn() {}, error: (_, message) => void errors.push(message) };
  const broker = await startBroker({ dataDir, logger });
  onTestFinished(() => broker.close());
  const [publisher, consumer] = [await RawClient.open(broker.amqpUrl), await RawClient.open(broker.amqpUrl)];
  await publisher.call(1, "queue.declare", { queue: "q", durable: true });
  const publishAll = (properties = {}) => {
    for (const body of BODIES) publisher.publish(1, { routingKey: "q" }, body, properties);
  };
  const receiveAll = async () => {
    const checksums = [];
    for (const _ of BODIES) checksums.push(crc32((await consumer.expect("basic.deliver")).body));
    return checksums;
  };
  await consumer.call(1, "basic.consume", { queue: "q", noAck: true });
  return { publisher, consumer, publishAll, receiveAll, errors };
}

test("bodies stay whole in a queue, and on their way to a consumer that does not read", async () => {
  const { publisher, consumer, publishAll, receiveAll } = await open(await scratchFolder());
  consumer.socket.pause();
  publishAll();
  publishAll();
  await publisher.call(1, "basic.qos");
  consumer.socket.resume();
  expect([await receiveAll(), await receiveAll()]).toEqual([CHECKSUMS, CHECKSUMS]);
});

test("bodies stay whole in an open transaction", async () => {
  const { publisher, publishAll, receiveAll } = await open(await scratchFolder());
  await publisher.call(1, "tx.select");
  publishAll();
  await publisher.call(1, "tx.commit");
  expect(await receiveAll()).toEqual(CHECKSUMS);
});

test("bodies that are consumed before they are written leave a sound journal", async () => {
  const [folder, copy] = [await scratchFolder(), await scratchFolder()];
  const { publisher, publishAll, receiveAll } = await open(folder);
  publishAll({ deliveryMode: 2 });
  await receiveAll();
  await publisher.call(1, "queue.declare", { queue: "kept", durable: true });
  await publisher.call(1, "tx.select");
  publisher.publish(1, { routingKey: "kept" }, "last", { deliveryMode: 2 });
  await publisher.call(1, "tx.commit");

  await cp(folder, copy, { recursive: true });
  const recovered = await open(copy);
  expect(String((await recovered.publisher.call(1, "basic.get", { queue: "kept" })).body)).toBe("last");
  expect(recovered.errors).toEqual([]);
});
