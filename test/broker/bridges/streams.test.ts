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
    quiet: { ...remote, "src-queue": "quiet", "src-queue-args": STREAM },
  };
  const api = apiAt(broker.httpUrl);
  for (const [name, value] of Object.entries(shovels)) {
    await addShovel(api, name, { ...value, "dest-queue": name, "dest-queue-args": STREAM });
    await untilRunning(api, name);
    if (name !== "quiet") await readStream(client, name, 3);
  }
  await broker.close();

  await far.client.send("log", numbers(2, 3));
  await far.client.send("quiet", numbers(5));
  broker = await startBroker(options);
  const again = await connect(broker.amqpUrl);
  await again.send("log", numbers(2, 3));
  for (const name of Object.keys(shovels)) expect(await readStream(again, name, 5)).toEqual(numbers(5));
});

test("a stream that is made again is read from its start, and the position goes with the shovel", async () => {
  await near.client.send(await near.client.declare("anew", STREAM), numbers(3));
  await addShovel(near.api, "anew", {
    "src-queue": "anew",
    "src-predeclared": true,
    "dest-queue": "anew.to",
    ...FIRST,
  });
  await eventually(async () => expect(await storedOffset(near.api, "anew")).toBe(3));
  await near.client.channel.deleteQueue("anew");
  await near.client.send(await near.client.declare("anew", STREAM), numbers(2, 3));
  expect(await near.client.drain("anew.to", 5)).toEqual(numbers(5));
  await near.api("DELETE parameters/shovel/%2F/anew");
  await eventually(async () => expect((await near.api("GET queues")).text).not.toContain("position: anew"));
});

test("a federated queue misses nothing of an upstream stream while it has no consumer", async () => {
  await far.client.declare("news", STREAM);
  await near.client.declare("news");
  await federate(near.api, "news", { uri: far.uri });
  const consumers = async () => (await far.client.channel.checkQueue("news")).consumerCount;
  for (const first of [0, 2]) {
    if (first > 0) await far.client.send("news", numbers(2, first));
    const { bodies, stop } = await collect(near.client, "news");
    await eventually(async () => expect(await consumers()).toBe(1));
    if (first === 0) await far.client.send("news", numbers(2));
    await eventually(() => expect(bodies).toEqual(numbers(2, first)));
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
