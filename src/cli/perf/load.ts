export const EXCHANGE_TYPES = ["default", "direct", "fanout", "topic"] as const;
/** A body starts with a stamp of this size. */
export const MIN_BODY_BYTES = 16;
/** A route's number has four digits, so that every message of a run has the same length. */
export const MAX_ROUTES = 10_000;

const DEFAULT_SECONDS = 10;

/** A problem that the user can mend. Its message is shown as one line, without a stack. */
export class PerfError extends Error {
  override readonly name = "PerfError";
}

/** The command line, with each flag checked on its own. */
export interface Flags {
  url: string;
  consumerUrl?: string;
  amqp10?: boolean;
  publishers: number;
  consumers?: number;
  queues: number;
  queueType: "classic" | "quorum" | "stream";
  exchange: (typeof EXCHANGE_TYPES)[number];
  bindings?: number;
  name?: string;
  delete: boolean;
  size: number;
  persistent: boolean;
  properties: boolean;
  rate?: number;
  confirm?: number;
  ack?: number;
  prefetch?: number;
  underWay: number;
  batch?: number;
  duration?: number;
  warmup?: number;
  count?: number;
  timeout: number;
  json: boolean;
}

/** What to run. With neither `duration` nor `count`, it drains the backlog that it finds. */
export interface Load extends Omit<Flags, "url" | "consumerUrl" | "json"> {
  consumers: number;
  /** How many routes the publishers take in turn. Route `n` leads to queue `n % queues`, or in a fanout to all. */
  bindings: number;
  name: string;
}

/** Fills in the defaults that depend on other flags, and refuses combinations that cannot work. */
export function planLoad({ url: _url, consumerUrl: _consumerUrl, json: _json, ...flags }: Flags): Load {
  const { publishers, queues, exchange, ack, prefetch, count } = flags;
  const consumers = flags.consumers ?? queues;

  if (publishers === 0 && consumers === 0) throw new PerfError("--publishers and --consumers cannot both be 0");
  if (publishers === 0 && flags.name === undefined) {
    throw new PerfError("--publishers 0 needs the --name of the run that fills the queues");
  }
  if (consumers > 0 && consumers < queues) {
    throw new PerfError(`each queue needs a consumer: give --consumers ${queues} or more, or 0`);
  }
  if (flags.queueType === "stream" && consumers > queues) {
    throw new PerfError(`each consumer of a stream gets all its messages: give --consumers ${queues}, or 0`);
  }
  if (flags.bindings !== undefined && exchange !== "direct" && exchange !== "topic") {
    throw new PerfError("--bindings needs --exchange direct or --exchange topic");
  }
  if (flags.bindings !== undefined && flags.bindings < queues) {
    throw new PerfError(`each queue needs a binding: give --bindings ${queues} or more`);
  }
  if (prefetch !== undefined && ack === undefined) {
    throw new PerfError("--prefetch has no effect with automatic acks: add --ack 1");
  }
  if (prefetch !== undefined && ack !== undefined && ack > prefetch) {
    throw new PerfError(`--ack ${ack} would wait for more messages than --prefetch ${prefetch} lets through`);
  }

  return {
    ...flags,
    consumers,
    bindings: exchange === "fanout" ? 1 : (flags.bindings ?? queues),
    name: flags.name ?? crypto.randomUUID(),
    delete: flags.delete || flags.name === undefined,
    duration: flags.duration ?? (count === undefined && publishers > 0 ? DEFAULT_SECONDS : undefined),
  };
}

/** How many queues each message reaches. */
export function copiesOf(load: Load): number {
  return load.exchange === "fanout" ? load.queues : 1;
}

export function routeDigits(route: number): string {
  return String(route).padStart(4, "0");
}
