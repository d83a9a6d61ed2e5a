import { once } from "node:events";
import { connect as connectTcp } from "node:net";
import amqp from "amqplib";
import fc from "fast-check";
import { generate } from "mqtt-packet";
import rhea from "rhea";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { type EmbeddedBroker, startBroker } from "../../../../src/index.ts";
import { scratchFolder } from "../../../support/data-folder.ts";
import { mqttClient, persistent } from "../../../support/mqtt.ts";

let broker: EmbeddedBroker;
const errors: unknown[] = [];
beforeAll(async () => {
  const logger = { debug() {}, info() {}, warn() {}, error: (fields) => void errors.push(fields) };
  broker = await startBroker({
    mqttPort: 0,
    mqttWsPort: 0,
    httpPort: 0,
    logger,
    mqttOptions: { maxRetainedBytes: 1000 },
  });
});
afterAll(() => broker.close());

const client = (options = {}) => mqttClient(broker.mqttUrl, options);
const raw = () => connectTcp(Number(new URL(broker.mqttUrl!).port), "127.0.0.1").on("error", () => {});
const hello = generate({ cmd: "connect", protocolVersion: 5, clientId: "" });

async function api(method: string, path: string, body?: object) {
  const headers = { authorization: `Basic ${btoa("guest:guest")}`, "content-type": "application/json" };
  const response = await fetch(`${broker.httpUrl}/api/${path}`, {
    method,
    headers,
    body: body ? JSON.stringify(body) : null,
  });
  return JSON.parse((await response.text()) || "null");
}

test("a message is converted to and from AMQP as RabbitMQ converts it", async () => {
  const connection = await amqp.connect(broker.amqpUrl);
  onTestFinished(() => connection.close());
  const channel = await connection.createChannel();
  const { queue } = await channel.assertQueue("", { exclusive: true });
  await channel.bindQueue(queue, "amq.topic", "up.#");
  const device = await mqttClient(broker.mqttWsUrl);
  await device.subscribeAsync("down/+", { qos: 1 });
  const properties = { responseTopic: "down/x", correlationData: Buffer.from("c"), userProperties: { unit: "K" } };
  await device.publishAsync("up/a.b", "21", { qos: 1, properties });
  const headers = { unit: "K", "x-reply-to-topic": "down.x" };
  expect(await channel.get(queue)).toMatchObject({
    fields: { routingKey: "up.a.b" },
    properties: { deliveryMode: 2, correlationId: "c", headers },
  });
  channel.publish("amq.topic", "down.x", Buffer.from("ok"), { persistent: true, headers: { count: 3 } });
  await expect.poll(() => device.seen).toEqual(["down/x ok"]);
  expect(device.packets[0]).toMatchObject({ qos: 1, properties: { userProperties: { count: "3" } } });
  expect(await api("GET", "connections")).toContainEqual(expect.objectContaining({ protocol: "Web MQTT 5.0" }));
});

test.for([{}, persistent("copied")])(
  "a message with the headers of a QoS 2 one is no repeat of it (%j)",
  async (options) => {
    const connection = await amqp.connect(broker.amqpUrl);
    onTestFinished(() => connection.close());
    const channel = await connection.createChannel();
    const { queue } = await channel.assertQueue("", { exclusive: true });
    await channel.bindQueue(queue, "amq.topic", "copied.raw");
    const device = await client(options);
    await device.subscribeAsync("copied/+", { qos: 2 });
    await (await client()).publishAsync("copied/raw", "21", { qos: 2 });
    const { properties } = await channel.get(queue);
    channel.publish("amq.topic", "copied.kelvin", Buffer.from("294"), properties);
    channel.publish("amq.topic", "copied.kelvin", Buffer.from("295"), properties);
    await expect.poll(() => device.seen).toEqual(["copied/raw 21", "copied/kelvin 294", "copied/kelvin 295"]);
  },
);

test("a message from AMQP 1.0 keeps its reply address, and says if its body is encoded", async () => {
  const device = await client();
  await device.subscribeAsync("ten");
  const port = Number(new URL(broker.amqpUrl).port);
  const login = { host: "127.0.0.1", port, username: "guest", password: "guest", reconnect: false };
  const connection = rhea.create_container().connect(login);
  onTestFinished(() => connection.close());
  const sender = connection.open_sender("/exchanges/amq.topic/ten");
  await once(sender, "sendable");
  sender.send({ body: rhea.message.data_section(Buffer.from("1")), reply_to: "/exchanges/amq.topic/r.t%20u" });
  sender.send({ body: { a: 1 }, reply_to: "/exchanges/other/r.t" });
  await expect
    .poll(() => device.packets.map(({ properties }) => properties))
    .toEqual([{ responseTopic: "r/t u" }, { contentType: "message/vnd.rabbitmq.amqp" }]);
});

