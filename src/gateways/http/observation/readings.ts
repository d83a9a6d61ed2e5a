import { asText, tableToJson } from "../../../protocols/amqp091/field-value.ts";
import { Rank } from "../../../queue/backlog.ts";
import type { QueueCounts } from "../../../queue/queue.ts";
import type { Broker } from "../../../session/broker.ts";
import { tlsDetails } from "../../../session/tls-details.ts";
import type { Client } from "../../../session/client.ts";
import type { Consumer } from "../../../session/consumer.ts";
import { consumersOf, type Session } from "../../../session/session.ts";
import { greatestLagOf } from "../../../stream/requests.ts";
import { Stream } from "../../../stream/stream.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import { MessageStats } from "../../../vhost/message-stats.ts";
import type { Engine } from "../../../vhost/queue-handle.ts";
import type { VirtualHost } from "../../../vhost/virtual-host.ts";
import type { ChannelRate, FigureNames, PeerJson, QueueRate } from "../answers.ts";
import type { ClientCount, Details, LedQueueDetails, Query, StatsGroup, Subject } from "./observer.ts";
import { isUnderRaft, replicasOf } from "./placement.ts";
import { speaksStreamProtocol, streamLinksOf } from "./stream-links.ts";

/** Where a client gives its name: in AMQP of either version, in MQTT, and in any case in AMQP 1.0. */
const NAMING_PROPERTIES = ["connection_name", "client_id", "container_id"];

export type Figures = { readonly [Of in StatsGroup]?: { readonly [Name in FigureNames[Of]]?: number } };

/**
 * The present state of one object. Its figures always have the same names and order, since `History` keeps only values.
 */
export interface Reading<Of extends Subject> {
  readonly thing: object;
  readonly vhost: string;
  readonly name: string;
  readonly figures: Figures;
  readonly formerDeclares?: HostedQueue["formerDeclares"];
  details(): Details[Of];
}

/**
 * Also yields `undefined` after work that gave no reading, so that a long scan can pause for other clients there too.
 */
type Reader<Of extends Subject> = (broker: Broker, query: Query) => Generator<Reading<Of> | undefined>;

/** The queue itself, if this node leads it. */
export function ledHere({ handle }: HostedQueue): Engine | undefined {
  return handle.local;
}

export function connectionName(client: Client): string {
  return client.name;
}

