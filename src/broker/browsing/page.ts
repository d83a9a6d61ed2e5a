import { countOn, idOf, type MessageState, OrderedWalk, SHELVES } from "../../queue/walk.ts";
import type { HostedQueue } from "../hosted-queue.ts";
import { bodyOf, type Filter, ledQueue, Search } from "./search.ts";

const SHARES_PER_PAGE = 100;
const PAGE_BYTES = 4 * 2 ** 20;

export interface PageRequest {
  readonly state: MessageState;
  readonly after: string | undefined;
  readonly limit: number;
  readonly filter: Filter;
  /** How much of each body is wanted. */
  readonly bodyBytes: number;
}

/** A copy of a message that can travel as JSON. Its properties and body are in base64. */
export interface PageItem {
  readonly id: string;
  readonly exchange: string;
  readonly routingKey: string;
  readonly properties: string;
  readonly body: string;
  readonly bodyLength: number;
  readonly isRedelivered: boolean;
  readonly enqueuedAt: number;
  readonly deadline: number | null;
}

export interface Page {
  readonly items: readonly PageItem[];
  readonly next: string | null;
  readonly total: number;
}

/** Runs on the queue's leader. */
export async function readPage(hosted: HostedQueue, request: PageRequest): Promise<Page> {
  const { log } = ledQueue(hosted);
  const shelf = SHELVES[request.state];
  const walk = new OrderedWalk(log, shelf, log.rule?.committedBelow ?? Infinity, request.after);
  const items: PageItem[] = [];
  let bytes = 0;
  const isAtEnd = await new Search(hosted, walk, request.filter, true).run(SHARES_PER_PAGE, (message, place) => {
    const { properties, propertiesStart, propertiesLength } = message;
    const body = bodyOf(message).subarray(0, request.bodyBytes);
    bytes += propertiesLength + body.length;
    if (items.length === request.limit || (items.length > 0 && bytes > PAGE_BYTES)) return false;
    const deadline = place.chunk.deadline(place.slot);
    items.push({
      id: idOf(message),
      ...message.readRoute(),
      properties: properties.bytes.toString("base64", propertiesStart, propertiesStart + propertiesLength),
      body: body.toString("base64"),
      bodyLength: message.bodyLength,
      isRedelivered: message.isRedelivered,
      enqueuedAt: message.enqueuedAt,
      deadline: deadline === Infinity ? null : deadline,
    });
    return true;
  });
  return { items, next: isAtEnd ? null : walk.cursor, total: countOn(log, shelf) };
}
