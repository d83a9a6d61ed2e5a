import { expect, onTestFinished, test } from "vitest";
import { startBroker } from "../../../src/index.ts";
import {
  addShovel,
  collect,
  define,
  federate,
  numbers,
  readStream,
  shovelStatus,
  storedOffset,
} from "../../support/bridges.ts";
import { eventually } from "../../support/client.ts";
import { apiAt, connect } from "../../support/http.ts";
import { temporaryFolder } from "../../support/operated.ts";
import { sharedBroker } from "./fixture.ts";

const near = sharedBroker();
const far = sharedBroker();
const STREAM = { "x-queue-type": "stream" };
const FIRST = { "src-consumer-args": { "x-stream-offset": "first" } };

const untilRunning = (api, name) =>
  eventually(async () => expect((await shovelStatus(api, name)).state).toBe("running"));

test("shovels from streams go on where they were after a restart, even before their first message", async () => {
  const options = { httpPort: 0, dataDir: await temporaryFolder() };
  let broker = await startBroker(options);
  onTestFinished(() => broker.close());
  const client = await connect(broker.amqpUrl);
  for (const each of [client, far.client]) await each.send(await each.declare("log", STREAM), numbers(3));
  await far.client.declare("quiet", STREAM);
  const remote = { "src-uri": far.uri };
  const shovels = {
    local: { "src-queue": "log", ...FIRST },
    remote: { ...remote, "src-queue": "log", ...FIRST },
    amqp10: { ...remote, "src-protocol": "amqp10", "src-address": "/queues/log", ...FIRST },
    quiet: { ...remote, "src-queue": "quiet" },
    quiet10: { ...remote, "src-protocol": "amqp10", "src-address": "/queues/quiet" },
  };
  const api = apiAt(broker.httpUrl);
  for (const [name, value] of Object.entries(shovels)) {
    await addShovel(api, name, { ...value, "dest-queue": name, "dest-queue-args": STREAM });
    await untilRunning(api, name);
    if (!name.startsWith("quiet")) await readStream(client, name, 3);
  }
  await broker.close();

  await far.client.send("log", numbers(2, 3));
  await far.client.send("quiet", numbers(5));
  broker = await startBroker(options);
  const again = await connect(broker.amqpUrl);
  await again.send("log", numbers(2, 3));
  for (const name of Object.keys(shovels)) expect(await readStream(again, name, 5)).toEqual(numbers(5));
});

test.each([
  ["local", near, () => ({ "src-queue": "local.anew" })],
  ["remote", far, () => ({ "src-uri": far.uri, "src-queue": "remote.anew" })],
  ["amqp10", far, () => ({ "src-uri": far.uri, "src-protocol": "amqp10", "src-address": "/queues/amqp10.anew" })],
])(
  "%s: a stream that is made again is read from its start, and the position goes with the shovel",
  async (kind, side, source) => {
    const name = `${kind}.anew`;
    await side.client.send(await side.client.declare(name, STREAM), numbers(3));
    await addShovel(near.api, name, { ...source(), "dest-queue": `${name}.to`, ...FIRST });
    await eventually(async () => expect(await storedOffset(near.api, name)).toBe(3));
    await side.client.channel.deleteQueue(name);
    // A queue in its place would make the next declaration fail.
    const reason = kind === "amqp10" ? "no queue" : "has been deleted";
    await eventually(async () => expect((await shovelStatus(near.api, name)).reason).toContain(reason));
    await side.client.send(await side.client.declare(name, STREAM), numbers(4));
    await eventually(async () => expect(await storedOffset(near.api, name)).toBe(4));
    expect(await near.client.drain(`${name}.to`, 7)).toEqual([...numbers(3), ...numbers(4)]);
    await near.api(`DELETE parameters/shovel/%2F/${name}`);
    await eventually(async () => expect((await near.api("GET queues")).text).not.toContain(`position: ${name}`));
  },
);

test("a federated queue misses nothing of an upstream stream while it has no consumer", async () => {
  await far.client.declare("news", STREAM);
  await near.client.declare("news");
  await federate(near.api, "news", { uri: far.uri });
  const consumers = async () => (await far.client.channel.checkQueue("news")).consumerCount;
  for (const [round, sent] of [[], ["a", "b"], ["c"], ["d", "e"]].entries()) {
    if (round === 3) {
      await far.client.channel.deleteQueue("news");
      await far.client.declare("news", STREAM);
    }
    if (sent.length > 0) await far.client.send("news", sent);
    const { bodies, stop } = await collect(near.client, "news");
    await eventually(async () => expect(await consumers()).toBe(1));
    await eventually(() => expect(bodies).toEqual(sent));
    await stop();
    await eventually(async () => expect(await consumers()).toBe(0));
  }
});

test("a stream is fed by a federated exchange, but cannot be federated itself", async () => {
  await near.client.channel.assertExchange("events", "fanout");
  await near.client.channel.bindQueue(await near.client.declare("kept", STREAM), "events", "");
  await federate(near.api, "events", { uri: far.uri });
  await far.client.publish("events", "", "one");
  expect(await readStream(near.client, "kept", 1)).toEqual(["one"]);
  await define(near.api, "policies/%2F/kept", { pattern: "^kept$", definition: { "federation-upstream": "events" } });
  await eventually(async () =>
    expect((await near.api("GET federation-links")).text).toContain("a stream cannot be federated"),
  );
  expect(await far.client.hasQueue("kept")).toBe(false);
});

test("a shovel that retention has overtaken goes on at the oldest message", async () => {
  const limits = { "x-max-length-bytes": 20_000, "x-stream-max-segment-size-bytes": 20_000 };
  const padded = (count, first) => numbers(count, first).map((body) => body.padEnd(1000));
  await far.client.declare("short", { ...STREAM, ...limits });
  const ends = { "src-uri": far.uri, "src-queue": "short", "src-prefetch-count": 1 };
  await addShovel(near.api, "short", { ...ends, "dest-exchange": "amq.fanout" });
  await untilRunning(near.api, "short");
  await far.client.send("short", padded(1, 0));
  await eventually(async () => expect((await shovelStatus(near.api, "short")).state).toBe("blocked"));
  await far.client.send("short", padded(500, 1));
  await eventually(async () => expect((await far.client.channel.checkQueue("short")).messageCount).toBeLessThan(400));
  await near.client.declareBound("short.to", "amq.fanout");
  const { bodies } = await collect(near.client, "short.to");
  await eventually(() => expect(bodies.slice(-15)).toEqual(padded(15, 486)));
  expect(bodies[0]).toBe(padded(1, 0)[0]);
});