export const READERS: { readonly [Of in Exclude<Subject, "node">]: Reader<Of> } = {
  *vhost(broker, query) {
    const { remote } = broker.context.cluster;
    const clientsByVhost = new Map<VirtualHost, Client[]>(vhostsOf(broker, query).map((vhost) => [vhost, []]));
    for (const client of broker.clients) clientsByVhost.get(client.vhost)?.push(client);
    // A closing session moves its counts to the vhost. Read both without a pause, or it could count twice or not at
    // all.
    const traffic = [...clientsByVhost].map(([vhost, clients]) => ({ vhost, ...trafficOf(vhost, clients) }));
    for (const { vhost, stats, counts } of traffic) {
      const sums = {
        queues: 0,
        readyBytes: 0,
        unackedBytes: 0,
        heldDeadLetters: 0,
        delayed: 0,
        oldestAgeSeconds: 0,
        greatestOffsetLag: 0,
      };
      const replication = { unsyncedReplicas: 0, greatestLag: 0, commitWaitSeconds: 0, leaderlessQueues: 0 };
      let ready = 0;
      let unacked = 0;
      for (const queue of vhost.allQueues()) {
        yield undefined;
        const local = ledHere(queue);
        if (!local) {
          if (!remote?.peers.has(remote.leaderOf(queue.definition.id) ?? "")) replication.leaderlessQueues++;
          continue;
        }
        for (const { state, lag } of replicasOf(queue)) {
          if (state !== "synced") replication.unsyncedReplicas++;
          replication.greatestLag = Math.max(replication.greatestLag, lag ?? 0);
        }
        if (isUnderRaft(queue))
          replication.commitWaitSeconds = Math.max(replication.commitWaitSeconds, commitWaitOf(queue));
        if (!queue.settings.belongsToExchange) sums.queues++;
        // Where there are many queues most are empty, and asking them takes far longer than this.
        if (local.log.liveCount === 0) continue;
        const own = local.counts();
        sums.delayed += own.delayed;
        sums.heldDeadLetters += own.heldDeadLetters;
        if (queue.settings.belongsToExchange) continue;
        ready += own.ready;
        unacked += own.unacked;
        sums.readyBytes += own.readyBytes;
        sums.unackedBytes += own.unackedBytes;
        if (local instanceof Stream)
          sums.greatestOffsetLag = Math.max(sums.greatestOffsetLag, greatestLagOf(local.report()));
        sums.oldestAgeSeconds = Math.max(sums.oldestAgeSeconds, oldestAgeOf(queue, own) ?? 0);
      }
      const figures = {
        lengths: lengths(ready, unacked),
        msg_rates: sessionFigures(stats),
        data_rates: { recv_oct: stats.receivedBytes, send_oct: stats.sentBytes },
      };
      yield {
        thing: vhost,
        vhost: vhost.name,
        name: vhost.name,
        figures,
        details: () => ({ ...counts, ...sums, ...replication }),
      };
    }
  },

  *queue(broker, query) {
    for (const vhost of vhostsOf(broker, query)) {
      for (const queue of query.includesHidden ? vhost.allQueues() : named(vhost.queues, query)) {
        const own = ledHere(queue)?.counts();
        // Only a queue's leader knows its length.
        const figures = {
          lengths: lengths(own?.ready ?? NaN, own?.unacked ?? NaN),
          msg_rates: queueFigures(queue.stats),
        };
        const details = (): Details["queue"] => (own ? ledQueueDetails(queue, own, query.names?.length === 1) : null);
        const { name, formerDeclares } = queue;
        yield { thing: queue, vhost: vhost.name, name, figures, details, formerDeclares };
      }
    }
  },

  *exchange(broker, query) {
    for (const vhost of vhostsOf(broker, query)) {
      for (const exchange of named(vhost.exchanges, query)) {
        const figures = {
          msg_rates: { publish_in: exchange.publishedIn, publish_out: exchange.publishedOut },
        } satisfies Figures;
        const details = (): Details["exchange"] => {
          const { definition, outgoing, returned, droppedUnroutable } = exchange;
          return { type: definition.type, bindings: outgoing.size, returned, droppedUnroutable };
        };
        yield { thing: exchange, vhost: vhost.name, name: exchange.name, figures, details };
      }
    }
  },

  *connection(broker, query) {
    for (const client of clientsOf(broker, query)) {
      const name = connectionName(client);
      const { socket } = client.transport.describe();
      const figures = { data_rates: { recv_oct: socket.bytesRead, send_oct: socket.bytesWritten } } satisfies Figures;
      const details = (): Details["connection"] => connectionDetails(client);
      yield isWanted(name, query) ? { thing: client, vhost: client.vhost.name, name, figures, details } : undefined;
    }
  },

  *channel(broker, query) {
    for (const session of sessionsOf(broker, query)) {
      const name = channelName(session);
      const figures = { msg_rates: sessionFigures(session.stats) };
      const details = (): Details["channel"] => channelDetails(session);
      const vhost = session.client.vhost.name;
      yield isWanted(name, query) ? { thing: session, vhost, name, figures, details } : undefined;
    }
  },

  *streamLinks(broker, query) {
    for (const client of clientsOf(broker, query)) {
      const { name, vhost } = client;
      const reading = { thing: client, vhost: vhost.name, name, figures: {}, details: () => streamLinksOf(client) };
      yield isWanted(name, query) && speaksStreamProtocol(client) ? reading : undefined;
    }
  },

  *consumer(broker, query) {
    for (const vhost of vhostsOf(broker, query)) {
      for (const queue of named(vhost.queues, query)) {
        const { name } = queue;
        yield undefined;
        for (const [consumer, session] of consumersOf(queue)) {
          yield {
            thing: consumer,
            vhost: vhost.name,
            name,
            figures: {},
            details: () => consumerDetails(consumer, session),
          };
        }
      }
    }
  },
};

function vhostsOf(broker: Broker, { vhost }: Query): VirtualHost[] {
  return broker.vhosts.filter(({ name }) => (vhost ?? name) === name);
}

