import rhea from "rhea";
import { ByteWriter } from "../../../src/bytes/byte-writer.ts";
import { ChunkField } from "../../../src/protocols/stream/chunk-header.ts";
import { Code, Key } from "../../../src/protocols/stream/commands.ts";
import { writeText } from "../../../src/protocols/stream/fields.ts";
import { frameOf, publishOf, RawStreamClient } from "../../support/streams.ts";
import type { Entry, Ledger, Outcome } from "../ledger.ts";
import type { Reader, StreamLedger } from "../stream-ledger.ts";
import type { Traffic, Visit } from "../traffic.ts";

const CREDIT = 5;
const NAME = "chaos";

/** RabbitMQ's JavaScript client has timeouts and a pool of connections, so this speaks the protocol itself. */
async function connect({ node, signal, end }: Visit) {
  const client = await RawStreamClient.open(`stream://127.0.0.1:${node.stream}`);
  const destroy = () => client.socket.destroy();
  if (signal.aborted) destroy();
  signal.addEventListener("abort", destroy);
  client.next(Key.metadataUpdate).then(() => end("a metadata update"), end);
  return client;
}

function check(what: string, code: number): void {
  if (code !== Code.ok) throw new Error(`${what} is answered with code ${code}`);
}

/** Calls `step` until it fails, as it does when the connection closes. */
async function forever(step: () => Promise<unknown>): Promise<void> {
  for (;;) await step();
}

/** The entries must be consecutive. A publishing id is one more than the ledger's, since 0 stands for none. */
function send({ socket }: RawStreamClient, entries: Entry[]): void {
  const encode = ({ body }: Entry) =>
    new ByteWriter().longBytes(rhea.message.encode({ body: rhea.message.data_section(body) })).written();
  socket.write(publishOf(0, entries[0].id + 1, entries.map(encode)));
}

export function publish(traffic: Traffic, ledger: Ledger, stream: string) {
  traffic.keepConnected(`the publisher of ${ledger.name}`, async (visit) => {
    const client = await connect(visit);
    check("a declare", await client.declare(0, stream));
    const waiting = new Map<number, (outcome: Outcome) => void>();
    const sendOne = (entry: Entry) =>
      new Promise<Outcome>((resolve) => {
        waiting.set(entry.id + 1, resolve);
        send(client, [entry]);
      });
    await Promise.all([
      forever(async () => (await client.confirmed()).forEach((id) => waiting.get(id)!("confirmed"))),
      forever(async () => (await client.refused()).forEach(([id]) => waiting.get(id)!("in-doubt"))),
      traffic.publish(visit, ledger, sendOne),
    ]);
  });
}

/** A named publisher. Whenever it connects, it sends again all that is unconfirmed, and the last batch that is. */
export function publishOnce(traffic: Traffic, ledger: StreamLedger, stream: string, mayGoOn = () => true) {
  let batches: Entry[][] = [];
  let lastConfirmed = 0;
  traffic.keepConnected(`the publisher of ${ledger.name}`, async (visit) => {
    const client = await connect(visit);
    check("a declare", await client.declare(0, stream, NAME));
    const { code, fields } = await client.request("querySequence", (writer) =>
      writeText(writeText(writer, NAME), stream),
    );
    check("a query of the sequence", code);
    const sequence = fields.uint64();
    if (visit.signal.aborted) return;
    if (sequence < lastConfirmed || sequence > ledger.sentCount)
      ledger.breach("wrong sequence", `${sequence} after a confirm of ${lastConfirmed}`);
    for (const batch of batches) send(client, batch);

    const takeConfirms = async () => {
      for (const id of await client.confirmed()) {
        ledger.answer(id - 1, "confirmed");
        lastConfirmed = Math.max(lastConfirmed, id);
      }
      batches = batches.filter((batch) => batch.at(-1)!.id + 1 >= lastConfirmed);
    };
    const sendBatch = () => {
      if (batches.length > 25 || !mayGoOn()) return;
      batches.push([ledger.next(), ledger.next(), ledger.next(), ledger.next()]);
      send(client, batches.at(-1)!);
    };
    await Promise.all([forever(takeConfirms), traffic.repeat(visit, sendBatch)]);
  });
}

/** A chunk may begin before the reader's offset, but must not end there. */
async function readChunk(client: RawStreamClient, reader: Reader): Promise<void> {
  const fields = await client.next(Key.deliver);
  const header = fields.bytes(1 + ChunkField.entries).subarray(1);
  const first = Number(header.readBigUint64BE(ChunkField.firstOffset));
  const end = first + header.readUInt32BE(ChunkField.messageCount);
  const start = end > reader.next ? reader.next : first;
  for (let offset = first; offset < end; offset++) {
    const { body } = rhea.message.decode(fields.binary());
    if (offset >= start) reader.take(offset, body.content);
  }
  client.socket.write(frameOf(Key.credit, (writer) => writer.uint8(0).uint16(1)));
}

export function read(traffic: Traffic, reader: Reader, stream: string) {
  traffic.keepConnected(`a reader of ${stream}`, async (visit) => {
    const client = await connect(visit);
    check("a subscribe", await client.subscribe(0, stream, {}, CREDIT, { offset: reader.next }));
    await forever(() => readChunk(client, reader));
  });
}

/** A single active consumer. It knows its place only from the offset that its group has stored. */
export function readInGroup(traffic: Traffic, ledger: StreamLedger, stream: string) {
  traffic.keepConnected(`a member of the group of ${stream}`, async (visit) => {
    const client = await connect(visit);
    const ofGroup = (writer: ByteWriter) => writeText(writeText(writer, NAME), stream);
    const query = async () => {
      const { code, fields } = await client.request("queryOffset", ofGroup);
      if (code === Code.noOffset) return -1;
      check("a query of the offset", code);
      return fields.uint64();
    };
    const store = (offset: number) =>
      ledger.storeOffset(offset, () => {
        client.socket.write(frameOf(Key.storeOffset, (writer) => ofGroup(writer).uint64(offset)));
        return query();
      });
    let reader: Reader;
    check("a subscribe", await client.subscribe(0, stream, { "single-active-consumer": "true", name: NAME }, CREDIT));
    await forever(async () => {
      if ((await client.firstOf(Key.deliver, Key.consumerUpdate)) === Key.deliver) {
        await readChunk(client, reader);
        return store(reader.next - 1);
      }
      const { isActive, answer } = await client.update();
      if (isActive) reader = ledger.readerFrom((await ledger.queryOffset(query)) + 1);
      answer({ offset: reader.next });
    });
  });
}
