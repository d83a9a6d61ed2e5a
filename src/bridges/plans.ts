import { loadTable, type ParameterDefinition } from "../catalog/definitions.ts";
import { parseAmqpUri, redactUri } from "../protocols/amqp091-client/uri.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Broker } from "../session/broker.ts";
import type { Exchange } from "../vhost/exchange.ts";
import type { HostedQueue } from "../vhost/hosted-queue.ts";
import type { VirtualHost } from "../vhost/virtual-host.ts";
import type { Bridge, BridgeOptions } from "./bridge.ts";
import { ExchangeLink } from "./federation/exchange-link.ts";
import { QueueLink } from "./federation/queue-link.ts";
import { digestOf, fitName, PURPOSE } from "./names.ts";
import type { EndSettings } from "./settings/fields.ts";
import { readShovel, type ShovelEnd } from "./settings/shovel-settings.ts";
import { readUpstream, readUpstreamSet, type SetMember } from "./settings/upstream-settings.ts";
import { endsOf, Shovel } from "./shovel.ts";
import type { Description } from "./status.ts";

export type Start = Pick<BridgeOptions, "broker" | "buffers" | "isTakeOver"> & { onFinished(): void };

/** A bridge that the definitions ask for. Every node makes the same plans. */
export interface Plan {
  readonly description: Description;
  /** A running bridge is replaced when this changes. */
  readonly version: string;
  /**
   * Stand for the queue that the bridge makes for itself at its source. The queue is removed when the
   * bridge ends, unless another plan shares a footprint.
   */
  readonly footprints?: readonly string[];
  /** The queue in this broker on whose leader it should run. */
  readonly queue?: HostedQueue | undefined;
  /** The exchange whose bindings it follows. */
  readonly exchangeId?: string;
  /** A shovel's, which is deleted when the shovel has finished. */
  readonly parameter?: ParameterDefinition;
  /** Why it cannot run. An earlier version stored parameters without checking them. */
  readonly problem?: string;
  readonly create?: (start: Start) => Bridge;
}

/** Whether the bridge of this parameter names something after the cluster, on another broker. */
export function needsClusterName({ component, value }: ParameterDefinition): boolean {
  return component === "federation-upstream" || (component === "shovel" && "src-exchange" in Object(value));
}

/** `parameters` are the vhost's. It yields nothing for an exchange or queue without links, so the caller can pause. */
export function* plansOf(broker: Broker, vhost: VirtualHost, parameters: readonly ParameterDefinition[]) {
  const valuesOf = (wanted: string): Map<string, unknown> =>
    new Map(parameters.filter(({ component }) => component === wanted).map(({ name, value }) => [name, value]));
  for (const parameter of parameters) if (parameter.component === "shovel") yield planShovel(broker, vhost, parameter);

  const [upstreams, sets] = [valuesOf("federation-upstream"), valuesOf("federation-upstream-set")];
  if (upstreams.size === 0) return;
  for (const downstream of [...vhost.exchanges.values(), ...vhost.queues.values()]) {
    const members = membersFor(downstream, vhost, [...upstreams.keys()], sets);
    if (members.length === 0 || !mayBeFederated(downstream)) yield undefined;
    else {
      for (const { upstream, ...overrides } of members.filter((member) => upstreams.has(member.upstream))) {
        yield planLink(broker, vhost, downstream, upstream, { ...Object(upstreams.get(upstream)), ...overrides });
      }
    }
  }
}

function planShovel(broker: Broker, vhost: VirtualHost, parameter: ParameterDefinition): Plan {
  const { name, value } = parameter;
  const description = { kind: "shovel", id: digestOf(vhost.id, name), vhost: vhost.name, name, ends: {} } as const;
  return unlessWrong(description, () => {
    const settings = readShovel(value);
    const { source, destination } = settings;
    const ends = [
      ...endsOf(settings),
      ...Object.entries({ "src-protocol": source.protocol, "dest-protocol": destination.protocol }),
    ];
    const heldQueue = heldQueueOf(description, source.queue, source.exchange, source.routingKey);
    const ownName = source.queue === undefined ? broker.clusterName : "";
    return {
      description: {
        ...description,
        ends: Object.fromEntries(ends.map(([key, text]) => [key.replaceAll("-", "_"), text])),
      },
      version: digestOf(value, ownName),
      footprints: [digestOf(description.id, source.exchange, source.routingKey)],
      queue: localQueue(broker, source) ?? localQueue(broker, destination),
      parameter,
      create: (start) =>
        new Shovel({
          ...start,
          ...settings,
          name: `Shovel ${name}`,
          heldQueue,
          positionStream: positionStreamOf(description),
          shovelName: name,
          vhost: vhost.name,
        }),
    };
  });
}

