import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, vi } from "vitest";
import { eventually } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";
import { methodFrame, publishFrames, type RawClient } from "../../support/raw-client.ts";

const MEBIBYTE = 2 ** 20;
/** Far more than the broker's own limits and the kernel's buffers together. */
const UNBOUNDED_BYTES = 128 * MEBIBYTE;
const TOLD = { capabilities: { "connection.blocked": true } };

const gauges = vi.hoisted(() => ({ isDiskFull: false }));
vi.mock("node:fs/promises", async (original) => {
  const real = await original<typeof import("node:fs/promises")>();
  const statfs = async (path) => Object.assign(await real.statfs(path), gauges.isDiskFull && { bavail: 0, bfree: 0 });
  return { ...real, statfs };
});

/** Changes what the operating system reports, and waits until the broker has noticed. */
async function setShortage(broker, alarm: "memory" | "disk", isShort: boolean) {
  const seen = broker.logs.length;
  if (alarm === "disk") gauges.isDiskFull = isShort;
  else vi.spyOn(process.memoryUsage, "rss").mockReturnValue(isShort ? 2 ** 50 : 0);
  onTestFinished(() => {
    gauges.isDiskFull = false;
    vi.restoreAllMocks();
  });
  await eventually(() => expect(broker.logs.slice(seen).map(({ fields }) => fields.alarm)).toContain(alarm));
}

/** Repeats `request` until the broker takes no more, and returns how often it was sent. */
async function sendUntilStalled(raw: RawClient, request: Buffer) {
  const batch = Array.from({ length: Math.ceil(MEBIBYTE / 4 / request.length) }, () => request);
  let count = 0;
  do {
    expect(count * request.length).toBeLessThan(UNBOUNDED_BYTES);
    raw.write(...batch);
    count += batch.length;
  } while (!raw.socket.writableNeedDrain || (await Promise.race([once(raw.socket, "drain"), sleep(500)])));
  return count;
}

test("a consumer that does not read leaves the messages in their queue", async ({ client, openRaw }) => {
  await client.channel.assertQueue("work");
  const raw = await openRaw();
  await raw.call(1, "basic.consume", { queue: "work", noAck: true });
  raw.socket.pause();
  const bodies = Array.from({ length: 1024 }, (_, index) => Buffer.alloc(MEBIBYTE / 16, index));
  await client.send("work", bodies);
  expect(await client.count("work")).toBeGreaterThan(512);
  raw.socket.resume();
  for (const body of bodies) expect((await raw.expect("basic.deliver")).body.equals(body)).toBe(true);
});

test.for([
  ["basic.return", publishFrames(1, { routingKey: "nowhere", mandatory: true }, Buffer.alloc(8192))],
  ["basic.cancel-ok", methodFrame(1, "basic.cancel", { consumerTag: "x".repeat(255) })],
] as const)("a client that does not read its %s is not read either", async ([reply, request], { client, openRaw }) => {
  const raw = await openRaw();
  raw.socket.pause();
  const count = await sendUntilStalled(raw, request);
  expect(await client.hasExchange("amq.direct")).toBe(true);
  raw.socket.resume();
  for (let index = 0; index < count; index++) await raw.expect(reply);
  await raw.call(1, "basic.qos");
});

test("memory and disk alarms block publishers, and clear independently", async ({ broker, client, openRaw }) => {
  await client.channel.assertQueue("work");
  const [first, second, listener] = [await openRaw(TOLD), await openRaw(TOLD), await openRaw(TOLD)];
  await setShortage(broker, "memory", true);
  first.publish(1, { routingKey: "work" }, "first");
  expect((await first.expect("connection.blocked")).reason).toBe("low on memory");
  await setShortage(broker, "disk", true);
  await setShortage(broker, "memory", false);
  second.publish(1, { routingKey: "work" }, "second");
  expect((await second.expect("connection.blocked")).reason).toBe("low on disk");
  expect(await client.count("work")).toBe(0);

  await setShortage(broker, "disk", false);
  await first.expect("connection.unblocked");
  await second.expect("connection.unblocked");
  expect((await client.drain("work", 2)).sort()).toEqual(["first", "second"]);
  // A connection that never published has heard nothing.
  await listener.call(1, "basic.qos");
});

test("acks pass the held publishes of a blocked connection, in their own order", async ({
  broker,
  client,
  openRaw,
}) => {
  await client.channel.assertQueue("work");
  await client.send("work", ["1", "2", "3"]);
  const raw = await openRaw(TOLD);
  await raw.call(1, "basic.qos", { prefetchCount: 1 });
  await raw.call(1, "basic.consume", { queue: "work" });
  await raw.expect("basic.deliver");
  await setShortage(broker, "memory", true);

  // This ack is set aside behind the declare, before the publish is found to be held.
  raw.write(
    methodFrame(1, "queue.declare", { queue: "other", noWait: true }),
    publishFrames(1, { routingKey: "other" }, "held"),
    methodFrame(1, "basic.ack", { deliveryTag: 1 }),
  );
  await raw.expect("connection.blocked");
  await raw.expect("basic.deliver");
  raw.send(1, "basic.ack", { deliveryTag: 2, multiple: true });
  await raw.expect("basic.deliver");
  expect(await client.count("other")).toBe(0);

  await setShortage(broker, "memory", false);
  await raw.expect("connection.unblocked");
  await raw.call(1, "basic.qos");
  expect(await client.drain("other")).toEqual(["held"]);
});

test("a blocked connection is read only so far ahead, and loses nothing", async ({ broker, client, openRaw }) => {
  await client.channel.assertQueue("work");
  const raw = await openRaw();
  await setShortage(broker, "disk", true);
  const count = await sendUntilStalled(raw, publishFrames(1, { routingKey: "work" }, Buffer.alloc(1000)));
  await setShortage(broker, "disk", false);
  await raw.call(1, "basic.qos");
  expect(await client.count("work")).toBe(count);
});

test("the alarms outlast a failure to measure memory", async ({ broker }) => {
  // Linux is asked through a file, so this is what a process without a free descriptor gets.
  const measure = vi.spyOn(process.memoryUsage, "rss").mockImplementation(() => {
    throw Object.assign(new Error("EMFILE: too many open files, uv_resident_set_memory"), { code: "EMFILE" });
  });
  await eventually(() => expect(measure).toHaveBeenCalled());
  await setShortage(broker, "memory", true);
  expect(broker.logs.at(-1)).toMatchObject({ level: "warn", fields: { alarm: "memory" } });
});

test("memory that a collection frees at once raises no alarm", async ({ broker }) => {
  const measure = vi.spyOn(process.memoryUsage, "rss").mockReturnValueOnce(2 ** 50);
  await eventually(() => expect(measure.mock.calls.length).toBeGreaterThan(1));
  expect(broker.logs.filter(({ fields }) => fields.alarm)).toEqual([]);
});
