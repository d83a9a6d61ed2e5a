import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type Channel, type ChannelModel, connect, type ConsumeMessage, type Options } from "amqplib";
import { connect as connectStomp } from "../src/protocols/stomp-node/index.ts";
import { RawClient } from "../test/support/raw-client.ts";
import type { Broker } from "./brokers.ts";

/** One kind of use. Names and keys are new in each round, so that whatever the broker remembers by name shows as growth. */
export interface Workload {
  name: string;
  everyMilliseconds: number;
  run: Round;
}

type Round = (round: number) => Promise<unknown>;

const BODIES = [20, 300, 90, 1500, 40, 700, 6000].map((size) => Buffer.alloc(size, "x"));
const BODY = BODIES[1]!;
const EXCHANGE_TYPES = ["direct", "topic", "headers", "fanout"];
const deadLettersTo = (queue: string): object => ({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue });

export async function prepareWorkloads(broker: Broker): Promise<{ workloads: Workload[]; close: () => Promise<void> }> {
  const connection = await connect(broker.url, { noDelay: true });
  const raw = await RawClient.open(broker.url);
  const rounds: [name: string, everyMilliseconds: number, run: Round][] = [
    ["100 confirmed messages", 500, await stream(connection)],
    ["200 messages into a full backlog", 1000, await backlog(connection)],
    ["20 messages that are delayed, expire, are retried and die", 1000, await obstacleCourse(connection)],
    ["a transaction", 500, await transaction(raw)],
    ["a binding and a consumer", 250, await subscription(connection)],
    ["a channel, an exchange and a queue", 500, (round) => topology(connection, round)],
    ["a connection with an RPC", 500, () => rpc(broker.url)],
    ["a connection that is cut", 500, () => cut(broker.url)],
    ["a STOMP connection", 1000, () => stomp(broker.stompUrl)],
    ["a WebSocket connection", 1000, () => stomp(broker.wsUrl)],
    ["a vhost and a user over HTTP", 4000, () => administer(broker.httpUrl)],
  ];
  const workloads = rounds.map(([name, everyMilliseconds, run]) => ({ name, everyMilliseconds, run }));
  return { workloads, close: () => connection.close() };
}

async function stream(connection: ChannelModel): Promise<Round> {
  const channel = await connection.createConfirmChannel();
  const table = { "x-queue-type": "quorum", "x-message-deduplication": true, "x-cache-size": 5000 };
  await channel.assertQueue("stream", { arguments: table });
  await channel.consume("stream", (message) => channel.ack(message!));
  return () => {
    send(channel, "stream", 100, () => ({ headers: { "x-deduplication-header": randomUUID() } }));
    return channel.waitForConfirms();
  };
}

/** A queue whose oldest message stays unacked for the whole soak, which must not keep later messages on disk. */
async function backlog(connection: ChannelModel): Promise<Round> {
  const channel = await connection.createConfirmChannel();
  await channel.assertQueue("backlog", { maxLength: 10_000 });
  return async (round) => {
    send(channel, "backlog", 200, (index) => ({ persistent: index % 3 > 0 }));
    if (round % 10 === 0) channel.sendToQueue("backlog", Buffer.alloc(300_000), { persistent: true });
    await channel.waitForConfirms();
    if (round === 0) await channel.get("backlog");
  };
}

async function obstacleCourse(connection: ChannelModel): Promise<Round> {
  const channel = await connection.createChannel();
  const retry = { "x-delayed-retry-type": "all", "x-delayed-retry-min": 20, "x-delivery-limit": 1 };
  await channel.assertExchange("later", "x-delayed-message", { arguments: { "x-delayed-type": "fanout" } });
  await channel.assertQueue("expiring", { maxPriority: 4, arguments: deadLettersTo("failing") });
  await channel.assertQueue("failing", { arguments: { ...retry, ...deadLettersTo("dead") } });
  await channel.assertQueue("dead");
  await channel.bindQueue("expiring", "later", "");
  await channel.consume("failing", (message) => channel.nack(message!));
  return () => {
    for (let index = 0; index < 20; index++) {
      const [expiration, delay] = [(index * 37) % 100, (index * 53) % 150];
      const options = { persistent: true, priority: index % 5, expiration, headers: { "x-delay": delay } };
      channel.publish("later", randomUUID(), BODY, options);
    }
    return take(channel, "dead", 20);
  };
}

/** Uses the raw client, because amqplib has no transactions. */
async function transaction(client: RawClient): Promise<Round> {
  await client.call(1, "queue.declare", { queue: "ledger", durable: true });
  await client.call(1, "tx.select");
  return async () => {
    client.publish(1, { routingKey: "ledger" }, BODY, { deliveryMode: 2 });
    await client.call(1, "tx.commit");
    const { deliveryTag } = await client.call(1, "basic.get", { queue: "ledger" });
    client.publish(1, { routingKey: "ledger" }, BODY);
    await client.call(1, "tx.rollback");
    client.send(1, "basic.ack", { deliveryTag });
  };
}

