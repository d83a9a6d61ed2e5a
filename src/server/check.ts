import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { BlockPool } from "../bytes/block-pool.ts";
import type { Definition } from "../catalog/definitions.ts";
import { readCopy } from "../cluster/etcd/catalog-copy.ts";
import { systemClock } from "../runtime/clock.ts";
import { Turn } from "../runtime/turn.ts";
import type { Damage } from "../storage/damage.ts";
import type { Disk } from "../storage/disk.ts";
import { STAGING_SUFFIX } from "../storage/merge.ts";
import { DEFAULT_STORAGE_SIZES, MessageStore } from "../storage/message-store.ts";
import { NodeDisk } from "../storage/node-disk.ts";
import { countStreamMessages } from "../stream/stored.ts";
import type { QueueAddress } from "../vhost/cluster.ts";
import { addressOf } from "../vhost/log-labels.ts";
import { type CatalogSurvey, surveyCatalog } from "./catalog-file.ts";
import { CATALOG_FILE, contentsOf, explainFolderError, holdStoppedFolder, MESSAGES_NAME } from "./data-folder.ts";
import { StartupError } from "./startup-error.ts";

export interface CheckReport {
  readonly folder: string;
  readonly wasClean: boolean;
  readonly catalog: { file: string; definitions: number; problem?: string; lostDefinitions?: number };
  /** The queues that hold messages, the damaged ones counted too. `address` is unset if it was itself damaged. */
  readonly queues: { address: QueueAddress | undefined; messages: number; isDefined: boolean }[];
  readonly damage: (Omit<Damage, "labels" | "keptAs"> & { queues: QueueAddress[] })[];
}

/** Reads all that a stopped node has stored, as a start would, and changes nothing. */
export async function checkDataFolder(given: string): Promise<CheckReport> {
  const path = resolve(given);
  const lock = await holdStoppedFolder(path);
  try {
    const { definitions, ...catalog } = await readDefinitions(contentsOf(path));
    const { logs, wasClean, damage } = await verifyMessages(new NodeDisk(join(contentsOf(path), MESSAGES_NAME)));
    const defined = new Set(definitions.flatMap((each) => ("id" in each ? each.id : [])));
    const deleted = new Set(definitions.flatMap((each) => (each.kind === "tombstone" ? each.deletedId : [])));
    return {
      folder: path,
      wasClean,
      catalog: { file: CATALOG_FILE, definitions: definitions.length, ...catalog },
      queues: [...logs.values()]
        .filter((log) => log.liveCount > 0 && !deleted.has(log.id) && !log.id.endsWith(STAGING_SUFFIX))
        .map((log) => ({
          address: addressOf(log.label),
          messages: countStreamMessages(log) ?? log.liveCount,
          isDefined: defined.has(log.id),
        })),
      damage: damage.map(({ file, offset, length, problem, lostMessages, labels }) => ({
        file: join(MESSAGES_NAME, file),
        offset,
        length,
        problem,
        lostMessages,
        queues: labels.flatMap((label) => addressOf(label) ?? []),
      })),
    };
  } catch (error) {
    throw explainFolderError(path, error);
  } finally {
    await lock?.close();
  }
}

/** Reads what it can of a stopped node's catalog, and changes nothing. */
export async function readDefinitions(folder: string) {
  const { entries: rows, ...survey } = await surveyCopy(new NodeDisk(folder));
  const { entries } = await readCopy({ readAll: async () => rows });
  return { ...survey, definitions: Array.from(entries.values(), (value) => JSON.parse(value) as Definition) };
}

/** Surveys a temporary copy, because LMDB writes a lock file beside whatever it opens. */
async function surveyCopy(folder: Disk): Promise<CatalogSurvey> {
  const original = join(folder.location, CATALOG_FILE);
  const bytes = existsSync(original) ? await readFile(original) : undefined;
  const scratch = await mkdtemp(join(tmpdir(), "leveret-check-")).catch(blameTemporaryFolder);
  const copy = join(scratch, CATALOG_FILE);
  try {
    if (bytes) await writeFile(copy, bytes, { mode: 0o600 }).catch(blameTemporaryFolder);
    return await surveyCatalog(folder, copy);
  } finally {
    await rm(scratch, { recursive: true });
  }
}

function blameTemporaryFolder(error: NodeJS.ErrnoException): never {
  const advice = "the check copies the definitions there, so set TMPDIR to a folder with room that can be written";
  throw new StartupError(`cannot write to the temporary folder ${tmpdir()} (${error.code}): ${advice}`);
}

async function verifyMessages(disk: Disk) {
  const damage: Damage[] = [];
  const { logs, wasClean } = await MessageStore.verify({
    disk,
    turn: new Turn(systemClock),
    pool: new BlockPool(),
    sizes: DEFAULT_STORAGE_SIZES,
    events: { damaged: (found) => damage.push(found) },
  });
  return { logs, wasClean, damage };
}
