import { join, resolve } from "node:path";
import { BlockPool } from "../../bytes/block-pool.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { type Definition, loadTable, type QueueDefinition } from "../../catalog/definitions.ts";
import { writeMessage } from "../../management/backup/restore.ts";
import { type Json, tableToJson } from "../../protocols/amqp091/field-value.ts";
import { Rank } from "../../queue/backlog.ts";
import { Message } from "../../queue/message.ts";
import { countMatching, type MessageFilter, OrderedWalk, type Walk } from "../../queue/walk.ts";
import { systemClock } from "../../runtime/clock.ts";
import { Turn } from "../../runtime/turn.ts";
import type { Damage } from "../../storage/damage.ts";
import { discardingWrites } from "../../storage/disk.ts";
import { DEFAULT_STORAGE_SIZES } from "../../storage/message-store.ts";
import { NodeDisk } from "../../storage/node-disk.ts";
import { PageCache } from "../../storage/page-cache.ts";
import type { QueueLog } from "../../storage/queue-log.ts";
import { recover } from "../../storage/recovery.ts";
import { Segments } from "../../storage/segments.ts";
import { SharedBodies } from "../../storage/shared-bodies.ts";
import { WriteTimer } from "../../storage/write-timer.ts";
import { countStreamMessages } from "../../stream/stored.ts";
import { StreamWalk } from "../../stream/walk.ts";
import type { QueueAddress } from "../../vhost/cluster.ts";
import { builtInExchanges } from "../../vhost/exchange.ts";
import { readDefinitions } from "../check.ts";
import { contentsOf, explainFolderError, holdStoppedFolder, MESSAGES_NAME } from "../data-folder.ts";
import { StartupError } from "../startup-error.ts";

const BATCH_BYTES = 2 ** 20;
const LETTERS: MessageFilter = { ranks: [Rank.outgoing, Rank.stranded] };
/** All of a queue's messages, in the order in which they are restored. */
const MESSAGES: readonly MessageFilter[] = [
  { ranks: [0, Rank.lastPriority] },
  { ranks: [Rank.delayed, Rank.delayed] },
  { ranks: [Rank.unchecked, Rank.unchecked] },
  LETTERS,
];

interface Batch {
  readonly bytes: Buffer;
  readonly isLast: boolean;
}

/** One queue of a backup. Its declaration and bindings are as the HTTP API takes them. */
export interface StoredQueue {
  readonly declaration: { durable: true; auto_delete: boolean; arguments: Record<string, Json> };
  readonly bindings: readonly { exchange: string; routing_key: string; arguments: Record<string, Json> }[];
  readonly messageCount: number;
  /** How many of those are dead letters that had not left it yet. */
  readonly letterCount: number;
  /** Its messages, in the form that `restoreMessages` reads. Throws if one is damaged. */
  batches(): AsyncGenerator<Batch>;
}

/** Opens a backup, or the folder of a node that was stopped cleanly, and changes nothing in it. */
export async function withStoredQueue<Result>(
  folder: string,
  address: QueueAddress,
  use: (queue: StoredQueue) => Promise<Result>,
): Promise<Result> {
  const path = resolve(folder);
  const lock = await holdStoppedFolder(path);
  let failure: unknown;
  const damaged = ({ file, problem }: Pick<Damage, "file" | "problem">): StartupError =>
    new StartupError(`${path} is damaged (${file}: ${problem}): see what \`leveret check\` says of it`);
  const disk = discardingWrites(new NodeDisk(join(contentsOf(path), MESSAGES_NAME)));
  const segments = new Segments(disk, DEFAULT_STORAGE_SIZES.segmentBytes);
  const pool = new BlockPool();
  const cache = new PageCache(disk, segments, pool, systemClock, DEFAULT_STORAGE_SIZES.cacheBytes, {
    damaged: (damage) => (failure ??= damaged(damage)),
    failed: (error) => (failure ??= error),
    changed() {},
  });
  try {
    const { definitions, problem } = await readDefinitions(contentsOf(path));
    if (problem !== undefined) throw damaged({ file: "the catalog", problem });
    const queue = findQueue(definitions, address);
    if (!queue) throw new StartupError(`${path} has no queue '${address.queue}' in vhost '${address.vhost}'`);
    const resources = {
      turn: new Turn(systemClock),
      pool,
      cache,
      bodies: new SharedBodies(cache),
      writeTimer: new WriteTimer(systemClock),
    };
    const { logs, wasClean, damage } = await recover(disk, segments, resources);
    if (damage[0]) throw damaged(damage[0]);
    if (!wasClean) throw new StartupError(`the node of ${path} did not stop cleanly: start and stop it first`);
    const log = logs.get(queue.id);
    return await use({
      ...describe(queue, definitions),
      messageCount: log ? countMessages(log) : 0,
      letterCount: log ? countMatching(log, LETTERS) : 0,
      batches: () => readBatches(log ? walksOf(log, queue) : [], () => failure),
    });
  } catch (error) {
    throw explainFolderError(path, error);
  } finally {
    await cache.close();
    await lock?.close();
  }
}

function findQueue(definitions: readonly Definition[], address: QueueAddress): QueueDefinition | undefined {
  const vhostId = definitions.filter((each) => each.kind === "vhost").find(({ name }) => name === address.vhost)?.id;
  const queues = definitions.filter((each) => each.kind === "queue");
  return queues.find((each) => each.vhostId === vhostId && each.name === address.queue && !each.exchangeId);
}

function describe(queue: QueueDefinition, definitions: readonly Definition[]) {
  const exchanges = [
    ...builtInExchanges(queue.vhostId, true),
    ...definitions.filter((each) => each.kind === "exchange"),
  ];
  const names = new Map(exchanges.map(({ id, name }) => [id, name]));
  const bindings = definitions.filter((each) => each.kind === "binding");
  const queueArguments = { ...tableToJson(loadTable(queue.arguments)), "x-queue-type": queue.type };
  return {
    declaration: { durable: true, auto_delete: queue.autoDelete, arguments: queueArguments } as const,
    bindings: bindings
      .filter(({ sourceId, destinationId }) => destinationId === queue.id && names.has(sourceId))
      .map((binding) => ({
        exchange: names.get(binding.sourceId)!,
        routing_key: binding.routingKey,
        arguments: tableToJson(loadTable(binding.arguments)),
      })),
  };
}

function countMessages(log: QueueLog): number {
  return countStreamMessages(log) ?? MESSAGES.reduce((sum, filter) => sum + countMatching(log, filter), 0);
}

function walksOf(log: QueueLog, { type, name }: QueueDefinition): Walk[] {
  if (type === "stream") return [new StreamWalk(log, name, 0, log.nextSequence)];
  return MESSAGES.map((filter) => new OrderedWalk(log, filter, Infinity));
}

async function* readBatches(walks: readonly Walk[], readFailure: () => unknown): AsyncGenerator<Batch> {
  const message = new Message();
  let batch = new ByteWriter();
  for (const walk of walks) {
    for (let place; (place = walk.seek()) !== "end";) {
      if (place === "again") continue;
      const loading = place instanceof Promise ? place : place.lane.fetch(place.chunk, place.slot, true);
      if (place instanceof Promise || loading) {
        await loading;
        if (readFailure() !== undefined) throw readFailure();
        continue;
      }
      writeMessage(batch, place.message ?? message.readFrom(place.lane, place.chunk, place.slot));
      walk.advance();
      if (batch.length < BATCH_BYTES) continue;
      yield { bytes: batch.written(), isLast: false };
      batch = new ByteWriter();
    }
  }
  yield { bytes: batch.written(), isLast: true };
}
