// Work that is done in slices must end as if it had been done at once.
import { randomBytes } from "node:crypto";
import { cp } from "node:fs/promises";
import { expect, onTestFinished } from "vitest";
import { startBroker } from "../../../src/index.ts";
import { Client } from "../../support/client.ts";
import { scratchFolder } from "../../support/data-folder.ts";
import { test } from "../../support/fixture.ts";
import { methodFrame, publishFrames } from "../../support/raw-client.ts";

const MANY = 20_000;

test.for([
  ["a close", [methodFrame(2, "channel.close")], MANY],
  ["a recover", [methodFrame(2, "basic.recover", { requeue: true })], MANY],
  [
    "a nack of all",
    [methodFrame(2, "basic.nack", { multiple: true, requeue: true }), methodFrame(2, "basic.qos")],
    MANY,
  ],
  [
    "an ack of most",
    [methodFrame(2, "basic.ack", { deliveryTag: MANY - 5, multiple: true }), methodFrame(2, "channel.close")],
    5,
  ],
] as const)("%s of many deliveries is over before the next answer", async ([, frames, left], { client, openRaw }) => {
  await client.channel.assertQueue("work");
  const raw = await openRaw();
  await raw.call(2, "channel.open");
  await raw.call(2, "basic.consume", { queue: "work", consumerTag: "all" });
  raw.write(...Array.from({ length: MANY }, (_, index) => publishFrames(1, { routingKey: "work" }, String(index))));
  for (let count = 0; count < MANY; count++) await raw.expect("basic.deliver");
  await raw.call(2, "basic.cancel", { consumerTag: "all" });
  raw.write(...frames);
  await raw.next();
  const first = await raw.call(1, "basic.get", { queue: "work" });
  expect([first.messageCount + 1, first.body.toString()]).toEqual([left, String(MANY - left)]);
});

test("an auto-delete exchange goes with a queue that has thousands of bindings", async ({ client, openRaw }) => {
  await client.channel.assertExchange("events", "topic", { durable: false, autoDelete: true });
  const raw = await openRaw();
  await raw.call(1, "queue.declare", { queue: "work" });
  for (let index = 0; index < 5000; index++) {
    raw.send(1, "queue.bind", { queue: "work", exchange: "events", routingKey: String(index), noWait: true });
  }
  await raw.call(1, "queue.delete", { queue: "work" });
  expect(await client.hasExchange("events")).toBe(false);
});

test("a body whose checksum was made piece by piece is found sound after a crash and a stop", async ({
  declareQueue,
}) => {
  const [stopped, crashed] = [await scratchFolder(), await scratchFolder()];
  const open = async (dataDir: string) => {
    const broker = await startBroker({ dataDir });
    onTestFinished(() => broker.close());
    return { broker, client: await Client.connect(broker.amqpUrl, declareQueue) };
  };
  const body = randomBytes(5_000_001);
  const { broker, client } = await open(stopped);
  await client.channel.assertQueue("work");
  await client.send("work", [body], { persistent: true });
  await cp(stopped, crashed, { recursive: true });
  await broker.close();
  for (const folder of [stopped, crashed]) {
    expect((await (await open(folder)).client.take("work")).content.equals(body)).toBe(true);
  }
});
