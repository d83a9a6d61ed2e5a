import { deadLettersTo } from "../../support/client.ts";
import * as amqp091 from "../clients/amqp091.ts";
import * as amqp10 from "../clients/amqp10.ts";
import * as stomp from "../clients/stomp.ts";
import * as stream from "../clients/stream.ts";
import { declare, QUEUE_TYPES } from "../definitions.ts";
import type { Promises } from "../ledger.ts";
import { StreamLedger } from "../stream-ledger.ts";
import type { Traffic } from "../traffic.ts";

const CLIENTS = Object.entries({ amqp091, amqp10, stomp, stream });
const ONCE: Promises = { repeats: "never", order: "strict" };
const BODY_BYTES = 16 * 1024;
const MOST_UNREAD = 150;

export default async function streams(traffic: Traffic) {
  const open = async (name: string, table = {}, promises = ONCE, bytesOf?: () => number) => {
    const ledger = new StreamLedger(await declare(traffic, name, "stream", table), promises, bytesOf);
    traffic.ledgers.push(ledger);
    return ledger;
  };
  /** A replay at the end shows that what was read long ago is still there. */
  const replay = (ledger: StreamLedger) => {
    const [protocol, { read }] = traffic.random.pick(CLIENTS);
    const reader = ledger.reader(`the replay over ${protocol}`);
    void traffic.untilDraining().then(() => read(traffic, reader, ledger.name));
  };

  // Each protocol publishes, and one of them reads.
  const shift = traffic.random.between(0, CLIENTS.length - 1);
  for (const [index, [from, { publish }]] of CLIENTS.entries()) {
    const [to, { read }] = CLIENTS[(index + shift) % CLIENTS.length];
    const ledger = await open(`${from}-stream-${to}`, { "x-initial-cluster-size": traffic.random.pick([1, 3, 3]) });
    publish(traffic, ledger, ledger.name);
    read(traffic, ledger.reader(to), ledger.name);
    replay(ledger);
  }

  // A named publisher repeats itself, and a group goes by its stored offset.
  for (const copies of [1, 3]) {
    const ledger = await open(`unique-stream-of-${copies}`, { "x-initial-cluster-size": copies });
    stream.publishOnce(traffic, ledger, ledger.name);
    for (let member = 0; member < 2; member++) stream.readInGroup(traffic, ledger, ledger.name);
    replay(ledger);
  }

  // Retention drops what has been read. The publisher waits, so that it has no right to drop more.
  const trimmed = await open(
    "trimmed-stream",
    { "x-max-length-bytes": 2 * MOST_UNREAD * BODY_BYTES },
    ONCE,
    () => BODY_BYTES,
  );
  const reader = trimmed.reader("amqp091");
  stream.publishOnce(traffic, trimmed, trimmed.name, () => trimmed.sentCount - reader.next < MOST_UNREAD);
  amqp091.read(traffic, reader, trimmed.name);

  const letters = await open("stream-of-letters", {}, { repeats: "allowed", order: "strict" });
  const expiring = { ...deadLettersTo(letters.name), "x-message-ttl": 100 };
  amqp091.publish(traffic, letters, await declare(traffic, "expiring", traffic.random.pick(QUEUE_TYPES), expiring));
  stream.read(traffic, letters.reader("stream"), letters.name);
  replay(letters);
}
