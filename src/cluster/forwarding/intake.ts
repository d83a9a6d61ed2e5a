import { Block } from "../../bytes/block.ts";
import { Message } from "../../queue/message.ts";
import { Commit } from "../../storage/commit.ts";
import { MetadataKey } from "../../storage/metadata.ts";
import type { QueueLog } from "../../storage/queue-log.ts";
import type { Engine } from "../../vhost/queue-handle.ts";
import { type BatchName, type BatchOutcome, readMessage } from "./protocol.ts";
import type { RecentRepeats } from "./recent-repeats.ts";

/** Consecutive batches that were refused. `taken` messages of the first were stored. */
type Refusals = readonly [first: number, last: number, taken: number];

/** What a log remembers of one node's publishes: the last batch that it took, and those it refused. */
interface Sender {
  readonly run: string;
  readonly last: number;
  readonly refused: readonly Refusals[];
}

/** A batch's outcome stands once `commit` has succeeded. */
export interface Receipt {
  readonly commit: Commit;
  /** Set if a message was refused: how many were stored. */
  readonly taken?: number | undefined;
}

/** What takes the batches of a queue that is led here. */
export interface Intake {
  readonly queue: Engine;
  readonly log: QueueLog;
  readonly repeats: RecentRepeats;
}

/** Publishes a forwarded batch, unless the log has it already: then the batch gets its first outcome again. */
export function takeBatch({ queue, log, repeats }: Intake, from: string, name: BatchName, payload: Buffer): Receipt {
  const sender = readSender(log, from, name);
  if (name.number <= sender.last) return { commit: log.barrier(), taken: takenOf(sender, name.number) };

  // A long entry is sealed here, because a batch's messages must be in the same entry as the metadata that records it.
  log.sealIfLong();
  const block = new Block(payload);
  const message = new Message();
  const isOrdered = name.after !== undefined;
  const mayBeOvertaken = repeats.mayHaveOvertaken(from);
  let commit = Commit.DONE;
  let count = 0;
  let isRefused = isOrdered && takenOf(sender, name.after) !== undefined;
  for (let offset = 0; offset < block.length && !(isRefused && isOrdered);) {
    offset = readMessage(block, offset, message);
    message.mayRepeat ||= name.mayRepeat === true;
    if (message.mayRepeat) repeats.add(from);
    else if (mayBeOvertaken) message.mayRepeat = message.isDeadLetter;
    const outcome = queue.publish(message);
    if (outcome.isPending || !outcome.storedNothing) {
      commit = Commit.both(commit, outcome);
      count++;
    } else {
      isRefused = true;
    }
  }

  const taken = isRefused ? count : undefined;
  const next = afterBatch(sender, name, taken);
  // An unreplicated queue may gain a mirror, and the batch may then be resent. So it is recorded here too, and on disk
  // only if its messages are.
  if (!log.isReplicated && commit === Commit.DONE) keyOf(from).writeInMemory(log, next);
  else keyOf(from).write(log, next);
  return { commit: log.isReplicated ? log.rule!.commit : commit, taken };
}

/** Records a batch whose messages are published one by one, all in the entry that is open now. */
export function recordBatch(log: QueueLog, from: string, name: BatchName): void {
  keyOf(from).write(log, afterBatch(readSender(log, from, name), name, undefined));
}

/** Reports the batch's outcome. If that is in doubt, it reports again when the doubt is resolved. */
export function whenConcluded({ commit, taken }: Receipt, report: (outcome: BatchOutcome) => void): void {
  commit.whenEachFinishes((result) =>
    report(result === "stored" && taken !== undefined ? { result: "refused", taken } : { result }),
  );
}

function keyOf(node: string): MetadataKey<Sender> {
  return new MetadataKey(`sender ${node}`);
}

function readSender(log: QueueLog, from: string, { run }: BatchName): Sender {
  const known = keyOf(from).read(log);
  return known?.run === run ? known : { run, last: 0, refused: [] };
}

/** How many messages of a refused batch were stored. Undefined if the batch was not refused. */
function takenOf({ refused }: Sender, number: number): number | undefined {
  const range = refused.find(([first, last]) => first <= number && number <= last);
  return range && (number === range[0] ? range[2] : 0);
}

function afterBatch(sender: Sender, { run, number, lowest }: BatchName, taken: number | undefined): Sender {
  const refused = sender.refused.filter(([, last]) => last >= lowest);
  const latest = refused.at(-1);
  if (taken === 0 && latest?.[1] === number - 1) refused.splice(-1, 1, [latest[0], number, latest[2]]);
  else if (taken !== undefined) refused.push([number, number, taken]);
  return { run, last: number, refused };
}
