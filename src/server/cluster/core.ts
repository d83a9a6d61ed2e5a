import { isIPv6 } from "node:net";
import { hostname } from "node:os";
import { BlockPool } from "../../bytes/block-pool.ts";
import type { NodeDefinition } from "../../catalog/definitions.ts";
import { Calls } from "../../cluster/calls.ts";
import { readCopy } from "../../cluster/etcd/catalog-copy.ts";
import { Coordinator } from "../../cluster/etcd/coordinator.ts";
import { Layout } from "../../cluster/etcd/layout.ts";
import { Waiting } from "../../cluster/etcd/waiting.ts";
import { PeerNetwork } from "../../cluster/links/peer-network.ts";
import { Turn } from "../../runtime/turn.ts";
import type { Disk } from "../../storage/disk.ts";
import type { Certificates } from "../certificates.ts";
import { type Core, openCore, type Surroundings } from "../core.ts";
import type { Settings } from "../settings.ts";
import { StartupError } from "../startup-error.ts";
import { createEtcdClient, explainEtcdError, usableTls } from "./etcd-access.ts";
import { findCluster } from "./founding.ts";
import { readClusterRecord, writeClusterRecord } from "./record.ts";

/** Anybody who can reach the port can guess at the secret without limit, so it must be long. */
const LEAST_SECRET_LENGTH = 16;

/** Opens the core of a node that is part of a cluster. What has to be closed after the core is added to `undo`. */
export async function openClusterCore(
  settings: Settings,
  surroundings: Surroundings,
  folder: Disk,
  certificates: Certificates,
  undo: (() => Promise<void> | void)[],
): Promise<{ core: Core; port: number; expelled: Promise<void> }> {
  const { nodeName, minLeaders, maxLeaders } = settings;
  const { clock, logger } = surroundings;
  const linkOptions = checkSettings(settings);
  const addressAt = advertisedAddress(settings);
  const etcd = createEtcdClient(settings);
  undo.push(() => etcd.close());
  certificates.follow("etcdTls", "etcd", (tls) => etcd.renewTls(usableTls("etcd", tls)));
  try {
    const persistence = await surroundings.openPersistence();
    undo.push(() => persistence.close());
    const storedCopy = await readCopy(persistence);
    const layout = new Layout(settings.etcdPrefix);
    const clusterId = await findCluster({ etcd, layout, nodeName, folder, storedCopy, logger });

    const [turn, pool] = [new Turn(clock), new BlockPool()];
    const network = await PeerNetwork.open({ ...linkOptions, self: nodeName, clusterId, turn, pool, logger }).catch(
      (error: Error) => {
        const where = `port ${linkOptions.port} of ${linkOptions.host} (${error.message})`;
        throw new StartupError(`cannot listen for other nodes on ${where}: check --cluster-port and --bind`);
      },
    );
    undo.push(() => network.close());
    certificates.follow("clusterTls", "clustering", (tls) => network.renewTls(usableTls("cluster", tls)));
    const calls = new Calls(network);
    const self: NodeDefinition = {
      kind: "node",
      name: nodeName,
      address: addressAt(network.port),
      minLeaders,
      maxLeaders,
      hasStreams: true,
    };
    const recordMembership = async (): Promise<void> => {
      const record = await readClusterRecord(folder);
      if (!record || record.isFounding) await writeClusterRecord(folder, { nodeName, clusterId });
    };
    const coordinator = new Coordinator(
      { etcd, layout, clusterId, nodeName, logger, waiting: new Waiting() },
      { self, network, calls, persistence, storedCopy, recordMembership, isEtcdShared: settings.etcdShared },
    );
    undo.push(() => coordinator.close());
    await coordinator.check();
    // A forgotten node must not run: its old copies could outvote or replace those that have gone on without it.
    const verdict = `the cluster has forgotten node '${nodeName}': start it with an empty data folder`;
    if (coordinator.wasForgotten) throw new StartupError(verdict);

    const { store, membership } = coordinator;
    const core = await openCore(settings, {
      ...surroundings,
      turn,
      pool,
      cluster: { store, network, calls, membership },
    });

    return { core, port: network.port, expelled: coordinator.forgotten.then(() => logger.error({}, verdict)) };
  } catch (error) {
    throw explainEtcdError(error);
  }
}

function checkSettings({ clusterSecret = "", clusterTls, clusterPort, nodeName, ...settings }: Settings) {
  const need = (isMet: boolean, message: string): void => {
    if (!isMet) throw new StartupError(message);
  };
  need(
    clusterSecret.length >= LEAST_SECRET_LENGTH,
    `a cluster needs a secret of ${LEAST_SECRET_LENGTH} characters or more, the same on every node: make one with \`openssl rand -hex 32\`, and set LEVERET_CLUSTER_SECRET or --cluster-secret-file`,
  );
  need(/^[\w.@-]{1,255}$/.test(nodeName), "--node-name is wrong: use up to 255 letters, digits and the signs _ . @ -");
  need((settings.minLeaders ?? 0) <= (settings.maxLeaders ?? Infinity), "--min-leaders is above --max-leaders");
  // Without a CA of its own, Node would trust every public one.
  const isComplete = !clusterTls || Boolean(clusterTls.ca && (clusterTls.cert ?? clusterTls.pfx));
  need(isComplete, "TLS between nodes needs --cluster-ca-file and --cluster-cert-file");
  const tls = clusterTls && usableTls("cluster", clusterTls);
  const { bind: host, clusterEncryptLoopback: encryptsLoopback } = settings;
  return { host, port: clusterPort, secret: clusterSecret, tls, encryptsLoopback };
}

/** Returns `host:port`, given the port that the node listens on. */
function advertisedAddress({ advertise, bind }: Settings): (port: number) => string {
  const text = advertise ?? (bind === "0.0.0.0" || bind === "::" ? hostname() : bind);
  const [, host, given] = /^([\w.-]+|\[[\da-f:.]+\])(?::([1-9]\d*))?$/i.exec(isIPv6(text) ? `[${text}]` : text) ?? [];
  if (host === undefined || host === "0.0.0.0" || host === "[::]" || Number(given) > 65_535) {
    throw new StartupError("--advertise is wrong: use the HOST or HOST:PORT at which other nodes reach this one");
  }
  return (port) => `${host}:${given ?? port}`;
}
