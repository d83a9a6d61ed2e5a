import { type Disk, readFile, replaceFile } from "../../storage/disk.ts";
import { StartupError } from "../startup-error.ts";

const RECORD_NAME = "cluster";

/** Whose data folder this is. How far it has followed etcd is kept with its definitions. */
export interface ClusterRecord {
  readonly nodeName: string;
  readonly clusterId: string;
  /** The node has set out to found this cluster, and does not know yet whether it did. */
  readonly isFounding?: boolean;
}

export async function readClusterRecord(folder: Disk): Promise<ClusterRecord | undefined> {
  if (!(await folder.list()).includes(RECORD_NAME)) return undefined;
  const text = (await readFile(folder, RECORD_NAME)).toString();
  try {
    return JSON.parse(text) as ClusterRecord;
  } catch {
    throw new StartupError(`the file '${RECORD_NAME}' in ${folder.location} is damaged: restore it from a backup`);
  }
}

export async function writeClusterRecord(folder: Disk, record: ClusterRecord): Promise<void> {
  await replaceFile(folder, RECORD_NAME, [Buffer.from(`${JSON.stringify(record)}\n`)]);
  await folder.syncFolder();
}

export async function removeClusterRecord(folder: Disk): Promise<void> {
  await folder.remove(RECORD_NAME);
  await folder.syncFolder();
}

/** Throws for a cluster member's folder. Its definitions are only a copy of etcd's, and must not be changed here. */
export async function refuseClusterFolder(folder: Disk, cure: string): Promise<void> {
  const record = await readClusterRecord(folder);
  if (!record) return;
  throw new StartupError(
    `the data folder ${folder.location} belongs to node '${record.nodeName}' of a cluster: ${cure}`,
  );
}
