import { crc32 } from "@node-rs/crc32";
import { Block } from "../../bytes/block.ts";
import { getUint64 } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { AmqpError } from "../../protocols/amqp091/errors.ts";
import { BASIC_CLASS, CONTENT_HEAD_BYTES } from "../../protocols/amqp091/frames.ts";
import { Message } from "../../queue/message.ts";
import { checkMessageSize } from "../../session/publisher.ts";
import type { Inbox } from "../../sockets/inbox.ts";

/** Method code and a reserved short come before the route of `basic.publish`. */
const ROUTE_OFFSET = 6;
/** A larger body gets its checksum piece by piece as it arrives. A smaller one gets it in one go, if it is stored. */
const CHECKSUMMED_BODY_BYTES = 16 * 2 ** 20;

/** The bodies that one connection has begun and not finished. */
export interface BodyBudget {
  readonly maxMessageBytes: number;
  readonly inbox: Inbox;
  reservedBytes: number;
}

/**
 * Puts one channel's published message together from its frames. Where it can, it leaves the bytes in the socket's read
 * buffer, so `detach` must be called before that is reused.
 */
export class IncomingMessage {
  readonly message = new Message();
  isMandatory = false;
  expects: "method" | "header" | "body" = "method";
  readonly #budget: BodyBudget;
  #receivedBytes = 0;
  /** What the body in hand adds to the connection's `reservedBytes`. */
  #declaredBytes = 0;
  /** The start of a body, until the node's input budget has room for the whole of it. */
  #firstParts: ByteWriter | undefined = undefined;
  /** Whether route or properties lie in a buffer that will be reused. */
  #borrows = false;

  constructor(budget: BodyBudget) {
    this.#budget = budget;
  }

  /** Takes the payload of a `basic.publish` frame. */
  begin(block: Block, start: number, end: number): void {
    const view = block.view;
    const route = start + ROUTE_OFFSET;
    const key = route < end ? route + 1 + view.getUint8(route) : end;
    const flags = key < end ? key + 1 + view.getUint8(key) : end;
    if (flags !== end - 1) throw new AmqpError("FRAME_ERROR", "malformed basic.publish: its arguments do not fill it");
    const bits = view.getUint8(flags);
    if ((bits & 2) !== 0) throw new AmqpError("NOT_IMPLEMENTED", "immediate=true");
    this.isMandatory = (bits & 1) !== 0;
    this.message.route = block;
    this.message.routeStart = route;
    this.message.routeLength = flags - route;
    this.#borrows = true;
    this.expects = "header";
  }

  /** Returns whether the message is complete. */
  addHeader(block: Block, start: number, end: number): boolean {
    if (this.expects !== "header") throw this.unexpected("content header");
    if (end - start < CONTENT_HEAD_BYTES) throw new AmqpError("FRAME_ERROR", "content header is cut short");
    const classId = block.view.getUint16(start);
    if (classId !== BASIC_CLASS) throw this.unexpected(`one for class ${classId}`);
    const { message } = this;
    const size = getUint64(block.view, start + 4);
    checkMessageSize(size, this.#budget.maxMessageBytes);
    message.properties = block;
    message.propertiesStart = start + CONTENT_HEAD_BYTES;
    message.propertiesLength = end - message.propertiesStart;
    message.bodyLength = size;
    this.#receivedBytes = 0;
    this.#borrows = true;
    this.expects = "body";
    return size === 0 && this.addBody(block, end, end);
  }

  /** Returns whether the message is complete. */
  addBody(block: Block, start: number, end: number): boolean {
    if (this.expects !== "body") throw this.unexpected("content body");
    const { message } = this;
    if (this.#receivedBytes > 0 || end - start !== message.bodyLength) return this.#addPart(block, start, end - start);
    this.#releaseBody();
    message.body = block;
    message.bodyStart = start;
    this.expects = "method";
    return true;
  }

  /** Call this before the buffers that frames came in are reused. */
  detach(): void {
    const { message } = this;
    if (this.expects === "method") return this.abandon();
    if (!this.#borrows) return;
    this.#borrows = false;
    const propertiesLength = this.expects === "body" ? message.propertiesLength : 0;
    const kept = new Block(Buffer.allocUnsafe(message.routeLength + propertiesLength));
    message.route.copyTo(kept, 0, message.routeStart, message.routeLength);
    message.properties.copyTo(kept, message.routeLength, message.propertiesStart, propertiesLength);
    message.route = message.properties = kept;
    message.routeStart = 0;
    message.propertiesStart = message.routeLength;
  }

  abandon(): void {
    this.#releaseBody();
    this.message.forget();
    this.expects = "method";
  }

  unexpected(found: string): AmqpError {
    const expected = { method: "method frame", header: "content header for class 60", body: "content body" };
    return new AmqpError("UNEXPECTED_FRAME", `expected ${expected[this.expects]}, got ${found} instead`);
  }

  #addPart(block: Block, start: number, length: number): boolean {
    const { message } = this;
    if (this.#receivedBytes + length > message.bodyLength) {
      throw new AmqpError("UNEXPECTED_FRAME", `content body is longer than the ${message.bodyLength} bytes declared`);
    }
    if (length === 0) return false;
    if (this.#receivedBytes === 0) this.#beginBody();
    const { account } = this.#budget.inbox;
    const isLast = this.#receivedBytes + length === message.bodyLength;
    if (!message.ownsBody && (isLast || account.mayReserve)) this.#reserveBody();
    if (message.ownsBody) this.#fill(this.#receivedBytes, block, start, length);
    else (this.#firstParts ??= new ByteWriter(account)).copy(block, start, length);
    this.#receivedBytes += length;
    if (isLast) this.expects = "method";
    return isLast;
  }

  #fill(offset: number, block: Block, start: number, length: number): void {
    const { body } = this.message;
    block.copyTo(body, offset, start, length);
    // Storage may need the checksum, and computing it for the whole body at once would hold up other clients.
    if (body.length > CHECKSUMMED_BODY_BYTES)
      body.checksum = crc32(block.bytes.subarray(start, start + length), body.checksum);
  }

  #beginBody(): void {
    const { bodyLength } = this.message;
    this.#releaseBody();
    const limit = Math.max(4 * this.#budget.maxMessageBytes, 2 ** 29);
    if (this.#budget.reservedBytes + bodyLength > limit) {
      throw new AmqpError("RESOURCE_ERROR", `unfinished messages on one connection exceed the limit of ${limit} bytes`);
    }
    this.#declaredBytes = bodyLength;
    this.#budget.reservedBytes += bodyLength;
  }

  #reserveBody(): void {
    const { message } = this;
    message.body = this.#budget.inbox.account.reserve(message.bodyLength);
    message.bodyStart = 0;
    message.ownsBody = true;
    if (this.#receivedBytes === 0) return;
    this.#fill(0, this.#firstParts!.block, 0, this.#receivedBytes);
    this.#firstParts!.release();
  }

  #releaseBody(): void {
    if (this.#declaredBytes === 0) return;
    this.#budget.reservedBytes -= this.#declaredBytes;
    this.#declaredBytes = 0;
    this.#firstParts?.release();
    if (this.message.ownsBody) this.#budget.inbox.account.unreserve(this.message.body);
    this.message.ownsBody = false;
  }
}
