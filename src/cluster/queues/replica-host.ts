import { newId } from "../../catalog/definitions.ts";
import { HandOvers } from "../../replication/hand-overs.ts";
import type { PeerLink, ReplicaHost, SyncObserver } from "../../replication/host.ts";
import type { GroupMessage } from "../../replication/messages.ts";
import { PeerWindow } from "../../replication/peer-window.ts";
import { TransferQueue } from "../../replication/transfer-queue.ts";
import type { Nodes } from "../nodes.ts";
import type { ClusterParts } from "../parts.ts";

export type GroupEnvelope = GroupMessage & { type: "group"; queue: string };

/** Gives replication this node's disk and links. `onSend` is called whenever a copy tells a peer anything. */
export function createReplicaHost(
  parts: ClusterParts,
  nodes: Nodes,
  observer: SyncObserver,
  onSend: () => void,
): ReplicaHost {
  const { network, turn, store, pool, sizes } = parts;
  const peers = new Map<string, PeerLink>();
  network.observe({ down: (node) => peers.delete(node) });
  return {
    self: network.self,
    turn,
    store,
    pool,
    sizes,
    observer,
    handOvers: new HandOvers(turn.clock),
    newId: () => newId().slice(0, 12),
    isUp: (node) => network.peers.has(node) && !nodes.hasStopped(node),
    isFresh: (node) => network.isFresh(node),
    mayLead: (node) => nodes.mayLead(node),
    sentBytes: (node) => network.sentBytes(node),
    hasArrived: (node, sentBytes) => network.hasArrived(node, sentBytes),
    send(node, queue, message, payload) {
      network.send<GroupEnvelope>(node, Object.assign({ type: "group" as const, queue }, message), payload);
      onSend();
    },
    peer(node) {
      if (!peers.has(node)) {
        const window = new PeerWindow(sizes.windowBytes);
        peers.set(node, { window, transfers: new TransferQueue(turn, window, sizes.pieceBytes) });
      }
      return peers.get(node)!;
    },
  };
}
