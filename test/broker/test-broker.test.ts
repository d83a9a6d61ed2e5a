import { existsSync } from "node:fs";
import amqplib from "amqplib";
import { expect, onTestFinished, test, vi } from "vitest";
import { startBroker } from "../../src/index.ts";
import { connect } from "../../src/protocols/stomp-node/index.ts";
import { Peer } from "../support/amqp10.ts";

const HOUR = 3_600_000;

async function start(options = {}) {
  const broker = await startBroker(options);
  onTestFinished(() => broker.close());
  const connection = (await amqplib.connect(`${broker.amqpUrl}?heartbeat=1`)).on("error", () => {});
  const channel = await connection.createConfirmChannel();
  const send = (queue, text, properties = {}) => {
    channel.sendToQueue(queue, Buffer.from(text), { persistent: true, ...properties });
    return channel.waitForConfirms();
  };
  const counts = async (...queues) =>
    (await Promise.all(queues.map((queue) => channel.checkQueue(queue)))).map(({ messageCount }) => messageCount);
  return { broker, channel, send, counts };
}

test("a broker starts, stores, delivers and stops under fake timers", async () => {
  vi.useFakeTimers({ now: 0 });
  onTestFinished(() => void vi.useRealTimers());
  const { broker, channel, send } = await start({ stompPort: 0 });
  await channel.assertQueue("q");
  await send("q", "one");
  const client = await connect(broker.stompUrl!);
  const { value } = await (await client.subscribe({ destination: "/queue/q" })).next();
  expect(value.content.text()).toBe("one");
  await client.close();
  await broker.close();
});

test("AMQP 1.0 settles its deliveries while microtasks are faked, as they are by Jest", async () => {
  const { broker, channel, send, counts } = await start();
  await channel.assertQueue("q");
  await send("q", "one");
  vi.useFakeTimers({ toFake: ["queueMicrotask"] });
  onTestFinished(() => void vi.useRealTimers());
  const peer = await Peer.connect(broker.amqpUrl);
  await (await peer.receiver("/queues/q", { snd_settle_mode: 1, max_message_size: 1000 })).next();
  await peer.close();
  expect(await counts("q")).toEqual([0]);
});

test("moving the clock runs a chain of times to live, and keeps clients with heartbeats", async () => {
  const { broker, channel, send, counts } = await start();
  const expiringInto = (queue) => ({ messageTtl: HOUR, deadLetterExchange: "", deadLetterRoutingKey: queue });
  await channel.assertQueue("first", expiringInto("second"));
  await channel.assertQueue("second", expiringInto("third"));
  await channel.assertQueue("third");
  await send("first", "a");
  await broker.advanceTime(HOUR - 60_000);
  expect(await counts("first", "second", "third")).toEqual([1, 0, 0]);
  await broker.advanceTime(60_000);
  expect(await counts("first", "second", "third")).toEqual([0, 1, 0]);
  await send("first", "b");
  await broker.advanceTime(365 * 24 * HOUR);
  expect(await counts("first", "second", "third")).toEqual([0, 0, 2]);
  expect(broker.statistics().connections).toBe(1);
});

test("moving the clock ends a delay, a back-off and an unused queue", async () => {
  const { broker, channel, send, counts } = await start();
  await channel.assertExchange("later", "x-delayed-message", { arguments: { "x-delayed-type": "fanout" } });
  await channel.assertQueue("delayed");
  await channel.bindQueue("delayed", "later", "");
  await channel.assertQueue("unused", { expires: HOUR / 2 });
  const backOff = { "x-delayed-retry-type": "all", "x-delayed-retry-min": HOUR / 2, "x-order-by": "routing-key" };
  await channel.assertQueue("retried", { arguments: backOff });
  await send("retried", "again");
  channel.nack(await channel.get("retried"));
  expect(await channel.get("retried")).toBe(false);
  channel.publish("later", "", Buffer.from("a"), { headers: { "x-delay": HOUR } });
  await channel.waitForConfirms();

  await broker.advanceTime(HOUR);
  expect(await counts("delayed")).toEqual([1]);
  expect(String((await channel.get("retried")).content)).toBe("again");
  channel.on("error", () => {});
  await expect(channel.checkQueue("unused")).rejects.toThrow("NOT_FOUND");
  await expect(broker.advanceTime(-1)).rejects.toThrow("from 0 up");
});

test("await using closes a broker", async () => {
  let folder;
  {
    await using broker = await startBroker();
    folder = broker.dataDir;
    expect(existsSync(folder)).toBe(true);
  }
  expect(existsSync(folder)).toBe(false);
});

test("an unknown option is refused, with the nearest name", async () => {
  await expect(startBroker({ stomPort: 0 })).rejects.toThrow('there is no option "stomPort"; the nearest is stompPort');
  await expect(startBroker({ stompOptions: { nackRequeue: false } })).rejects.toThrow(
    '"stompOptions.nackRequeue"; the nearest is nackRequeues',
  );
  await expect(startBroker({ stomp: { handler: {} } })).rejects.toThrow('"handler" is not one of');
});