test("a request reaches AMQP 1.0 with a reply-to and a correlation-id, and its reply comes back", async () => {
  await api("PUT", "queues/%2F/requests", { durable: true });
  await api("POST", "bindings/%2F/e/amq.topic/q/requests", { routing_key: "ask" });
  const port = Number(new URL(broker.amqpUrl).port);
  const login = { host: "127.0.0.1", port, username: "guest", password: "guest", reconnect: false };
  const connection = rhea.create_container().connect(login);
  onTestFinished(() => connection.close());
  const replies = connection.open_sender({ target: {} });
  await once(replies, "sendable");
  const addresses: string[] = [];
  connection.open_receiver("/queues/requests").on("message", ({ message: { reply_to: to, correlation_id: id } }) => {
    addresses.push(to);
    replies.send({ to, correlation_id: rhea.types.wrap_binary(id), body: rhea.message.data_section(id) });
  });
  const device = await client();
  await device.subscribeAsync("answer/a b");
  const ids = [Buffer.from("text"), Buffer.of(0xff, 0), Buffer.alloc(300, "x")];
  for (const correlationData of ids)
    device.publish("ask", "", { properties: { responseTopic: "answer/a b", correlationData } });
  await expect.poll(() => device.packets.map(({ properties }) => properties!.correlationData)).toEqual(ids);
  expect(addresses[0]).toBe("/exchanges/amq.topic/answer.a%20b");
});

test("a routing key that is no topic name is percent-encoded", async () => {
  const device = await client();
  await device.subscribeAsync("odd/+", { qos: 1 });
  const publish = (key, headers = {}) =>
    api("POST", "exchanges/%2F/amq.topic/publish", {
      routing_key: key,
      properties: { headers, delivery_mode: 2 },
      payload: "",
      payload_encoding: "string",
    });
  for (const key of ["odd.c++", "odd.#\0", "odd.a/b"]) await publish(key);
  await publish("odd.*", { "x-mqtt-topic": "odd/+" });
  await expect.poll(() => device.seen).toEqual(["odd/c%2B%2B ", "odd/%23%00 ", "odd/a/b ", "odd/* "]);
  expect(device.packets.map(({ qos }) => qos)).toEqual([1, 1, 1, 1]);
});

test.for([{}, persistent("long")])("a topic may be longer than a routing key (%j)", async (options) => {
  const root = options.clientId ?? "wide";
  const [one, other] = ["1", "2"].map((end) => `${root}/${"é".repeat(32_000)}${end}`);
  const deep = `${root}${"/abc".repeat(199)}`;
  await api("PUT", `queues/%2F/${root}`, { durable: true });
  await api("POST", `bindings/%2F/e/amq.topic/q/${root}`, { routing_key: `${root}.*.x` });
  const publisher = await client();
  await publisher.publishAsync(`${one}/x`, "kept", { qos: 1, retain: true });
  const device = await client(options);
  await device.subscribeAsync([`${one}/x`, `${root}/+/y`, `${deep}/+`, `$share/g/${other}/z`], { qos: 1 });
  await expect.poll(() => device.seen.length).toBe(1);
  const topics = [
    `${other}/x`,
    `${one}/z`,
    `${root}/short/x`,
    `${deep}d/e`,
    `${one}/x`,
    `${other}/y`,
    `${deep}/e`,
    `${other}/z`,
  ];
  for (const [index, topic] of topics.entries()) await publisher.publishAsync(topic, `${index}`, { qos: 1 });
  await expect.poll(() => device.packets.map(({ payload }) => `${payload}`)).toEqual(["kept", "4", "5", "6", "7"]);
  expect(device.packets.slice(1).map(({ topic }) => topics.indexOf(topic))).toEqual([4, 5, 6, 7]);
  const queued = await api("POST", `queues/%2F/${root}/get`, {
    count: 9,
    ackmode: "ack_requeue_false",
    encoding: "auto",
  });
  expect(queued.map(({ routing_key: key }) => key)).toEqual(
    ["~", "~", "short", "~"].map((word) => `${root}.${word}.x`),
  );
  expect(await api("DELETE", `mqtt/retained/%2F?filter=${root}/%23`)).toEqual({ deleted: 1 });
  await device.endAsync();
  publisher.publish(`${deep}/e/f`, "");
  await expect.poll(() => publisher.reasons).toEqual([0x82]);
});

