import { readdir, rm, stat, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { BlockPool } from "../../bytes/block-pool.ts";
import { ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import { type Definition, keyOf } from "../../catalog/definitions.ts";
import type { LogKind, QueueContents } from "../../management/backup/frames.ts";
import { Rank } from "../../queue/backlog.ts";
import { systemClock } from "../../runtime/clock.ts";
import { Turn } from "../../runtime/turn.ts";
import { replaceFile } from "../../storage/disk.ts";
import { DEFAULT_STORAGE_SIZES, MessageStore } from "../../storage/message-store.ts";
import { NodeDisk } from "../../storage/node-disk.ts";
import type { QueueLog } from "../../storage/queue-log.ts";
import { countStreamMessages } from "../../stream/stored.ts";
import { labelOf } from "../../vhost/log-labels.ts";
import { createCatalog, writeChecksum } from "../catalog-file.ts";
import { type DataFolder, lockFolder, makeFolder, MESSAGES_NAME, recordFormat } from "../data-folder.ts";
import { StartupError } from "../startup-error.ts";
import { CONTENTS_NAME, type Manifest, MANIFEST_NAME } from "./manifest.ts";

/** How each kind of log takes its data. */
const APPLIERS: Record<LogKind, (log: QueueLog, data: Buffer) => void> = {
  "queue-log": (log, facts) =>
    log.apply(ByteReader.of(facts), () => {
      throw new MalformedError("a record names a shared body");
    }),
};

/**
 * Makes a single node's data folder out of a backup, with the node's own storage. The records pass through the page
 * cache into segments, and the checkpoint of a clean stop lists them, so none is written to the journal.
 */
export class FolderWriter {
  readonly path: string;
  readonly #folder: DataFolder;
  #store: MessageStore | undefined;
  #definitions = new Map<string, string>();
  #queues = new Map<string, { contents: QueueContents; log: QueueLog; damagedCount: number }>();
  /** The first write that failed. A node would try again, but a backup ends. */
  #failure: unknown;
  #onFailure = (): void => {};

  private constructor(folder: DataFolder) {
    this.path = folder.path;
    this.#folder = folder;
  }

  /** Takes a folder that is missing, empty, or holds a backup that was cut short, and marks it as cut short. */
  static async open(given: string): Promise<FolderWriter> {
    const path = resolve(given);
    await makeFolder(path);
    // The root of a new file system has `lost+found`.
    const names = (await readdir(path)).filter((name) => name !== "lost+found");
    if (names.length > 0 && !(names.includes(MANIFEST_NAME) && (await stat(join(path, MANIFEST_NAME))).size === 0))
      throw new StartupError(`${path} is not empty: a backup needs a folder of its own`);
    await writeFile(join(path, MANIFEST_NAME), "", { flag: "a", mode: 0o600 });
    await new NodeDisk(path).syncFolder();
    const folder = await lockFolder(path, join(path, CONTENTS_NAME)).catch((error: Error) => {
      throw error.cause ?? new StartupError(`another backup is being written to ${path}`);
    });
    return new FolderWriter(folder);
  }

  /** Discards all that was written so far. */
  async begin(): Promise<void> {
    await this.#clear();
    await makeFolder(this.#folder.messages.location);
    const failed = (error: unknown): void => {
      this.#failure ??= error;
      this.#onFailure();
    };
    ({ store: this.#store } = await MessageStore.open({
      disk: this.#folder.messages,
      turn: new Turn(systemClock),
      pool: new BlockPool(),
      sizes: DEFAULT_STORAGE_SIZES,
      events: { failed, damaged: ({ file, problem }) => failed(new Error(`${file}: ${problem}`)), halted() {} },
    }));
  }

  addDefinition(definition: Definition): void {
    this.#definitions.set(keyOf(definition), JSON.stringify(definition));
  }

  addQueue(contents: QueueContents): void {
    const log = this.#store!.openLog(contents.id, labelOf(contents.vhost, contents.queue), false);
    // This makes the store list the log in its checkpoints, which otherwise takes an entry.
    this.#store!.saveHardState(log, "");
    this.#queues.set(contents.id, { contents, log, damagedCount: 0 });
  }

  /** Resolves to the number of records that it held, once the disk can take more. */
  async addData(id: string, data: Buffer): Promise<number> {
    const { contents, log } = this.#queues.get(id)!;
    const countBefore = log.liveCount;
    APPLIERS[contents.logKind](log, data);
    if (this.#store!.isCongested && this.#failure === undefined) {
      await new Promise<void>((resume) => this.#store!.whenUncongested((this.#onFailure = resume)));
    }
    if (this.#failure !== undefined) throw this.#failure;
    return log.liveCount - countBefore;
  }

  /** Some of a queue's records will not come. */
  addDamage(id: string, count: number): QueueContents {
    const queue = this.#queues.get(id)!;
    queue.damagedCount += count;
    return queue.contents;
  }

  /** Syncs everything, and only then writes the manifest. */
  async finish(origin: Pick<Manifest, "source" | "takenAt" | "omissions">): Promise<Manifest> {
    const totals = { definitions: this.#definitions.size, queues: this.#queues.size, messages: 0, bytes: 0 };
    for (const { contents, log, damagedCount } of this.#queues.values()) {
      if (log.liveCount + damagedCount !== contents.records)
        throw new MalformedError(`queue '${contents.queue}' has ${log.liveCount} of its ${contents.records} records`);
      for (const lane of log.lanes.values()) {
        // The broker goes on after its backup, so any of these messages may have been delivered.
        lane.reset();
        if (lane.rank !== Rank.keys) totals.messages += countStreamMessages(log) ?? lane.liveCount;
        totals.bytes += lane.liveSize;
      }
    }
    await this.#closeStore();
    if (this.#failure !== undefined) throw this.#failure;
    const { root, messages } = this.#folder;
    await createCatalog(root, this.#definitions);
    await writeChecksum(root);
    await recordFormat(root);
    await root.syncFolder();

    const names = [...(await root.list()), ...(await messages.list()).map((name) => `${MESSAGES_NAME}/${name}`)];
    const files: Record<string, number> = {};
    for (const name of names) {
      if (name !== MESSAGES_NAME && !name.endsWith("-lock")) files[name] = (await stat(join(root.location, name))).size;
    }
    const manifest = { ...origin, ...totals, files };
    const top = new NodeDisk(this.path);
    await replaceFile(top, MANIFEST_NAME, [Buffer.from(`${JSON.stringify(manifest, undefined, 2)}\n`)]);
    await top.syncFolder();
    await this.#folder.unlock();
    return manifest;
  }

  /** Frees the space. The empty manifest stays, so that no node takes the folder for a new one and starts empty. */
  async abandon(): Promise<void> {
    await this.#clear().finally(() => this.#folder.unlock());
  }

  async #clear(): Promise<void> {
    for (const { log } of this.#queues.values()) log.clear();
    await this.#closeStore();
    this.#definitions = new Map();
    this.#queues = new Map();
    await rm(this.#folder.root.location, { recursive: true, force: true });
  }

  async #closeStore(): Promise<void> {
    const store = this.#store;
    this.#store = undefined;
    await store?.close();
  }
}