function named<Item>(items: ReadonlyMap<string, Item>, { names }: Query): Iterable<Item> {
  return names?.map((name) => items.get(name)).filter((item) => item !== undefined) ?? items.values();
}

function isWanted(name: string, { names }: Query): boolean {
  return names?.includes(name) ?? true;
}

function* clientsOf(broker: Broker, { vhost }: Query): Generator<Client> {
  for (const client of broker.clients) if ((vhost ?? client.vhost.name) === client.vhost.name) yield client;
}

function* sessionsOf(broker: Broker, query: Query): Generator<Session> {
  for (const client of clientsOf(broker, query)) yield* client.sessions;
}

function trafficOf(vhost: VirtualHost, clients: readonly Client[]) {
  const stats = new MessageStats().add(vhost.pastStats);
  const counts: Record<ClientCount, number> = {
    connections: clients.length,
    channels: 0,
    consumers: 0,
    publishers: 0,
    unacked: 0,
    unconfirmed: 0,
    uncommitted: 0,
    uncommittedAcks: 0,
    prefetch: 0,
    sharedPrefetch: 0,
  };
  for (const client of clients) {
    client.transport.addBytesTo?.(stats);
    for (const session of client.sessions) {
      stats.add(session.stats);
      counts.channels++;
      counts.consumers += session.consumers.size;
      counts.publishers += session.publisherCount;
      counts.unacked += session.unacked.count;
      counts.unconfirmed += session.unconfirmedCount;
      counts.uncommitted += session.transaction?.publishCount ?? 0;
      counts.uncommittedAcks += session.transaction?.settlementCount ?? 0;
      counts.sharedPrefetch += session.window.maxCount;
      counts.prefetch += session.consumerPrefetch.maxCount;
    }
  }
  return { stats, counts };
}

function ledQueueDetails(queue: HostedQueue, counts: QueueCounts, isAlone: boolean): LedQueueDetails {
  const { type } = queue.definition;
  const engine = ledHere(queue)!;
  const { term, index, rule, lanes } = engine.log;
  const stream = engine instanceof Stream ? engine.report() : undefined;
  let stored = stream ? counts.ready : 0;
  let storedBytes = stream ? counts.readyBytes : 0;
  for (const { isDurable, rank, liveCount, liveSize } of lanes.values()) {
    if (!isDurable || rank > Rank.lastPriority) continue;
    stored += liveCount;
    storedBytes += liveSize;
  }
  return {
    type,
    stored,
    storedBytes,
    oldestAgeSeconds: oldestAgeOf(queue, counts),
    replicas: replicasOf(queue),
    deaths: queue.deaths && { ...queue.deaths },
    raft: isUnderRaft(queue)
      ? { term, lastIndex: index, commitIndex: rule?.committedIndex ?? index, commitWaitSeconds: commitWaitOf(queue) }
      : undefined,
    stream,
    order: isAlone ? queue.localQueue?.reportOrder() : undefined,
    ...counts,
  };
}

/** How many seconds the oldest entry that is not committed has waited. */
function commitWaitOf(queue: HostedQueue): number {
  const since = ledHere(queue)!.log.rule?.pendingSince ?? Infinity;
  return Math.max(0, queue.vhost.context.turn.now - since) / 1000;
}

/** In seconds, or null if it is not known yet. The queue must be led here. */
function oldestAgeOf(hosted: HostedQueue, { ready }: QueueCounts): number | null {
  // A stream's messages do not wait for anybody.
  if (ready === 0 || hosted.isStream) return 0;
  const enqueuedAt = hosted.localQueue!.oldest.enqueuedAt();
  return enqueuedAt === undefined ? null : Math.max(0, hosted.vhost.context.turn.now - enqueuedAt) / 1000;
}

function lengths(ready: number, unacked: number): Record<FigureNames["lengths"], number> {
  return { messages: ready + unacked, messages_ready: ready, messages_unacknowledged: unacked };
}

function queueFigures(stats: MessageStats): Record<QueueRate, number> {
  return {
    publish: stats.published,
    deliver: stats.delivered,
    deliver_no_ack: stats.deliveredAutoAck,
    get: stats.got,
    get_no_ack: stats.gotAutoAck,
    get_empty: stats.gotEmpty,
    deliver_get: stats.delivered + stats.deliveredAutoAck + stats.got + stats.gotAutoAck,
    redeliver: stats.redelivered,
    ack: stats.acknowledged,
  };
}