test("topic permissions see the whole of a long topic", async () => {
  await api("PUT", "users/wordy", { password: "secret", tags: "" });
  await api("PUT", "permissions/%2F/wordy", { configure: ".*", write: ".*", read: ".*" });
  await api("PUT", "topic-permissions/%2F/wordy", { exchange: "amq.topic", write: "^[^X]*$", read: "^[a.]*$" });
  const [writer, reader] = [
    await client({ username: "wordy", password: "secret" }),
    await client({ username: "wordy", password: "secret" }),
  ];
  await writer.publishAsync("a".repeat(300), "", { qos: 1 });
  writer.publish("X".repeat(300), "");
  reader.subscribe(`a/${"a".repeat(300)}`, () => {});
  await expect.poll(() => [writer.reasons, reader.reasons]).toEqual([[0x87], [0x87]]);
});

test("no client publishes under $SYS or $share, apart from a bridge's state", async () => {
  const device = await client();
  await device.subscribeAsync("$SYS/#");
  for (const topic of ["$SYS/broker/uptime", "$share/g/a"])
    await expect(device.publishAsync(topic, "", { qos: 1 })).rejects.toMatchObject({ code: 0x87 });
  await device.publishAsync("$SYS/broker/connection/b/state", "1", { qos: 1 });
  await expect.poll(() => device.seen).toEqual(["$SYS/broker/connection/b/state 1"]);
  await expect(client({ will: { topic: "$SYS/a", payload: "" } })).rejects.toMatchObject({ code: 0x87 });
});

test("a client gets the PUBREC for its message before the message, and its acks are counted", async () => {
  const acks = async () => (await api("GET", "overview")).message_stats.ack ?? 0;
  const before = await acks();
  const device = await client();
  await device.subscribeAsync("echo", { qos: 2 });
  const order: string[] = [];
  device.on("packetreceive", ({ cmd }) => order.push(cmd));
  await device.publishAsync("echo", "", { qos: 2 });
  await device.publishAsync("echo", "", { qos: 1 });
  await expect.poll(acks).toBe(before + 2);
  expect(order.slice(0, 2)).toEqual(["pubrec", "publish"]);
});

test("a shared message at QoS 2 stays with the member that it was sent to", async () => {
  const first = await client(persistent("member-1"));
  const options = { qos: 2, properties: { subscriptionIdentifier: 7 } } as const;
  expect(await first.subscribeAsync("$share/g/once", options)).toMatchObject([{ qos: 2 }]);
  first.stream.unpipe();
  const publisher = await client();
  await publisher.publishAsync("once", "1", { qos: 2 });
  await expect.poll(() => first.stream.readableLength).toBeGreaterThan(0);
  const sent = first.stream.read();
  const second = await client();
  expect(await second.subscribeAsync("$share/g/once", { qos: 2 })).toMatchObject([{ qos: 1 }]);
  first.stream.destroy();
  await expect.poll(async () => (await api("GET", "queues/%2F/mqtt-subscription-member-1qos1")).messages).toBe(1);
  await publisher.publishAsync("once", "2", { qos: 2 });
  await expect.poll(() => second.seen).toEqual(["once 2"]);
  const back = await client(persistent("member-1"));
  await expect.poll(() => back.seen).toEqual(["once 1"]);
  const messageId = sent.readUint16BE(8);
  expect(back.packets).toMatchObject([{ qos: 2, dup: true, messageId, properties: { subscriptionIdentifier: 7 } }]);
});

test.for([{}, persistent("dots")])("topics keep their dots, and match by their levels (%j)", async (options) => {
  const device = await client(options);
  await device.subscribeAsync(["v1.0/+", "d/+/e", "p.q"], { qos: 1 });
  for (const topic of ["v1.0/a.b", "v1/0/a", "d/1.5/e", "d.x/e", "p/q", "p.q"])
    await device.publishAsync(topic, "", { qos: 1 });
  await expect.poll(() => device.seen).toEqual(["v1.0/a.b ", "d/1.5/e ", "p.q "]);
});

