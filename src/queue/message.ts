import { Block } from "../bytes/block.ts";
import { Content } from "../protocols/amqp091/content.ts";
import { decodeArray, fieldName } from "../protocols/amqp091/field-table.ts";
import { asArray, asText } from "../protocols/amqp091/field-value.ts";
import { PERSISTENT_MODE } from "../protocols/amqp091/properties.ts";
import type { Chunk } from "../storage/chunk.ts";
import { type Lane, STREAM_LANE } from "../storage/lane.ts";
import type { SharedBody } from "../storage/page.ts";

export const CC = fieldName("CC");

/** Offsets in a stored message. The route, properties, blind keys and body follow, the last unless it is shared. */
const ENQUEUED_AT = 0;
const PROPERTIES_LENGTH = 8;
const BLIND_KEYS_LENGTH = 12;
const ROUTE_LENGTH = 16;
const HEAD_BYTES = 18;
/** Bits of the route's length, which is at most 512. */
const MAY_REPEAT = 0x8000;
/** The message is in AMQP 1.0. The room of its blind keys then begins with its envelope, behind a length (4). */
const HAS_ENVELOPE = 0x2000;
const FROM_PUBLISHER = 0x4000;

/** The chunk must be resident. */
export function enqueuedAtOf(chunk: Chunk, slot: number): number {
  return chunk.block.view.getFloat64(chunk.payloadStart(slot) + ENQUEUED_AT, true);
}

/**
 * A message on its way through the broker: a view of bytes that lie in a socket's buffer or in a queue's log. One
 * instance is refilled for each message, so it is valid only during the call that it is passed to. `clone` keeps it.
 */
export class Message extends Content {
  isPersistent = false;
  priority = 0;
  /** From the `expiration` property, in milliseconds. */
  timeToLive = Infinity;
  /** The `BCC` header's encoded items. They route the message's dead letters, and no consumer sees them. */
  blindKeys: Buffer | undefined = undefined;
  /** Set if `body` is the whole of a shared body. */
  sharedBody: SharedBody | undefined = undefined;
  /** `body` is a block of its own that nobody will change, so it can become a shared body without a copy. */
  ownsBody = false;
  isDeadLetter = false;
  /** It is a dead letter or was moved. It may be returning to a queue that knows its key, so it is not deduplicated. */
  wasQueued = false;
  /** Another copy of it may have reached its queue, so even its first delivery is marked as redelivered. */
  mayRepeat = false;
  /** A queue without room refuses it, whatever its overflow mode. */
  mustFit = false;
  /**
   * Set by a forwarder, to one object for all its messages to one queue. Once the queue has refused one of them, it
   * refuses those that were already on their way too, so that none overtakes.
   */
  chain: object | undefined = undefined;

  // Set on a message that was read from a queue.
  /** Its body lies in a page, which never changes. */
  isStored = false;
  lane = 0;
  position = 0;
  isRedelivered = false;
  enqueuedAt = 0;
  storedFromPublisher = false;
  /** Of a delivery from a stream: the offset at which its consumer goes on. */
  nextOffset = 0;

  /** A client sent it to its queue, so any `x-death` in it tells of no loop of dead letters. */
  get isFromPublisher(): boolean {
    return !this.isDeadLetter && (!this.isStored || this.storedFromPublisher);
  }

  /** The keys of the `CC` header. */
  ccKeys(): string[] {
    return asArray(this.readHeader(CC))?.flatMap((key) => asText(key) ?? []) ?? [];
  }

  /** The keys that route the message besides its own. */
  extraKeys(): string[] {
    const blind = this.blindKeys ? decodeArray(this.blindKeys).flatMap((key) => asText(key) ?? []) : [];
    return [...this.ccKeys(), ...blind];
  }

  /** A copy that owns its bytes, apart from a body that never changes. */
  clone(): Message {
    const copy = Object.assign(new Message(), this);
    const keepsBody = this.ownsBody || this.sharedBody !== undefined;
    // A block that is on loan is never reused. This loan is not given back, so the garbage collector frees the body.
    if (keepsBody) this.body.loans++;
    const bodyLength = keepsBody ? 0 : this.bodyLength;
    const block = new Block(Buffer.allocUnsafe(this.routeLength + this.propertiesLength + bodyLength));
    copy.route = copy.properties = block;
    copy.routeStart = 0;
    copy.propertiesStart = this.routeLength;
    this.route.copyTo(block, 0, this.routeStart, this.routeLength);
    this.properties.copyTo(block, copy.propertiesStart, this.propertiesStart, this.propertiesLength);
    if (!keepsBody) {
      copy.body = block;
      copy.bodyStart = this.routeLength + this.propertiesLength;
      this.body.copyTo(block, copy.bodyStart, this.bodyStart, bodyLength);
    }
    copy.blindKeys = this.blindKeys && Buffer.from(this.blindKeys);
    if (this.envelopeLength > 0) copy.setEnvelope(Buffer.from(this.readEnvelope()));
    return copy;
  }

  /** Lets go of the bytes, so that an idle holder pins no buffer. */
  forget(): void {
    this.route = this.properties = this.body = this.envelope = Block.EMPTY;
    this.envelopeLength = 0;
    this.sharedBody = this.blindKeys = undefined;
    this.ownsBody = this.isStored = false;
  }

