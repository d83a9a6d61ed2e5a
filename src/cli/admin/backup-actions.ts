import type { RestoredJson } from "../../gateways/http/answers.ts";
import type { StoredQueue } from "../../server/backup/stored-queue.ts";
import { escapeControls } from "../../server/escaping.ts";
import { type Api, path } from "./api.ts";
import { CommandFailure, EXIT_CODES } from "./failure.ts";
import type { Action, Invocation, Output } from "./invocation.ts";
import { note } from "./printing.ts";

export const BACKUP_ACTIONS = {
  async backup({ api, flags }, folder) {
    const { receiveBackup } = await import("../../server/backup/receive.ts");
    const progress = new ProgressLine();
    let lastReason = "";
    const resource = `backup?skip_unavailable=${flags.skipUnavailable === true}`;
    const manifest = await receiveBackup(folder, download(api, resource), {
      progressed: (records, total) => progress.show(records, total),
      retrying(reason) {
        if (reason !== lastReason) progress.note(`${reason}; trying again`);
        lastReason = reason;
      },
    }).finally(() => progress.clear());
    const { definitions, messages, bytes, queues, takenAt, omissions } = manifest;
    for (const what of omissions) progress.note(`left out: ${what}`);
    const contents = `${count(messages, "message")} (${(bytes / 1e6).toFixed(1)} MB) in ${count(queues, "queue")}`;
    const text = `${escapeControls(folder)} holds ${count(definitions, "definition")}, and ${contents}, as of ${takenAt}.\n`;
    return { json: manifest, text };
  },

  async restore(invocation, folder, name) {
    const { withStoredQueue } = await import("../../server/backup/stored-queue.ts");
    const address = { vhost: invocation.vhost, queue: name };
    return withStoredQueue(folder, address, (stored) => restoreQueue(invocation, name, stored));
  },
} satisfies Record<string, Action>;

/** The request is made with the first read, so a folder that cannot be used is refused before the broker is asked. */
async function* download(api: Api, resource: string): AsyncGenerator<Buffer> {
  const response = await api.open("POST", resource);
  try {
    yield* response;
  } catch (error) {
    throw new CommandFailure(`the connection to the broker was lost (${(error as Error).message})`, "unreachable");
  }
}

async function restoreQueue({ api, flags, vhost }: Invocation, name: string, stored: StoredQueue): Promise<Output> {
  const [toVhost, toName] = [flags.toVhost ?? vhost, flags.to ?? name];
  const resource = path`queues/${toVhost}/${toName}`;
  const existing = await api.get<{ messages?: number }>(resource).catch(unlessMissing);
  if (existing?.messages && !flags.append) {
    const advice = "add --append to put the backup's behind them, or restore --to another queue";
    throw new CommandFailure(`queue '${toName}' has ${count(existing.messages, "message")}: ${advice}`);
  }
  if (!existing) await api.send("PUT", resource, stored.declaration);

  const progress = new ProgressLine();
  // Bound first, so that a failure half-way does not leave a queue which a second run would take as complete. A copy
  // under another name is not bound, since it would fill with the original's traffic.
  const isOriginal = !existing && toVhost === vhost && toName === name;
  for (const { exchange, ...binding } of isOriginal ? stored.bindings : []) {
    await api.send("POST", path`bindings/${vhost}/e/${exchange}/q/${name}`, binding).catch((error: unknown) => {
      unlessMissing(error);
      progress.note(`the queue was bound to exchange '${exchange}', which no longer exists`);
    });
  }

  let restored = 0;
  try {
    for await (const { bytes, isLast } of stored.batches()) {
      const answer = await api.send<RestoredJson>("POST", `${resource}/restore?more=${!isLast}`, bytes);
      restored += answer.restored;
      if (answer.problem !== undefined) throw new CommandFailure(answer.problem);
      progress.show(restored, stored.messageCount);
    }
  } catch (error) {
    progress.note(`the first ${restored} of ${count(stored.messageCount, "message")} are known to be restored`);
    throw error;
  }
  progress.clear();
  if (stored.letterCount > 0) progress.note(`dead letters that had not left yet, put last: ${stored.letterCount}`);
  const text = `Restored ${count(restored, "message")} to ${existing ? "" : "the new "}queue '${escapeControls(toName)}'.\n`;
  return { json: { vhost: toVhost, queue: toName, declared: !existing, restored }, text };
}

function unlessMissing(error: unknown): undefined {
  if (error instanceof CommandFailure && error.exitCode === EXIT_CODES.missing) return undefined;
  throw error;
}

function count(number: number, noun: string): string {
  return `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`;
}

/** Progress on standard error: one line that is redrawn on a terminal, and a line now and then in a log. */
class ProgressLine {
  readonly #isTerminal = process.stderr.isTTY;
  #nextAt = 0;

  show(done: number, total: number): void {
    if (performance.now() < this.#nextAt) return;
    this.#nextAt = performance.now() + (this.#isTerminal ? 100 : 2000);
    this.clear();
    const line = `${Math.floor((100 * done) / total)}% of ${count(total, "record")}`;
    process.stderr.write(this.#isTerminal ? line : `${line}\n`);
  }

  note(text: string): void {
    this.clear();
    note(text);
  }

  clear(): void {
    if (this.#isTerminal) process.stderr.write("\r\u001B[K");
  }
}