test("sessions, their messages and retained messages outlast a restart", async () => {
  const options = { mqttPort: 0, dataDir: await scratchFolder() };
  const first = await startBroker(options);
  const away = await mqttClient(first.mqttUrl, persistent("away"));
  await away.subscribeAsync("news/#", { qos: 2 });
  await away.endAsync();
  const publisher = await mqttClient(first.mqttUrl);
  await mqttClient(first.mqttUrl, { will: { topic: "news/will", payload: Buffer.from("3"), qos: 1 } });
  await publisher.publishAsync("news/a", "1", { qos: 2, retain: true });
  await publisher.publishAsync("news/a", "2", { qos: 1, retain: true });
  await first.close();
  const second = await startBroker(options);
  onTestFinished(() => second.close());
  const back = await mqttClient(second.mqttUrl, persistent("away"));
  expect(back.isPresent).toBe(true);
  // MQTT.js hands a QoS 2 message over only at its PUBREL.
  await expect.poll(() => back.seen.toSorted()).toEqual(["news/a 1", "news/a 2", "news/will 3"]);
  await publisher.endAsync(true);
  const fresh = await mqttClient(second.mqttUrl, { clientId: "away" });
  await fresh.subscribeAsync("+/a");
  await expect.poll(() => fresh.seen).toEqual(["news/a 2"]);
  expect([fresh.isPresent, back.reasons]).toEqual([false, [0x8e]]);
});

test("retained messages have a limit, and can be listed and deleted", async () => {
  const device = await client();
  await device.publishAsync("kept/a", "1", { qos: 1, retain: true });
  await device.publishAsync("kept/b", "outdated", { qos: 1, retain: true });
  await expect(device.publishAsync("kept/b", "x".repeat(1000), { qos: 1, retain: true })).rejects.toThrow(/Quota/);
  expect(await api("GET", "mqtt/retained/%2F")).toMatchObject([{ topic: "kept/a", bytes: 1 }]);
  expect(await api("DELETE", "mqtt/retained/%2F?filter=kept/%23")).toEqual({ deleted: 1 });
  expect(await api("GET", "mqtt/retained/%2F")).toEqual([]);
});

test("topic permissions see the routing key and the client id", async () => {
  await api("PUT", "users/device", { password: "secret", tags: "" });
  await api("PUT", "permissions/%2F/device", { configure: ".*", write: ".*", read: ".*" });
  await api("PUT", "topic-permissions/%2F/device", { exchange: "amq.topic", write: "^{client_id}\\.", read: "^$" });
  await expect(client({ username: "device", password: "wrong" })).rejects.toMatchObject({ code: 0x86 });
  const device = await client({ clientId: "d7", username: "/:device", password: "secret" });
  await device.publishAsync("d7/state", "on", { qos: 1 });
  device.publish("d8/state", "on");
  await expect.poll(() => device.reasons).toEqual([0x87]);
});

test("a session whose queue is deleted is not present, and its packet ids start afresh", async () => {
  const watcher = await client();
  await watcher.subscribeAsync("afresh", { qos: 2 });
  const connect = generate({ cmd: "connect", protocolVersion: 5, ...persistent("bereft") } as never);
  const publish = (payload) =>
    generate({ cmd: "publish", topic: "afresh", qos: 2, messageId: 1, payload } as never, { protocolVersion: 5 });
  const device = await client(persistent("bereft"));
  await device.subscribeAsync("bereft", { qos: 1 });
  await device.endAsync();
  const first = raw().resume();
  first.write(Buffer.concat([connect, publish("old")]));
  await expect.poll(() => watcher.seen).toEqual(["afresh old"]);
  await Promise.all([once(first, "close"), api("DELETE", "queues/%2F/mqtt-subscription-bereftqos1")]);
  const second = raw();
  second.write(Buffer.concat([connect, publish("new")]));
  const [connack] = await once(second, "data");
  expect([connack[0], connack[2]]).toEqual([0x20, 0]);
  await expect.poll(() => watcher.seen).toEqual(["afresh old", "afresh new"]);
  expect((await client(persistent("bereft"))).isPresent).toBe(true);
});

