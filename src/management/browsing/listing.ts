import type { Content } from "../../protocols/amqp091/content.ts";
import {
  countMatching,
  idOf,
  ListedWalk,
  type MessageState,
  OrderedWalk,
  STATE_FILTERS,
  type Walk,
} from "../../queue/walk.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { StreamStart } from "../../stream/reading.ts";
import { Stream } from "../../stream/stream.ts";
import { offsetIn, StreamWalk } from "../../stream/walk.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { Engine } from "../../vhost/queue-handle.ts";
import { type Filter, matchesAll } from "./filter.ts";
import { requireEngine, Search } from "./search.ts";

const SHARES_PER_LISTING = 100;
export const PAGE_BYTES = 4 * 2 ** 20;

export interface ListingRequest {
  readonly state: MessageState;
  readonly after: string | undefined;
  /** In a stream: where the first page begins. */
  readonly start?: StreamStart | undefined;
  readonly limit: number;
  readonly filter: Filter;
  /** How much of each body is wanted. */
  readonly bodyBytes: number;
}

/** A copy of a message that can travel as JSON. Its properties and body are in base64. */
export interface MessageCopy {
  readonly exchange: string;
  readonly routingKey: string;
  readonly properties: string;
  readonly body: string;
  readonly bodyLength: number;
  readonly isRedelivered: boolean;
}

export interface ListedMessage extends MessageCopy {
  readonly id: string;
  /** Only in a stream. */
  readonly offset: number | undefined;
  readonly enqueuedAt: number;
  readonly deadline: number | null;
}

export interface MessageListing {
  readonly items: readonly ListedMessage[];
  readonly next: string | null;
  readonly total: number;
}

/** Runs on the queue's leader. */
export async function listMessages(hosted: HostedQueue, request: ListingRequest): Promise<MessageListing> {
  const engine = requireEngine(hosted);
  const { start, state, after } = request;
  if (start !== undefined && !(engine instanceof Stream))
    throw new BrokerError("precondition-failed", `${hosted.describe()} is not a stream, and so has no offsets`);
  const first = engine instanceof Stream && after === undefined ? await engine.resolve(start ?? "first") : 0;
  const walk = walkOf(engine, state, engine.log.rule?.committedBelow ?? Infinity, after, first);
  const items: ListedMessage[] = [];
  let bytes = 0;
  const isAtEnd = await new Search(hosted, walk, request.filter, true).run(SHARES_PER_LISTING, (message, place) => {
    bytes += message.propertiesLength + Math.min(message.bodyLength, request.bodyBytes);
    if (items.length === request.limit || (items.length > 0 && bytes > PAGE_BYTES)) return false;
    const deadline = hosted.isStream ? Infinity : place.chunk.deadline(place.slot);
    items.push({
      id: idOf(message),
      offset: hosted.isStream ? message.position : undefined,
      ...copyOf(message, request.bodyBytes),
      enqueuedAt: message.enqueuedAt,
      deadline: deadline === Infinity ? null : deadline,
    });
    return true;
  });
  return { items, next: isAtEnd ? null : walk.cursor, total: countAll(engine, state) };
}

/** All of a stream's messages count as ready. */
function walkOf(
  engine: Engine,
  state: MessageState,
  below: number,
  after: string | undefined,
  first = 0,
): Walk & { cursor: string } {
  if (!(engine instanceof Stream)) return new OrderedWalk(engine.log, STATE_FILTERS[state], below, after);
  const end = state === "ready" ? Math.min(below, engine.committedBelow) : 0;
  return new StreamWalk(engine.log, engine.name, after === undefined ? first : offsetIn(after), end);
}

function countAll(engine: Engine, state: MessageState): number {
  if (engine instanceof Stream) return state === "ready" ? engine.counts().ready : 0;
  return countMatching(engine.log, STATE_FILTERS[state]);
}

export interface CountRequest extends Pick<ListingRequest, "state" | "after" | "filter"> {
  /** From an earlier count, which this one goes on with. */
  readonly asOf: number | undefined;
}

export interface MessageCount {
  readonly count: number;
  readonly next: string | null;
  /** The sequence number below which messages were counted. */
  readonly asOf: number;
}

/** Runs on the queue's leader, and looks at as many messages as a listing does. */
export async function countMessages(hosted: HostedQueue, request: CountRequest): Promise<MessageCount> {
  const engine = requireEngine(hosted);
  const { log } = engine;
  const { state, after, filter, asOf = log.nextSequence } = request;
  if (matchesAll(filter) && after === undefined && asOf >= log.nextSequence)
    return { count: countAll(engine, state), next: null, asOf };
  const walk = walkOf(engine, state, asOf, after);
  let count = 0;
  const isAtEnd = await new Search(hosted, walk, filter, false).run(SHARES_PER_LISTING, () => ++count > 0);
  return { count, next: isAtEnd ? null : walk.cursor, asOf };
}

/** At most `PAGE_BYTES` of a body, in base64. */
export interface BodyPiece {
  readonly piece: string;
  readonly bodyLength: number;
}

/** Runs on the queue's leader. Resolves to null if the queue no longer has the message, in any state. */
export async function readBodyPiece(
  hosted: HostedQueue,
  { id, start }: { id: string; start: number },
): Promise<BodyPiece | null> {
  let found: BodyPiece | null = null;
  const { log } = requireEngine(hosted);
  const walks = hosted.isStream
    ? [new StreamWalk(log, hosted.name, offsetIn(id), offsetIn(id) + 1)]
    : Object.values(STATE_FILTERS).map(({ ranks }) => new ListedWalk(log, { ranks }, new Set([id])));
  for (const walk of walks) {
    await new Search(hosted, walk, {}, true).run(Infinity, (message) => {
      found = {
        piece: message.readBody().toString("base64", start, start + PAGE_BYTES),
        bodyLength: message.bodyLength,
      };
      return true;
    });
    if (found) break;
  }
  return found;
}

export function copyOf(message: Content & { isRedelivered?: boolean }, bodyBytes: number): MessageCopy {
  const { properties, propertiesStart, propertiesLength, bodyLength, isRedelivered = false } = message;
  return {
    ...message.readRoute(),
    properties: properties.bytes.toString("base64", propertiesStart, propertiesStart + propertiesLength),
    body: message.readBody(bodyBytes).toString("base64"),
    bodyLength,
    isRedelivered,
  };
}