function sessionFigures(stats: MessageStats): Record<ChannelRate, number> {
  const { confirmed, returned, droppedUnroutable } = stats;
  return {
    confirm: confirmed,
    return_unroutable: returned,
    drop_unroutable: droppedUnroutable,
    ...queueFigures(stats),
  };
}

function channelName(session: Session): string {
  return `${connectionName(session.client)} (${session.number})`;
}

/** A bridge's end in this broker has no peer, but `rabbitmqadmin` cannot decode a consumer without one. */
function peerOf(client: Client): PeerJson {
  const { socket } = client.transport.describe();
  return { peer_host: socket.remoteAddress ?? "", peer_port: socket.remotePort ?? 0 };
}

function clientNameOf(client: Client): string | null {
  const { clientProperties } = client.transport.describe();
  return NAMING_PROPERTIES.map((name) => asText(clientProperties.get(name))).find(Boolean) ?? null;
}

function connectionDetails(client: Client): Details["connection"] {
  const connection = client.transport.describe();
  const { socket, isBlocked, clientProperties } = connection;
  const properties = tableToJson(clientProperties);
  return {
    host: socket.localAddress,
    ...peerOf(client),
    port: socket.localPort,
    type: "network",
    protocol: connection.protocol,
    state: isBlocked ? "blocked" : client.vhost.context.flow.reason === undefined ? "running" : "blocking",
    user: client.access.userName,
    user_who_performed_action: client.access.userName,
    user_provided_name: properties.connection_name,
    client_name: clientNameOf(client),
    auth_mechanism: connection.mechanism,
    client_properties: properties,
    connected_at: client.connectedAt,
    timeout: connection.heartbeat,
    frame_max: connection.frameMax ?? 0,
    channel_max: connection.channelMax ?? 0,
    channels: client.sessions.size,
    messages_unacknowledged:
      connection.unackedCount ?? [...client.sessions].reduce((sum, { unacked }) => sum + unacked.count, 0),
    send_pend: socket.writableLength,
    ...tlsDetails(socket),
  };
}

function channelDetails(session: Session): Details["channel"] {
  const { client } = session;
  return {
    ...session.links?.describe(),
    number: session.number,
    user: client.access.userName,
    client_name: clientNameOf(client),
    state: "running",
    connection_details: { name: connectionName(client), ...peerOf(client) },
    confirm: session.confirms !== undefined,
    transactional: session.transaction !== undefined,
    consumer_count: session.consumers.size,
    prefetch_count: session.consumerPrefetch.maxCount,
    global_prefetch_count: session.window.maxCount,
    messages_unacknowledged: session.unacked.count,
    messages_unconfirmed: session.unconfirmedCount,
    messages_uncommitted: session.transaction?.publishCount ?? 0,
    acks_uncommitted: session.transaction?.settlementCount ?? 0,
    user_who_performed_action: client.access.userName,
  };
}

function consumerDetails(consumer: Consumer, session: Session): Details["consumer"] {
  const { client } = session;
  const { name, settings, vhost } = consumer.queue;
  const active = consumer.subscription?.isActive ?? false;
  return {
    consumer_tag: consumer.tag,
    reader_id: consumer.reading && consumer.id,
    queue: { name, vhost: vhost.name },
    arguments: tableToJson(consumer.arguments),
    ack_required: !consumer.isAutoAck,
    exclusive: consumer.isExclusive,
    consumer_timeout: consumer.timeout === Infinity ? 0 : consumer.timeout,
    prefetch_count: consumer.window.maxCount,
    messages_unacknowledged: consumer.unackedCount,
    active,
    activity_status: settings.hasSingleActiveConsumer ? (active ? "single_active" : "waiting") : "up",
    channel_details: {
      name: channelName(session),
      number: session.number,
      connection_name: connectionName(client),
      node: vhost.context.cluster.nodeName,
      user: client.access.userName,
      client_name: clientNameOf(client),
      ...peerOf(client),
    },
  };
}