  appendTo(lane: Lane, sequence: number, now: number, deadline: number): void {
    const { routeLength, propertiesLength, blindKeys, envelopeLength } = this;
    const isInStream = lane.id === STREAM_LANE;
    const sharedBody = lane.isReplicated || isInStream ? undefined : this.sharedBody;
    const envelopeBytes = envelopeLength === 0 ? 0 : 4 + envelopeLength;
    const blindLength = envelopeBytes + (blindKeys === undefined ? 0 : blindKeys.length);
    const inlineLength = sharedBody === undefined ? this.bodyLength : 0;
    const length = HEAD_BYTES + routeLength + propertiesLength + blindLength + inlineLength;
    let offset = lane.append(length, isInStream ? length : this.bodyLength, sequence, deadline);
    const chunk = lane.tail!;
    const block = chunk.block;
    block.view.setFloat64(offset + ENQUEUED_AT, now, true);
    block.view.setUint32(offset + PROPERTIES_LENGTH, propertiesLength, true);
    block.view.setUint32(offset + BLIND_KEYS_LENGTH, blindLength, true);
    const bits =
      (this.mayRepeat ? MAY_REPEAT : 0) |
      (this.isFromPublisher ? FROM_PUBLISHER : 0) |
      (envelopeLength === 0 ? 0 : HAS_ENVELOPE);
    block.view.setUint16(offset + ROUTE_LENGTH, routeLength | bits, true);
    offset += HEAD_BYTES;
    this.route.copyTo(block, offset, this.routeStart, routeLength);
    offset += routeLength;
    this.properties.copyTo(block, offset, this.propertiesStart, propertiesLength);
    offset += propertiesLength;
    if (envelopeLength !== 0) this.writeEnvelopeAt(block, offset);
    if (blindKeys !== undefined) block.bytes.set(blindKeys, offset + envelopeBytes);
    if (sharedBody === undefined) this.body.copyTo(block, offset + blindLength, this.bodyStart, inlineLength);
    else lane.attach(chunk, chunk.count - 1, sharedBody);
  }

  /** The record must have been fetched, with its body. */
  readFrom(lane: Lane, chunk: Chunk, slot: number): this {
    const block = chunk.block;
    const start = chunk.payloadStart(slot);
    const blindLength = block.view.getUint32(start + BLIND_KEYS_LENGTH, true);
    this.enqueuedAt = block.view.getFloat64(start + ENQUEUED_AT, true);
    this.route = this.properties = block;
    this.routeStart = start + HEAD_BYTES;
    const routeWord = block.view.getUint16(start + ROUTE_LENGTH, true);
    this.routeLength = routeWord & ~(MAY_REPEAT | FROM_PUBLISHER | HAS_ENVELOPE);
    this.storedFromPublisher = (routeWord & FROM_PUBLISHER) !== 0;
    this.mayRepeat = routeWord >= MAY_REPEAT;
    this.propertiesStart = this.routeStart + this.routeLength;
    this.propertiesLength = block.view.getUint32(start + PROPERTIES_LENGTH, true);
    let blindStart = this.propertiesStart + this.propertiesLength;
    const blindEnd = blindStart + blindLength;
    this.envelopeLength = 0;
    if ((routeWord & HAS_ENVELOPE) !== 0) blindStart = this.readEnvelopeAt(block, blindStart);
    this.blindKeys = blindStart === blindEnd ? undefined : block.bytes.subarray(blindStart, blindEnd);
    const sharedBody = chunk.bodies?.get(slot);
    this.sharedBody = sharedBody;
    this.body = sharedBody === undefined ? block : sharedBody.block;
    this.bodyStart = sharedBody === undefined ? blindEnd : 0;
    this.bodyLength = chunk.size(slot);
    this.isStored = true;
    this.lane = lane.id;
    this.position = chunk.first + slot;
    this.isRedelivered = this.position < lane.takenBelow || chunk.deliveryCount(slot) > 0 || this.mayRepeat;
    return this;
  }

  /** Writes the envelope behind its length, as records and links between nodes have it. */
  writeEnvelopeAt(block: Block, offset: number): void {
    block.view.setUint32(offset, this.envelopeLength, true);
    this.envelope.copyTo(block, offset + 4, this.envelopeStart, this.envelopeLength);
  }

  /** Points the message at what `writeEnvelopeAt` wrote, and returns where that ends. */
  readEnvelopeAt(block: Block, offset: number): number {
    this.envelope = block;
    this.envelopeStart = offset + 4;
    this.envelopeLength = block.view.getUint32(offset, true);
    return this.envelopeStart + this.envelopeLength;
  }

  /** Fills in both fields from the properties, because a stored record has no separate copy of them. */
  readPriorityAndTimeToLive(): this {
    this.priority = this.readProperty("priority") ?? 0;
    this.timeToLive = Number(this.readProperty("expiration") ?? Infinity);
    return this;
  }

  /**
   * Readies a message of `lane` to be published as dead letters are. What was durable here must be durable there, even
   * if it was a transient message in a quorum queue.
   */
  prepareToPassOn(lane: Lane): void {
    this.readPriorityAndTimeToLive();
    this.isPersistent = lane.isDurable || this.readProperty("deliveryMode") === PERSISTENT_MODE;
    this.isDeadLetter = true;
    this.mayRepeat = this.isRedelivered;
  }
}