async function subscription(connection: ChannelModel): Promise<Round> {
  const channel = await connection.createChannel();
  await channel.assertQueue("subscriber");
  return async (round) => {
    const [exchange, key] = [`amq.${EXCHANGE_TYPES[round % EXCHANGE_TYPES.length]}`, `news.${randomUUID()}`];
    const headers = { [key]: round };
    await channel.bindQueue("subscriber", exchange, key, headers);
    channel.publish(exchange, key, BODY, { headers });
    await take(channel, "subscriber", 1);
    await channel.unbindQueue("subscriber", exchange, key, headers);
    channel.publish(exchange, key, BODY, { headers, mandatory: true });
    await once(channel, "return");
  };
}

/** The queue is deleted with messages in it, and every other channel ends in an error. */
async function topology(connection: ChannelModel, round: number): Promise<void> {
  const channel = await connection.createChannel();
  const name = randomUUID();
  await channel.assertExchange(name, EXCHANGE_TYPES[round % EXCHANGE_TYPES.length]!);
  await channel.assertQueue(name, { messageTtl: 3_600_000, expires: 3_600_000 });
  await channel.bindQueue(name, name, name);
  for (const body of BODIES) channel.publish(name, name, body, { persistent: true });
  await channel.get(name);
  await channel.deleteQueue(name);
  await channel.deleteExchange(name);
  if (round % 2 === 0) await channel.close();
  else await Promise.allSettled([once(channel, "error"), channel.checkQueue(name)]);
}

async function rpc(url: string): Promise<void> {
  const connection = await connect(url, { noDelay: true });
  const channel = await connection.createChannel();
  const { queue } = await channel.assertQueue("", { exclusive: true });
  await channel.consume(queue, (request) => request && channel.sendToQueue(request.properties.replyTo as string, BODY));
  await new Promise((resolve, reject) => {
    channel.consume("amq.rabbitmq.reply-to", resolve, { noAck: true }).catch(reject);
    channel.sendToQueue(queue, BODY, { replyTo: "amq.rabbitmq.reply-to" });
  });
  await connection.close();
}

/** Drops a connection that has an unacked message, a consumer and an open transaction. */
async function cut(url: string): Promise<void> {
  const client = await RawClient.open(url);
  const { queue } = await client.call(1, "queue.declare", { autoDelete: true });
  await client.call(1, "basic.consume", { queue });
  client.publish(1, { routingKey: queue }, BODY);
  await client.expect("basic.deliver");
  await client.call(1, "tx.select");
  client.publish(1, { routingKey: queue }, BODY);
  client.destroy();
}

async function stomp(url: string): Promise<void> {
  const client = await connectStomp(url, { login: "guest", passcode: "guest", reconnect: false });
  const destination = `/topic/chat.${randomUUID()}`;
  const messages = await client.subscribe({ destination, ack: "client" });
  await client.transaction((each) => each.send({ destination, persistent: true }, "hello"));
  for await (const message of messages) if (message.ack()) break;
  await client.close();
}

async function administer(url: string): Promise<void> {
  const request = async (method: string, path: string, body?: object): Promise<void> => {
    const headers = { authorization: `Basic ${btoa("guest:guest")}`, "content-type": "application/json" };
    const response = await fetch(`${url}/api/${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${text}`);
  };
  const name = randomUUID();
  const message = { routing_key: name, payload: "hello", payload_encoding: "string", properties: {} };
  await request("PUT", `vhosts/${name}`, {});
  await request("PUT", `users/${name}`, { password: name, tags: "" });
  await request("PUT", `permissions/${name}/guest`, { configure: ".*", write: ".*", read: ".*" });
  await request("PUT", `policies/${name}/${name}`, { pattern: name, definition: { "max-length": 5 } });
  await request("PUT", `queues/${name}/${name}`, { durable: true });
  await request("POST", `exchanges/${name}/amq.default/publish`, message);
  for (const path of ["overview", "queues", "connections", "channels"]) await request("GET", path);
  await request("DELETE", `users/${name}`);
  await request("DELETE", `vhosts/${name}`);
}

function send(channel: Channel, queue: string, count: number, optionsOf: (index: number) => Options.Publish): void {
  for (let index = 0; index < count; index++) {
    channel.sendToQueue(queue, BODIES[index % BODIES.length]!, optionsOf(index));
  }
}

/** Consumes and acks `count` messages, and then cancels. */
async function take(channel: Channel, queue: string, count: number): Promise<void> {
  const last = await new Promise<ConsumeMessage>((resolve, reject) => {
    const onMessage = (message: ConsumeMessage | null): void => {
      channel.ack(message!);
      if (--count === 0) resolve(message!);
    };
    channel.consume(queue, onMessage).catch(reject);
  });
  await channel.cancel(last.fields.consumerTag);
}
