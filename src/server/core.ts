import { Broker } from "../broker/broker.ts";
import { Fence } from "../broker/fence.ts";
import { Flow } from "../broker/flow.ts";
import { addressOf } from "../broker/log-labels.ts";
import { SingleNode } from "../broker/single-node.ts";
import { BlockPool } from "../bytes/block-pool.ts";
import { Catalog } from "../catalog/catalog.ts";
import { newId } from "../catalog/definitions.ts";
import { LocalStore, type Persistence } from "../catalog/local-store.ts";
import { hashPassword } from "../catalog/passwords.ts";
import type { CatalogStore } from "../catalog/store.ts";
import type { Calls } from "../cluster/calls.ts";
import type { Membership } from "../cluster/membership.ts";
import type { MultiNode } from "../cluster/multi-node.ts";
import { DEFAULT_REPLICATION_SIZES } from "../cluster/parts.ts";
import type { Network } from "../cluster/network.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Logger } from "../runtime/logger.ts";
import { Turn } from "../runtime/turn.ts";
import type { Disk } from "../storage/disk.ts";
import { DEFAULT_STORAGE_SIZES, MessageStore } from "../storage/message-store.ts";
import type { Settings } from "./settings.ts";
import { StartupError } from "./startup-error.ts";

/** The world outside a node's core. Tests pass in a simulated one. */
export interface Surroundings {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly disk: Disk;
  readonly openPersistence: () => Persistence | Promise<Persistence>;
  /** Given if the links of `cluster` already use them. */
  readonly turn?: Turn;
  readonly pool?: BlockPool;
  /** No link is made, and no lease taken, before `store` is opened. */
  readonly cluster?: { store: CatalogStore; network: Network; calls: Calls; membership: Membership };
}

/** A node without its listeners. */
export interface Core {
  readonly broker: Broker;
  readonly store: MessageStore;
  readonly pool: BlockPool;
  /** Set in a cluster. */
  readonly multiNode: MultiNode | undefined;
  /** All clients must have been closed. */
  close(): Promise<void>;
}

export async function openCore(settings: Settings, surroundings: Surroundings): Promise<Core> {
  const { clock, logger, disk, openPersistence, turn = new Turn(clock), pool = new BlockPool() } = surroundings;
  const clustered = surroundings.cluster && (await import("../cluster/multi-node.ts"));
  const fence = new Fence(turn, logger);
  const flow = new Flow(logger, fence);
  let multiNode: MultiNode | undefined;
  const { store, recovered } = await MessageStore.open({
    disk,
    turn,
    pool,
    sizes: { ...DEFAULT_STORAGE_SIZES, ...settings.storage },
    events: {
      damaged: (report) => {
        const { labels, ...damage } = report;
        multiNode?.damaged(report);
        logger.error({ folder: disk.location, ...damage, queues: labels.map(addressOf) }, "stored data is damaged");
      },
      failed: (error) => logger.error({ folder: disk.location, error }, "storage failed, and will try again"),
      halted: (isHalted) => flow.setAlarm("journal", isHalted),
    },
  });
  flow.watch(store);
  if (!recovered.wasClean) logger.info({ hadTornTail: recovered.hadTornTail }, "recovered after an unclean stop");

  let broker: Broker | undefined;
  const close = async (): Promise<void> => {
    multiNode?.close();
    await broker?.close();
    await store.close();
  };
  try {
    const catalog = new Catalog(surroundings.cluster?.store ?? new LocalStore(await openPersistence()));
    if (surroundings.cluster) {
      const { MultiNode } = clustered!;
      const sizes = { ...DEFAULT_REPLICATION_SIZES, ...settings.replication };
      const parts = { ...surroundings.cluster, turn, pool, logger, store, catalog, flow, fence, sizes };
      multiNode = new MultiNode({ ...parts, defaultLocator: settings.queueLeaderLocator }, recovered.damage);
    }
    const cluster = multiNode ?? new SingleNode(settings.nodeName, store, turn);
    broker = new Broker({ settings, turn, logger, catalog, cluster, bodies: store.bodies, flow, fence });
    await broker.open();
    // As in RabbitMQ, users from definitions take the default user's place. Other definitions may need its vhost.
    if (!definesUsers(settings.definitions) && (await createDefaults(catalog, settings))) {
      logger.info({ user: settings.defaultUser }, "created the default user");
    }
    if (settings.definitions !== undefined) await loadDefinitions(broker, settings.definitions);
    await createDefaults(catalog, settings);
    return { broker, store, pool, multiNode, close };
  } catch (error) {
    await close();
    throw error;
  }
}

/** Once only, so that a deleted default user stays deleted. Says whether it created one. */
function createDefaults(catalog: Catalog, settings: Settings): Promise<boolean> {
  return catalog.change((change) => {
    if (change.get("milestone", "defaults")) return false;
    change.put({ kind: "milestone", name: "defaults" });
    if (catalog.all("user").length > 0) return false;
    const vhostId = change.get("vhost", settings.defaultVhost)?.id ?? newId();
    const userId = newId();
    change.put({
      kind: "vhost",
      id: vhostId,
      name: settings.defaultVhost,
      description: "Default virtual host",
      tags: [],
    });
    const credentials = hashPassword(settings.defaultPassword);
    change.put({ kind: "user", id: userId, name: settings.defaultUser, ...credentials, tags: ["administrator"] });
    change.put({ kind: "permission", vhostId, userId, configure: ".*", write: ".*", read: ".*" });
    return true;
  });
}

async function loadDefinitions(broker: Broker, definitions: unknown): Promise<void> {
  const { DefinitionsError, importDefinitions } = await import("../broker/definitions/import.ts");
  const { changes, notices } = await importDefinitions(broker, definitions).catch((error: unknown) => {
    if (!(error instanceof DefinitionsError)) throw error;
    throw new StartupError(`the definitions cannot be loaded: ${error.detail.replaceAll("\n", "; ")}`, {
      cause: error,
    });
  });
  const { logger } = broker.context;
  for (const notice of notices) logger.warn({ notice }, "part of the definitions has no effect");
  logger.info({ changes: changes.length }, "definitions loaded");
}

function definesUsers(definitions: unknown): boolean {
  const { users } = (definitions ?? {}) as { users?: unknown };
  return Array.isArray(users) && users.length > 0;
}
