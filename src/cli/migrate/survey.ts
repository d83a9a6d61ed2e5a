import { DEFAULT_DELIVERY_LIMIT } from "../../protocols/amqp091-client/delivery-count.ts";
import { CommandFailure } from "../admin/failure.ts";
import { LIFT_POLICY } from "./delivery-limit.ts";
import { CONNECTION_NAME, type QueueAddress, type Side } from "./side.ts";

export type Settings = Readonly<Record<string, unknown>>;

/** An entry of a file of definitions, with the fields that a migration reads. */
export interface Entry {
  readonly name?: string;
  readonly vhost?: string;
  readonly user?: string;
  readonly type?: string;
  readonly durable?: boolean;
  readonly arguments?: Settings;
  readonly component?: string;
  readonly definition?: Settings;
  readonly value?: Settings & { readonly definition?: Settings };
  readonly source?: string;
  readonly destination?: string;
  readonly destination_type?: string;
  readonly routing_key?: string;
}

// oxfmt-ignore
export const SECTIONS = [
  "users", "vhosts", "permissions", "topic_permissions", "global_parameters", "parameters", "policies", "exchanges",
  "queues", "bindings",
] as const;

export type Definitions = Record<(typeof SECTIONS)[number], Entry[]>;

/** A queue in the HTTP API. RabbitMQ's figures are up to five seconds old, and absent for a new queue. */
export interface ListedQueue extends QueueAddress {
  readonly type: string;
  readonly durable: boolean;
  readonly auto_delete: boolean;
  readonly exclusive?: boolean | null;
  readonly arguments: Settings;
  readonly policy?: string | null;
  readonly operator_policy?: string | null;
  readonly effective_policy_definition?: Settings;
  /** The delivery limit that holds unless the queue or a policy sets one. */
  readonly defaultLimit?: number;
  readonly consumers?: number;
  readonly messages?: number;
  readonly messages_unacknowledged?: number;
  readonly message_bytes?: number;
}

export interface ListedVhost {
  readonly name: string;
  readonly metadata?: Settings;
  readonly message_stats?: { readonly publish?: number };
}

export interface ConnectedClient {
  readonly vhost: string;
  readonly user: string;
  readonly address: string;
  readonly name: string | undefined;
  /** False only if it consumes and has never published, or is a shovel that brings in nothing from outside. */
  readonly mayPublish: boolean;
}

/** What one broker has, in the chosen vhosts. Only `definitions` covers them all. */
export interface Survey {
  readonly definitions: Definitions;
  readonly vhosts: readonly ListedVhost[];
  readonly queues: readonly ListedQueue[];
  readonly exchanges: readonly (Entry & Pick<ListedQueue, "policy">)[];
  readonly clients: readonly ConnectedClient[];
  readonly ports: readonly number[];
}

interface ListedConnection {
  readonly name: string;
  readonly vhost: string;
  readonly user: string;
  readonly peer_host?: string;
  readonly client_properties?: { readonly connection_name?: unknown };
}

interface ListedChannel {
  readonly connection_details?: { readonly name?: string };
  readonly consumer_count?: number;
  readonly message_stats?: { readonly publish?: number };
}

/** Tells apart queues, or exchanges, of any vhost. */
export function keyOf(vhost: string | undefined, name: unknown): string {
  return JSON.stringify([vhost, name]);
}

export function mapSections(convert: (section: keyof Definitions) => Entry[]): Definitions {
  return Object.fromEntries(SECTIONS.map((section) => [section, convert(section)])) as Definitions;
}

