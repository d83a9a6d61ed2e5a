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
  const { number } = name;
  const sender = readSender(log, from, name);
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

  const note = noteOf(sender, name, isRefused);
  // An unreplicated queue may gain a mirror, and then the batch may be resent. The note must last as long as its messages.
  if (!log.isReplicated && commit === Commit.DONE) log.applyNote(keyOf(from), note);
  else log.setNote(keyOf(from), note);
  return { commit: log.isReplicated ? log.rule!.commit : commit, isRefused };
}

/** Records a batch whose messages are published one by one, all in the entry that is open now. */
export function noteBatch(log: QueueLog, from: string, name: BatchName): void {
  log.setNote(keyOf(from), noteOf(readSender(log, from, name), name, false));
}

function keyOf(node: string): string {
  return `sender ${node}`;
}

function readSender(log: QueueLog, from: string, { run }: BatchName): Sender {
  const known = JSON.parse(log.notes.get(keyOf(from)) ?? "null") as Sender | null;
  return known?.run === run ? known : { run, last: 0, refused: [] };
}

function noteOf(sender: Sender, { run, number, lowest }: BatchName, isRefused: boolean): string {
  const refused = sender.refused.filter(([, last]) => last >= lowest);
  if (isRefused) refused.push([refused.at(-1)?.[1] === number - 1 ? refused.pop()![0] : number, number]);
  return JSON.stringify({ run, last: number, refused } satisfies Sender);
}
