import type { Block } from "../../bytes/block.ts";
import type { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Message } from "../../queue/message.ts";
import type { Outcome } from "../../queue/returns.ts";
import type { CommitResult } from "../../storage/commit.ts";
import type { Reader } from "../../stream/reading.ts";
import type { StreamRequest } from "../../stream/requests.ts";
import type { RemoteProcedure } from "../calls.ts";

export const OUTCOMES: readonly Outcome[] = ["ack", "requeue", "reject", "release", "return"];

/** Names a batch of publishes, so that a resent one is stored once. */
export interface BatchName {
  readonly run: string;
  readonly number: number;
  /** When the batch was begun, the sender had the outcomes of all below this. */
  readonly lowest: number;
  /** Set for a forwarder's messages: the batch that must have been taken whole before this one, or 0. */
  readonly after?: number | undefined;
  /** Other copies of its messages may have been delivered. */
  readonly mayRepeat?: boolean | undefined;
}

/**
 * A result that is in doubt may be followed by a final one. Of a refused batch, the first `taken` messages are stored.
 */
export interface BatchOutcome {
  readonly result: CommitResult;
  readonly taken?: number | undefined;
}

/**
 * How much the leader may send to one subscriber. The limits are totals since it subscribed, so they stay right however
 * many deliveries are in flight.
 */
export interface Credit {
  readonly subscriber: number;
  readonly maxCount: number;
  readonly maxSize: number;
  /** How many messages the subscriber has been handed. The last two fields are as of that moment. */
  readonly handedCount: number;
  readonly unackedCount: number;
  /** Its window is empty, so one message fits however large it is. */
  readonly fitsAnySize: boolean;
}

export type Request =
  | ({ operation: "subscribe"; subscriber: number } & Pick<
      Reader,
      "priority" | "isExclusive" | "id" | "reading" | "membership"
    >)
  | { operation: "ask"; request: StreamRequest }
  | { operation: "cancel" | "catch-up"; subscriber: number }
  | { operation: "touch"; isDeclared: boolean }
  | { operation: "get"; recipient: number }
  | { operation: "purge" | "counts" | "barrier" };

export interface LeaderRequest {
  readonly queue: string;
  readonly epoch: number;
  readonly request: Request;
}

export type AskLeader = RemoteProcedure<LeaderRequest, unknown>;

/** From a node with clients to the node that leads their queue. */
export type Upward =
  | { kind: "attach" | "detach" }
  | ({ kind: "publish" } & BatchName)
  /** `ranges` is a flat list of first tag, count and index of the outcome. */
  | { kind: "progress"; ranges: number[]; credits: Credit[] };

export type Downward =
  /** The queue is not led here, or no longer. Nothing more of this attachment will be heeded. */
  | { kind: "detached" }
  | ({ kind: "outcome"; number: number } & BatchOutcome)
  /** The queue has gained or lost its single active consumer. These subscribers are the active ones now. */
  | { kind: "active"; subscribers: number[] }
  /** The messages have consecutive tags. */
  | { kind: "deliver"; firstTag: number };

/**
 * The envelope of a message within an attachment, which is one `Uplink` with its `Downlink`. The clients' node numbers
 * its attachments by `epoch`, so that messages of an earlier one can be ignored.
 */
export type Attached<Type extends string, Body> = Body & { type: Type; queue: string; epoch: number };

const Flag = {
  persistent: 1,
  redelivered: 2,
  deadLetter: 4,
  queued: 8,
  mayRepeat: 16,
  mustFit: 32,
  envelope: 64,
  /** A stream's delivery, which has its next offset in place of a time to live. */
  offset: 128,
} as const;
const HEAD_BYTES = 28;

/** `recipient` is the subscriber that a delivery is for, or a negative number that a request to get has named. */
export function writeMessage(writer: ByteWriter, message: Message, recipient = 0): void {
  const { routeLength, propertiesLength, bodyLength, blindKeys } = message;
  const envelopeBytes = message.envelopeLength === 0 ? 0 : 4 + message.envelopeLength;
  const blindLength = envelopeBytes + (blindKeys === undefined ? 0 : blindKeys.length);
  let offset = writer.reserve(HEAD_BYTES + routeLength + propertiesLength + bodyLength + blindLength);
  const { block } = writer;
  const { view } = block;
  const hasOffset = recipient > 0 && message.nextOffset > 0;
  const flags =
    (message.isPersistent ? Flag.persistent : 0) |
    (message.isRedelivered ? Flag.redelivered : 0) |
    (message.isDeadLetter ? Flag.deadLetter : 0) |
    (message.wasQueued ? Flag.queued : 0) |
    (message.mayRepeat ? Flag.mayRepeat : 0) |
    (message.mustFit ? Flag.mustFit : 0) |
    (envelopeBytes === 0 ? 0 : Flag.envelope) |
    (hasOffset ? Flag.offset : 0);
  view.setInt32(offset, recipient, true);
  view.setUint8(offset + 4, flags);
  view.setUint8(offset + 5, message.priority);
  view.setUint16(offset + 6, routeLength, true);
  view.setUint32(offset + 8, propertiesLength, true);
  view.setUint32(offset + 12, bodyLength, true);
  view.setUint32(offset + 16, blindLength, true);
  view.setFloat64(offset + 20, hasOffset ? message.nextOffset : message.timeToLive, true);
  message.route.copyTo(block, (offset += HEAD_BYTES), message.routeStart, routeLength);
  message.properties.copyTo(block, (offset += routeLength), message.propertiesStart, propertiesLength);
  message.body.copyTo(block, (offset += propertiesLength), message.bodyStart, bodyLength);
  if (envelopeBytes !== 0) message.writeEnvelopeAt(block, offset + bodyLength);
  if (blindKeys !== undefined) block.bytes.set(blindKeys, offset + bodyLength + envelopeBytes);
}

export function readRecipient(block: Block, offset: number): number {
  return block.view.getInt32(offset, true);
}

/** Points `message` at the one that begins at `offset`, and returns where the next begins. */
export function readMessage(block: Block, offset: number, message: Message): number {
  const { view } = block;
  const flags = view.getUint8(offset + 4);
  message.isPersistent = (flags & Flag.persistent) !== 0;
  message.isRedelivered = (flags & Flag.redelivered) !== 0;
  message.isDeadLetter = (flags & Flag.deadLetter) !== 0;
  message.wasQueued = (flags & Flag.queued) !== 0;
  message.mayRepeat = (flags & Flag.mayRepeat) !== 0;
  message.mustFit = (flags & Flag.mustFit) !== 0;
  message.priority = view.getUint8(offset + 5);
  message.routeLength = view.getUint16(offset + 6, true);
  message.propertiesLength = view.getUint32(offset + 8, true);
  message.bodyLength = view.getUint32(offset + 12, true);
  message.nextOffset = 0;
  if ((flags & Flag.offset) === 0) message.timeToLive = view.getFloat64(offset + 20, true);
  else message.nextOffset = view.getFloat64(offset + 20, true);
  message.route = message.properties = message.body = block;
  message.routeStart = offset + HEAD_BYTES;
  message.propertiesStart = message.routeStart + message.routeLength;
  message.bodyStart = message.propertiesStart + message.propertiesLength;
  let blindStart = message.bodyStart + message.bodyLength;
  const end = blindStart + view.getUint32(offset + 16, true);
  message.envelopeLength = 0;
  if ((flags & Flag.envelope) !== 0) blindStart = message.readEnvelopeAt(block, blindStart);
  message.blindKeys = end === blindStart ? undefined : block.bytes.subarray(blindStart, end);
  return end;
}