/** Reads through the HTTP API alone, so it changes nothing. The command's own operator policy is left out. */
export async function survey(side: Side, chosen: readonly string[] | undefined): Promise<Survey> {
  const list = async <Item extends { readonly vhost?: string }>(resource: string): Promise<Item[]> =>
    (await side.send<Item[]>("GET", resource)).filter(({ vhost }) => chosen?.includes(vhost!) ?? true);
  const exported = await side.send<Partial<Definitions>>("GET", "definitions");
  const [vhosts, withFigures, current, exchanges, connections, channels] = await Promise.all([
    side.send<ListedVhost[]>("GET", "vhosts"),
    list<ListedQueue>("queues"),
    // This listing has fewer fields, but names a queue's policies as they are now.
    list<ListedQueue>("queues?disable_stats=true&enable_queue_totals=true"),
    list<Survey["exchanges"][number]>("exchanges"),
    list<ListedConnection>("connections"),
    // RabbitMQ refuses to list channels if its statistics are off. Every client then counts as a publisher.
    side.send<ListedChannel[]>("GET", "channels").catch((error: unknown) => {
      if (error instanceof CommandFailure) return [];
      throw error;
    }),
  ]);
  const figures = new Map(withFigures.map((queue) => [keyOf(queue.vhost, queue.name), queue]));
  const { product_name: product, rabbitmq_version: version } = side.overview;
  const hasDefaultLimit = product !== "Leveret" && Number.parseInt(version) >= 4;
  const describe = (queue: ListedQueue): ListedQueue => ({
    ...queue,
    ...(hasDefaultLimit && queue.type === "quorum" && { defaultLimit: DEFAULT_DELIVERY_LIMIT }),
    ...(queue.operator_policy === LIFT_POLICY && { operator_policy: null, effective_policy_definition: {} }),
  });
  const ports = side.overview.listeners?.map(({ port }) => port) ?? [];
  const isLift = ({ component, name }: Entry): boolean => component === "operator_policy" && name === LIFT_POLICY;
  return {
    definitions: mapSections((section) => exported[section]?.filter((entry) => !isLift(entry)) ?? []),
    vhosts: vhosts.filter(({ name }) => chosen?.includes(name) ?? true),
    queues: current.map((queue) => describe({ ...queue, ...figures.get(keyOf(queue.vhost, queue.name)) })),
    exchanges,
    clients: describeClients(connections, channels, innerShovels(exported.parameters ?? [], ports)),
    ports,
  };
}

/** Whether a bridge's URI, or each in its list, means the broker itself, which listens on `ports`. */
export function isInner(uris: unknown, ports: Survey["ports"]): boolean {
  return [uris].flat().every((uri) => {
    const [, secure, host, port] = /^amqp(s?):\/\/(?:[^/@]*@)?([^/?]*?)(?::(\d+))?(?:[/?]|$)/.exec(String(uri)) ?? [];
    const isLoopback = ["localhost", "127.0.0.1", "[::1]"].includes(host!);
    return host === "" || (isLoopback && ports.includes(Number(port ?? (secure ? 5671 : 5672))));
  });
}

/** By `keyOf`, the connections of the shovels whose source is in the broker itself. */
function innerShovels(parameters: readonly Entry[], ports: Survey["ports"]): Set<string> {
  const inner = parameters.filter(
    ({ component, value }) => component === "shovel" && isInner(value?.["src-uri"], ports),
  );
  return new Set(inner.map(({ vhost, name }) => keyOf(vhost, `Shovel ${name}`)));
}

function describeClients(
  connections: ListedConnection[],
  channels: ListedChannel[],
  inner: ReadonlySet<string>,
): ConnectedClient[] {
  const namesOf = (some: ListedChannel[]): Set<unknown> => new Set(some.map((each) => each.connection_details?.name));
  const consuming = namesOf(channels.filter((each) => each.consumer_count));
  const publishing = namesOf(channels.filter((each) => each.message_stats?.publish));
  return connections
    .map(
      ({
        name,
        vhost,
        user,
        peer_host: address = "the broker itself",
        client_properties: { connection_name: given } = {},
      }) => ({
        vhost,
        user,
        address,
        name: typeof given === "string" ? given : undefined,
        mayPublish: (publishing.has(name) || !consuming.has(name)) && !inner.has(keyOf(vhost, given)),
      }),
    )
    .filter(({ name }) => name !== CONNECTION_NAME);
}