test.for(["ann/#", "$share/g/ann/#"])("another user cannot resume a session that reads %s", async (filter) => {
  for (const user of ["ann", "bob"]) {
    await api("PUT", `users/${user}`, { password: "secret", tags: "" });
    await api("PUT", `permissions/%2F/${user}`, { configure: ".*", write: ".*", read: ".*" });
    await api("PUT", `topic-permissions/%2F/${user}`, { exchange: "amq.topic", write: "", read: "^{username}\\." });
  }
  const session = persistent(`ann-${filter.length}`);
  const ann = await client({ ...session, username: "ann", password: "secret" });
  await ann.subscribeAsync(filter, { qos: 1 });
  await expect(client({ ...session, username: "bob", password: "secret" })).rejects.toMatchObject({ code: 0x87 });
  await (await client()).publishAsync("ann/a", "1", { qos: 1 });
  await expect.poll(() => ann.seen).toEqual(["ann/a 1"]);
  expect((await client(session)).isPresent).toBe(true);
});

test("too many properties or filters end the connection", async () => {
  const publisher = await client();
  publisher.publish("a", "", { properties: { userProperties: { a: "x".repeat(60_000) } } });
  const subscriber = await client();
  subscriber.unsubscribe(Array.from({ length: 10_001 }, () => "a"));
  await expect.poll(() => [publisher.reasons, subscriber.reasons]).toEqual([[0x95], [0x97]]);
});

test("a will waits for its delay, unless its session ends", async () => {
  const watcher = await client();
  await watcher.subscribeAsync("will/+", { qos: 1 });
  const willOf = (name, willDelayInterval) => ({
    topic: `will/${name}`,
    payload: "",
    properties: { willDelayInterval },
  });
  await client({ ...persistent("mortal"), will: willOf("resumed", 600) });
  await client({ ...persistent("mortal"), will: willOf("undelayed", 0) });
  await client({ ...persistent("mortal"), will: willOf("ended", 600) });
  await client({ clientId: "mortal", will: { topic: "unheard", payload: "" } });
  expect((await api("GET", "mqtt/sessions/%2F?client_id=mortal")).items).toMatchObject([{ persistent: false }]);
  await expect.poll(() => watcher.seen).toEqual(["will/undelayed ", "will/ended "]);
});

test("a subscriber that stops reading misses QoS 0 messages, which are counted, and none at QoS 1", async () => {
  const slow = await client();
  await slow.subscribeAsync("flood/#", { qos: 1 });
  slow.stream.unpipe();
  const publisher = await client();
  const before = broker.statistics().dropped.maxlen;
  for (let count = 0; count < 2000; count++) publisher.publish("flood/0", Buffer.alloc(16_384));
  for (let count = 0; count < 50; count++) await publisher.publishAsync("flood/1", "", { qos: 1 });
  const missed = broker.statistics().dropped.maxlen - before;
  expect(missed).toBeGreaterThan(0);
  let bytes = 0;
  let tail = Buffer.alloc(0);
  slow.stream.on("data", (chunk) => {
    bytes += chunk.length;
    tail = Buffer.concat([tail, chunk]).subarray(-50 * 14);
  });
  slow.stream.resume();
  await expect.poll(() => tail.toString().split("flood/1").length - 1).toBe(50);
  expect(Math.floor(bytes / 16_398)).toBeLessThanOrEqual(2000 - missed);
});

test("a damaged packet harms only its own connection", async () => {
  const watcher = await client();
  await watcher.subscribeAsync("alive");
  const properties = { contentType: "t", topicAlias: 1, userProperties: { a: "b" } };
  const packets = [
    { cmd: "publish", topic: "f/g", qos: 2, messageId: 1, payload: "x", properties },
    { cmd: "subscribe", messageId: 2, subscriptions: [{ topic: "$share/g/f/+", qos: 1 }] },
    { cmd: "pubrel", messageId: 1 },
    { cmd: "unsubscribe", messageId: 3, unsubscriptions: ["f/+"] },
  ].map((packet) => generate(packet as never, { protocolVersion: 5 }));
  const damages = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
  for (const damage of fc.sample(damages, { seed: 26, numRuns: 200 })) {
    const bytes = Buffer.concat([hello, ...packets]);
    for (const [place, value] of damage) bytes[place % bytes.length] = value;
    await once(raw().resume().end(bytes), "close");
  }
  const answer = Buffer.concat(
    await raw()
      .end(Buffer.concat([hello, Buffer.of(0x36, 0)]))
      .toArray(),
  );
  expect([...answer.subarray(-3)]).toEqual([0xe0, 1, 0x81]);
  await watcher.publishAsync("alive", "yes");
  await expect.poll(() => watcher.seen).toEqual(["alive yes"]);
  expect(errors).toEqual([]);
});