/** `source` is whatever the id leaves out of where the messages come from. */
function heldQueueOf({ id, name }: Description, ...source: unknown[]): string {
  return fitName(`held: ${name} ${digestOf(id, source)}`);
}

function positionStreamOf({ id, name }: Description): string {
  return fitName(`position: ${name} ${digestOf(id)}`);
}

function localQueue(broker: Broker, { queue, uris, isLocal, defaultVhost }: ShovelEnd): HostedQueue | undefined {
  const { host, virtualHost = defaultVhost } = parseAmqpUri(uris[0]!);
  return queue !== undefined && (host === "" || isLocal) ? broker.findVhost(virtualHost)?.findQueue(queue) : undefined;
}

function planLink(
  broker: Broker,
  vhost: VirtualHost,
  downstream: Exchange | HostedQueue,
  name: string,
  value: Record<string, unknown>,
): Plan {
  const { kind, definition } = downstream;
  const renamed = value[kind];
  const upstreamName = typeof renamed === "string" ? renamed : downstream.name;
  const ends = { [kind]: downstream.name, [`upstream_${kind}`]: upstreamName };
  const description: Description = {
    kind,
    id: digestOf(definition.id, name, upstreamName),
    vhost: vhost.name,
    name,
    ends,
  };
  return unlessWrong(description, () => {
    const settings = readUpstream(value, vhost.name);
    const destination: EndSettings = { uris: ["amqp://"], defaultVhost: vhost.name, isLocal: true };
    const options = {
      ...settings,
      name: `Federation link (upstream: ${name}, policy: ${downstream.policies.policy?.name})`,
      consumerTag: settings.consumerTag ?? fitName(`federation-link-${name}`),
      heldQueue: heldQueueOf(description),
      positionStream: positionStreamOf(description),
      vhost: vhost.name,
      upstreamName,
      destination,
    };
    const common = { description, version: digestOf(value, broker.clusterName) };
    if (downstream.kind === "queue") {
      if (downstream.isStream)
        throw new BrokerError("unsupported", "a stream cannot be federated: federate its exchange, or use a shovel");
      return { ...common, queue: downstream, create: (start) => new QueueLink({ ...start, ...options }, downstream) };
    }
    return {
      ...common,
      // Changed URIs may reach the same broker by another name, so an upstream that keeps its name keeps its queue.
      footprints: [name, ...settings.source.uris.map(redactUri)].map((upstream) =>
        digestOf(upstream, vhost.name, downstream.name, upstreamName),
      ),
      exchangeId: definition.id,
      create: (start) => new ExchangeLink({ ...start, ...options }, downstream),
    };
  });
}

/** The upstreams that the policy of an exchange or queue names. Some may not exist. */
function membersFor(
  { policies: { settings } }: Exchange | HostedQueue,
  { context }: VirtualHost,
  upstreams: readonly string[],
  sets: ReadonlyMap<string, unknown>,
): SetMember[] {
  const {
    "federation-upstream": one,
    "federation-upstream-set": set,
    "federation-upstream-pattern": pattern,
  } = settings;
  const named = (names: readonly string[]): SetMember[] => names.map((upstream) => ({ upstream }));
  try {
    if (typeof one === "string") return named([one]);
    if (typeof pattern === "string") return named(upstreams.filter((name) => context.patterns.get(pattern)(name)));
    if (typeof set !== "string") return [];
    return set === "all" ? named(upstreams) : readUpstreamSet(sets.get(set) ?? []);
  } catch (error) {
    if (error instanceof BrokerError) return [];
    throw error;
  }
}

function mayBeFederated({ definition }: Exchange | HostedQueue): boolean {
  const isInternal = definition.kind === "exchange" && (definition.internal || definition.name === "");
  return !isInternal && !loadTable(definition.arguments).has(PURPOSE[0]);
}

function unlessWrong(description: Description, plan: () => Plan): Plan {
  try {
    return plan();
  } catch (error) {
    if (error instanceof BrokerError) return { description, version: "", problem: error.message };
    throw error;
  }
}
