import type { Content } from "../../protocols/amqp091/content.ts";
import { countMatching, idOf, ListedWalk, type MessageState, OrderedWalk, STATE_FILTERS } from "../../queue/walk.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { type Filter, matchesAll } from "./filter.ts";
import { requireLocalQueue, Search } from "./search.ts";

const SHARES_PER_LISTING = 100;
export const PAGE_BYTES = 4 * 2 ** 20;

export interface ListingRequest {
  readonly state: MessageState;
  readonly after: string | undefined;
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
  const { log } = requireLocalQueue(hosted);
  const stateFilter = STATE_FILTERS[request.state];
  const walk = new OrderedWalk(log, stateFilter, log.rule?.committedBelow ?? Infinity, request.after);
  const items: ListedMessage[] = [];
  let bytes = 0;
  const isAtEnd = await new Search(hosted, walk, request.filter, true).run(SHARES_PER_LISTING, (message, place) => {
    bytes += message.propertiesLength + Math.min(message.bodyLength, request.bodyBytes);
    if (items.length === request.limit || (items.length > 0 && bytes > PAGE_BYTES)) return false;
    const deadline = place.chunk.deadline(place.slot);
    items.push({
      id: idOf(message),
      ...copyOf(message, request.bodyBytes),
      enqueuedAt: message.enqueuedAt,
      deadline: deadline === Infinity ? null : deadline,
    });
    return true;
  });
  return { items, next: isAtEnd ? null : walk.cursor, total: countMatching(log, stateFilter) };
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
  const { log } = requireLocalQueue(hosted);
  const { state, after, filter, asOf = log.nextSequence } = request;
  if (matchesAll(filter) && after === undefined && asOf >= log.nextSequence)
    return { count: countMatching(log, STATE_FILTERS[state]), next: null, asOf };
  const walk = new OrderedWalk(log, STATE_FILTERS[state], asOf, after);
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
  for (const stateFilter of Object.values(STATE_FILTERS)) {
    const walk = new ListedWalk(requireLocalQueue(hosted).log, { ranks: stateFilter.ranks }, new Set([id]));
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
