import { setTimeout as sleep } from "node:timers/promises";
import { type Definition, isSession, type Kind, newId } from "../../catalog/definitions.ts";
import type { StoredCopy } from "../../cluster/etcd/catalog-copy.ts";
import type { EtcdClient } from "../../cluster/etcd/client.ts";
import { EtcdError } from "../../cluster/etcd/json-api.ts";
import { type Layout, positionOf } from "../../cluster/etcd/layout.ts";
import { seed } from "../../cluster/etcd/seeding.ts";
import type { Logger } from "../../runtime/logger.ts";
import type { Disk } from "../../storage/disk.ts";
import { StartupError } from "../startup-error.ts";
import { readClusterRecord, removeClusterRecord, writeClusterRecord } from "./record.ts";

/** How long a new node waits for etcd, since the two are often started together. */
const FIRST_CONTACT_MILLISECONDS = 10_000;
/** What a node makes for itself at its first start. */
const DEFAULT_KINDS = ["milestone", "vhost", "user", "permission"];

export interface JoiningNode {
  readonly etcd: EtcdClient;
  readonly layout: Layout;
  readonly nodeName: string;
  readonly folder: Disk;
  readonly storedCopy: StoredCopy;
  readonly logger: Logger;
}

/**
 * Returns the id of the data folder's cluster. A new folder joins the cluster in etcd, or founds one if there is none.
 */
export async function findCluster(applicant: JoiningNode): Promise<string> {
  const { etcd, layout, nodeName, folder, storedCopy, logger } = applicant;
  let record = await readClusterRecord(folder);
  if (record && record.nodeName !== nodeName) {
    const owner = `belongs to node '${record.nodeName}', not '${nodeName}'`;
    throw new StartupError(`the data folder ${folder.location} ${owner}: correct --node-name or --data-dir`);
  }
  if (record && !record.isFounding) return record.clusterId;
  if (storedCopy.position) return storedCopy.position.clusterId;

  for (;;) {
    const head = positionOf(await retryUntilReachable(() => etcd.get(layout.head), logger));
    if (head && head.clusterId === record?.clusterId) return head.clusterId;
    if (head) {
      await removeClusterRecord(folder);
      refuseOwnDefinitions(applicant);
      return head.clusterId;
    }
    // Recorded first, so that a node which is killed while founding knows the cluster for its own.
    record = { nodeName, clusterId: record?.clusterId ?? newId(), isFounding: true };
    await writeClusterRecord(folder, record);
    const entries = new Map(Array.from(storedCopy.entries, ([key, value]) => [key, placedOn(nodeName, value)]));
    if (await seed(etcd, layout, { clusterId: record.clusterId, entries })) {
      logger.info({ definitions: entries.size }, "founded a cluster");
    }
  }
}

function placedOn(node: string, value: string): string {
  const definition = JSON.parse(value) as Definition;
  if (definition.kind === "queue") return JSON.stringify({ ...definition, node });
  return definition.kind === "tombstone" ? JSON.stringify({ ...definition, holders: [node] }) : value;
}

/** A joining node's definitions give way to the cluster's, so it may have none that anybody would miss. */
function refuseOwnDefinitions({ storedCopy, folder }: JoiningNode): void {
  const definitions = Array.from(storedCopy.entries.values(), (value) => JSON.parse(value) as Definition);
  const kinds = definitions.filter((each) => !isSession(each)).map(({ kind }) => kind);
  const isDefault = (kind: Kind, index: number): boolean =>
    DEFAULT_KINDS.includes(kind) && kinds.indexOf(kind) === index;
  if (kinds.every((kind, index) => kind === "tombstone" || isDefault(kind, index))) return;
  const what = kinds.includes("queue") ? "queues" : "definitions";
  throw new StartupError(
    `the data folder ${folder.location} has ${what} of its own, and etcd already holds a cluster: join with an empty --data-dir, or found another cluster with a new --etcd-prefix`,
  );
}

async function retryUntilReachable<Result>(read: () => Promise<Result>, logger: Logger): Promise<Result> {
  const deadline = performance.now() + FIRST_CONTACT_MILLISECONDS;
  for (let tries = 0; ; tries++) {
    try {
      return await read();
    } catch (error) {
      if (!(error instanceof EtcdError) || error.outcome === "refused" || performance.now() > deadline) throw error;
      if (tries === 0) logger.warn({ reason: error.message }, "waiting for etcd");
      await sleep(200);
    }
  }
}
