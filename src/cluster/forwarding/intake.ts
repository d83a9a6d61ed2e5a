import { Block } from "../../bytes/block.ts";
import { Message } from "../../queue/message.ts";
import type { Queue } from "../../queue/queue.ts";
import { Commit } from "../../storage/commit.ts";
import type { QueueLog } from "../../storage/queue-log.ts";
import { type BatchName, readMessage } from "./protocol.ts";

/** What a log remembers of one node's publishes: the last batch that it took, and the ranges of those it refused. */
interface Sender {
  readonly run: string;
  readonly last: number;
  readonly refused: readonly (readonly [first: number, last: number])[];
}

/** A batch's outcome stands once `commit` has succeeded. */
export interface Receipt {
  readonly commit: Commit;
  readonly isRefused: boolean;
}

/** Publishes a forwarded batch, unless the log has it already: then the batch gets its first outcome again. */
export function takeBatch(queue: Queue, log: QueueLog, from: string, name: BatchName, payload: Buffer): Receipt {
  const key = `sender ${from}`;
  const { run, number, lowest } = name;
  const known = JSON.parse(log.notes.get(key) ?? "null") as Sender | null;
  const sender = known?.run === run ? known : { run, last: 0, refused: [] };
  if (number <= sender.last) {
    return {
      commit: log.barrier(),
      isRefused: sender.refused.some(([first, last]) => first <= number && number <= last),
    };
  }

  // Not within the batch, whose messages must share an entry with its note.
  log.sealIfLong();
  const block = new Block(payload);
  const message = new Message();
  let commit = Commit.DONE;
  let isRefused = false;
  for (let offset = 0; offset < block.length;) {
    offset = readMessage(block, offset, message);
    const outcome = queue.publish(message);
    if (outcome === Commit.FAILED) isRefused = true;
    else commit = Commit.both(commit, outcome);
  }

  const refused = sender.refused.filter(([, last]) => last >= lowest);
  if (isRefused) refused.push([refused.at(-1)?.[1] === number - 1 ? refused.pop()![0] : number, number]);
  const note = JSON.stringify({ run, last: number, refused } satisfies Sender);
  if (!log.isReplicated) {
    // The queue may gain a mirror, and then the batch may be resent. The note must last as long as its messages do.
    if (commit === Commit.DONE) log.notes.set(key, note);
    else log.setNote(key, note);
    return { commit, isRefused };
  }
  log.setNote(key, note);
  return { commit: log.rule!.commit, isRefused };
}
