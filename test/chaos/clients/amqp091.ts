import amqplib from "amqplib";
import type { Entry, Ledger, Outcome } from "../ledger.ts";
import type { Reader } from "../stream-ledger.ts";
import type { Traffic, Visit } from "../traffic.ts";

export async function openChannel({ node, signal, end }: Visit, { vhost = "", confirms = false } = {}) {
  const connection = await amqplib.connect(`amqp://127.0.0.1:${node.amqp}/${vhost}?heartbeat=0`, {
    noDelay: true,
    signal,
  });
  connection.on("error", end).on("close", end);
  const channel = await (confirms ? connection.createConfirmChannel() : connection.createChannel());
  return channel.on("error", end);
}

export function confirm(channel, exchange: string, key: string, body: Buffer, headers = {}) {
  return new Promise<Outcome>((resolve) =>
    channel.publish(exchange, key, body, { persistent: true, headers }, (error) =>
      resolve(error ? "in-doubt" : "confirmed"),
    ),
  );
}

export function publish(
  traffic: Traffic,
  ledger: Ledger,
  queue: string,
  { vhost = "", exchange = "", headersOf = (_entry: Entry) => ({}) } = {},
) {
  traffic.keepConnected(`the publisher of ${ledger.name}`, async (visit) => {
    const channel = await openChannel(visit, { vhost, confirms: true });
    await traffic.publish(visit, ledger, (entry) => confirm(channel, exchange, queue, entry.body, headersOf(entry)));
  });
}

/** `work` gets each delivery, and must settle it. */
export function subscribe(traffic: Traffic, queue: string, work: (message, channel) => unknown, tableOf = () => ({})) {
  traffic.keepConnected(`a consumer of ${queue}`, async (visit) => {
    const channel = await openChannel(visit);
    await channel.prefetch(50);
    const receive = (message) => {
      if (!message) return visit.end("cancelled");
      if (!visit.signal.aborted) (async () => work(message, channel))().catch(visit.end);
    };
    await channel.consume(queue, receive, { arguments: tableOf() });
  });
}

export function consume(traffic: Traffic, ledger: Ledger, queue: string) {
  subscribe(traffic, queue, (message, channel) => {
    ledger.receive(message.content, message.fields.redelivered);
    channel.ack(message);
  });
}

export function read(traffic: Traffic, reader: Reader, stream: string) {
  const take = (message, channel) => {
    reader.take(message.properties.headers["x-stream-offset"], message.content);
    channel.ack(message);
  };
  subscribe(traffic, stream, take, () => ({ "x-stream-offset": reader.next }));
}

/** amqplib has the codec for transactions, class 90, but no methods for them. */
export async function openTransaction(visit: Visit) {
  const channel = await openChannel(visit);
  const call = (method: number) => channel.rpc((90 << 16) + method, {}, (90 << 16) + method + 1);
  await call(10);
  return Object.assign(channel, { commit: () => call(20), rollback: () => call(30) });
}
