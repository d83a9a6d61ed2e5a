import { constants } from "node:fs";
import { access, link, stat } from "node:fs/promises";
import { join } from "node:path";
import { crc32 } from "@node-rs/crc32";
import { LmdbPersistence } from "../catalog/lmdb-persistence.ts";
import type { Persistence } from "../catalog/local-store.ts";
import type { Logger } from "../runtime/logger.ts";
import { type Disk, readFile, replaceFile, withFile } from "../storage/disk.ts";
import { CATALOG_FILE, FORMAT_NAME, recordFormat } from "./data-folder.ts";
import { StartupError } from "./startup-error.ts";
import { logChangesSinceFormat1 } from "./upgrade-notices.ts";

/** The catalog's checksum at a clean stop. While it matches, the file can be opened without probing it for damage. */
const CHECKSUM_NAME = "catalog.checksum";
const LOCK_NAME = `${CATALOG_FILE}-lock`;
const DRAFT_NAME = "draft-catalog.mdb";
const LEAST_FREE_BYTES = 256 * 1024;

export interface CatalogSurvey {
  /** The definitions that can be read. */
  readonly entries: Map<string, string>;
  /** Unset if the file is sound. */
  readonly problem?: string;
  readonly lostDefinitions?: number;
}

/** Finds out what is left of the catalog in `folder`. LMDB opens `file`, which is that catalog or a copy of it. */
export async function surveyCatalog(folder: Disk, file: string): Promise<CatalogSurvey> {
  if (!(await folder.list()).includes(CATALOG_FILE)) return { entries: new Map(), problem: "file is missing" };
  // LMDB would take an empty file for a new one, and write to it.
  const isEmpty = (await readFile(folder, CATALOG_FILE, 0, 1)).length === 0;
  if (isEmpty) return { entries: new Map(), problem: "file is empty" };
  // The probe would report a file that this user may not open as damaged, so permissions are checked first.
  await access(file, constants.R_OK | constants.W_OK);
  const { probeLmdb } = await import("../catalog/lmdb-probe.ts");
  const { entries, isReadable, lostCount } = await probeLmdb(file);
  if (!isReadable) return { entries, problem: "file is unreadable", lostDefinitions: lostCount };
  if (lostCount !== 0) return { entries, problem: "rows are missing or damaged", lostDefinitions: lostCount };
  return (await verifyChecksum(folder)) === "broken" ? { entries, problem: "checksum does not match" } : { entries };
}

/** Opens the catalog of a locked data folder. A damaged one is kept aside, and replaced by what can be read of it. */
export async function openCatalogFile(folder: Disk, logger: Logger): Promise<Persistence> {
  const file = join(folder.location, CATALOG_FILE);
  const names = await folder.list();
  const isNew = !names.includes(FORMAT_NAME) && !names.includes(CATALOG_FILE);
  if (!names.includes(LOCK_NAME) || (await stat(join(folder.location, LOCK_NAME))).blocks === 0)
    await requireRoom(folder);
  if (isNew) await createCatalog(folder, new Map());
  else if ((await verifyChecksum(folder)) !== "intact") await rebuild(folder, file, logger);
  const formerFormat = await recordFormat(folder);
  await folder.remove(CHECKSUM_NAME);
  await folder.syncFolder();

  const persistence = new LmdbPersistence(file);
  if (formerFormat === 1) logChangesSinceFormat1((await persistence.readAll()).values(), logger);
  return {
    readAll: () => persistence.readAll(),
    write: (operations) => persistence.write(operations),
    async close() {
      await persistence.close();
      await writeChecksum(folder).catch((error: unknown) =>
        logger.warn({ file, error }, "could not record a checksum"),
      );
    },
  };
}

/**
 * Writes the catalog afresh, even if all its rows can be read: damage to LMDB's list of free pages would show only in a
 * later write.
 */
async function rebuild(folder: Disk, file: string, logger: Logger): Promise<void> {
  const { entries, problem, lostDefinitions } = await surveyCatalog(folder, file);
  if (problem === undefined) {
    // On a full disk the old file has to do, so that consumers can make room.
    return createCatalog(folder, entries).catch(async (error: unknown) => {
      logger.warn({ file, error }, "could not write the catalog afresh");
      await folder.remove(DRAFT_NAME);
    });
  }
  // The probe may have died of a disk that has filled since it was looked at, and not of the file.
  await requireRoom(folder);
  const keptAs = (await folder.list()).includes(CATALOG_FILE) ? `damaged-${CATALOG_FILE}-${Date.now()}` : undefined;
  if (keptAs) await link(file, join(folder.location, keptAs));
  logger.error(
    { file, problem, keptAs, keptDefinitions: entries.size, lostDefinitions },
    "the catalog is damaged: import your definitions again. If it has lost all users, the default one may return",
  );
  await folder.remove(CHECKSUM_NAME);
  await folder.syncFolder();
  await createCatalog(folder, entries);
}

/** Writes a draft and then renames it, so an incomplete catalog file always means damage and never a crash here. */
export async function createCatalog(folder: Disk, entries: ReadonlyMap<string, string>): Promise<void> {
  await requireRoom(folder);
  await folder.remove(DRAFT_NAME);
  const draft = new LmdbPersistence(join(folder.location, DRAFT_NAME));
  await draft.write(Array.from(entries, ([key, value]) => ({ key, value }))).finally(() => draft.close());
  // With its blocks on disk, the lock file needs no room after a power cut.
  await withFile(folder, `${DRAFT_NAME}-lock`, "write", (lock) => lock.sync());
  await folder.rename(DRAFT_NAME, CATALOG_FILE);
  await folder.rename(`${DRAFT_NAME}-lock`, LOCK_NAME);
  await folder.syncFolder();
}

/** LMDB maps a new lock file before the disk has given it blocks. On a full disk the process would die of SIGBUS. */
async function requireRoom(folder: Disk): Promise<void> {
  if ((await folder.freeBytes()) >= LEAST_FREE_BYTES) return;
  throw new StartupError(`the disk of the data folder ${folder.location} is full: free a megabyte, and start again`);
}

async function checksumOf(folder: Disk): Promise<string> {
  return `${crc32(await readFile(folder, CATALOG_FILE))}\n`;
}

export async function writeChecksum(folder: Disk): Promise<void> {
  await replaceFile(folder, CHECKSUM_NAME, [Buffer.from(await checksumOf(folder))]);
}

async function verifyChecksum(folder: Disk): Promise<"intact" | "broken" | "absent"> {
  const names = await folder.list();
  if (!names.includes(CHECKSUM_NAME) || !names.includes(CATALOG_FILE)) return "absent";
  return (await readFile(folder, CHECKSUM_NAME)).toString() === (await checksumOf(folder)) ? "intact" : "broken";
}
