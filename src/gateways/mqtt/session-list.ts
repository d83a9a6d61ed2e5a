import { MqttError, Reason } from "../../protocols/mqtt/packets.ts";
import type { SessionQuery, SessionSummaries } from "./store/protocol.ts";
import { selectSessions } from "./store/select-sessions.ts";
import type { VhostHub } from "./vhost-hub.ts";

// A vhost's sessions as its operator sees them. The store knows the persistent ones, and each node its own clean ones.

export type SessionCall =
  | { readonly kind: "sessions"; readonly query: SessionQuery }
  | { readonly kind: "end"; readonly clientId: string };

/** The clean sessions of a node that does not answer are left out. */
export async function listSessions(hub: VhostHub, query: SessionQuery): Promise<SessionSummaries> {
  const lists = (await askAll(hub, { kind: "sessions", query })) as SessionSummaries[];
  if (hub.store.exists) lists.push(await hub.store.ask("sessions", query));
  const items = lists.flatMap((list) => list.items).sort((left, right) => (left.clientId < right.clientId ? -1 : 1));
  return { items: items.slice(0, query.limit), total: lists.reduce((sum, { total }) => sum + total, 0) };
}

/** Does what a client does that connects with a clean start, and leaves at once. */
export async function endSession(hub: VhostHub, clientId: string, owner: string, user: string): Promise<void> {
  await askAll(hub, { kind: "end", clientId });
  const fresh = { id: owner, owner, user, expirySeconds: 0 };
  if (hub.store.exists) await hub.store.ask("open", { clientId, isCleanStart: true, isKept: false, fresh });
  await hub.queues.deleteOf(clientId);
}

export async function answerSessionCall(hub: VhostHub, call: SessionCall): Promise<SessionSummaries | null> {
  if (call.kind === "end") {
    await hub.occupants.get(call.clientId)?.end(new MqttError(Reason.administrativeAction, "the session was ended"));
    return null;
  }
  const { nodeName: node } = hub.vhost.context.cluster;
  return selectSessions(
    hub.occupants,
    call.query,
    ({ stored, client, claimRank }) => (stored || claimRank !== undefined ? undefined : client.access.userName),
    (clientId, { client, subscriptions }) => {
      return { clientId, user: client.access.userName, node, isPersistent: false, filters: subscriptions.texts };
    },
  );
}

async function askAll({ vhost, parts }: VhostHub, call: SessionCall): Promise<unknown[]> {
  const { nodeName, remote } = vhost.context.cluster;
  const answers = [nodeName, ...(remote?.peers ?? [])].map((node) => parts.ask(node, { ...call, vhost: vhost.name }));
  return (await Promise.allSettled(answers)).flatMap((answer) => (answer.status === "fulfilled" ? [answer.value] : []));
}
