import { keyOf, type Milestone, newId } from "../../catalog/definitions.ts";
import { readCopy } from "../../cluster/etcd/catalog-copy.ts";
import { HistoryMismatchError, Layout, positionOf } from "../../cluster/etcd/layout.ts";
import { seed } from "../../cluster/etcd/seeding.ts";
import { View } from "../../cluster/etcd/view.ts";
import { Waiting } from "../../cluster/etcd/waiting.ts";
import { RESTORED } from "../../cluster/unclaimed-logs.ts";
import type { Logger } from "../../runtime/logger.ts";
import { openCatalogFile } from "../catalog-file.ts";
import { holdStoppedFolder, lockDataFolder } from "../data-folder.ts";
import type { Settings } from "../settings.ts";
import { StartupError } from "../startup-error.ts";
import { createEtcdClient, explainEtcdError } from "./etcd-access.ts";

export interface RestoreOptions {
  /** Replaces even another cluster, or a history that continues this node's. */
  readonly force?: boolean;
  /** Only describes the copy, and leaves etcd alone. */
  readonly dryRun?: boolean;
}

export interface CopyReport {
  readonly definitions: number;
  /** Of two nodes' copies, the one with the later generation, or else the higher revision, is the newer. */
  readonly generation: string;
  readonly revision: number;
}

/** Seeds etcd from the copy in a stopped node's data folder. The cluster's other nodes then follow it again. */
export async function restoreCluster(settings: Settings, logger: Logger, { force, dryRun }: RestoreOptions) {
  const storedCopy = await readStoppedCopy(settings.dataDir, logger);
  const { entries, position } = storedCopy;
  if (!position) throw new StartupError(`the data folder ${settings.dataDir} has no copy of a cluster's definitions`);
  const { clusterId, generation, revision } = position;
  const report: CopyReport = { definitions: entries.size, generation, revision };
  if (dryRun) return report;

  const etcd = createEtcdClient(settings);
  const layout = new Layout(settings.etcdPrefix);
  try {
    const replaces = positionOf(await etcd.onAnyMember(() => etcd.get(layout.head)));
    if (!force) {
      const context = { etcd, layout, clusterId, nodeName: settings.nodeName, logger, waiting: new Waiting() };
      await requireLoss(new View(context, storedCopy));
    }
    const restored: Milestone = { kind: "milestone", name: RESTORED, digest: newId() };
    entries.set(keyOf(restored), JSON.stringify(restored));
    if (await seed(etcd, layout, { clusterId, entries, replaces, after: generation })) return report;
    throw new StartupError("definitions were changed in etcd during the restore: stop the nodes that use it first");
  } catch (error) {
    throw explainEtcdError(error);
  } finally {
    etcd.close();
  }
}

async function readStoppedCopy(dataDir: string, logger: Logger) {
  // Check first that it is a data folder, because `lockDataFolder` would create one whose name was mistyped.
  await (await holdStoppedFolder(dataDir))?.close();
  const folder = await lockDataFolder(dataDir);
  try {
    const persistence = await openCatalogFile(folder.root, logger);
    return await readCopy(persistence).finally(() => persistence.close());
  } finally {
    await folder.unlock();
  }
}

async function requireLoss(view: View): Promise<void> {
  try {
    await view.connect();
  } catch (error) {
    if (!(error instanceof HistoryMismatchError)) throw error;
    if (error.kind !== "different") return;
    throw new StartupError(
      "etcd holds the definitions of another cluster: check --etcd-prefix, or add --force to erase them",
    );
  }
  throw new StartupError(
    "etcd is as new as this node's copy, or newer: start the node, or add --force to go back to the copy",
  );
}
