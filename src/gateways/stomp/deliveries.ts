import { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Message } from "../../queue/message.ts";
import { canWriteHeader, escape } from "../../stomp/escaping.ts";
import { LF, NUL } from "../../stomp/frame.ts";
import { toHeaders } from "./headers.ts";
import type { Output } from "./output.ts";

const BLANK_LINE = (LF << 8) | LF;
const FRAME_END = (NUL << 8) | LF;
const ZERO = "0".charCodeAt(0);
const SPECIAL = /[\0\n\r:\\]/;

/**
 * Writes one subscription's MESSAGE frames. The head is kept for as long as route and properties repeat, so that most
 * messages cost two comparisons and some copies.
 */
export class Deliveries {
  readonly #output: Output;
  readonly #firstLines: string;
  /** Each of these is followed by the delivery tag. The second is empty if there is no `ack` header. */
  readonly #idLine: Block;
  readonly #ackLine: Block;
  /** The route and properties that the head was made from. */
  readonly #source = new ByteWriter();
  #wasRedelivered = false;
  /** Up to the value of `content-length`. */
  #head = Block.EMPTY;

  constructor(output: Output, subscriptionId: string | undefined, idPrefix: string, needsAcks: boolean) {
    this.#output = output;
    this.#firstLines = `MESSAGE\n${subscriptionId === undefined ? "" : this.#line("subscription", subscriptionId)}`;
    this.#idLine = new Block(Buffer.from(`\nmessage-id:${idPrefix}`));
    this.#ackLine = needsAcks && output.version === "1.2" ? new Block(Buffer.from(`\nack:${idPrefix}`)) : Block.EMPTY;
  }

  deliver(tag: number, message: Message): void {
    if (!this.#hasHeadFor(message)) this.#makeHead(message);
    const head = this.#head;
    const idLine = this.#idLine;
    const ackLine = this.#ackLine;
    const { bodyLength } = message;
    const lengthDigits = countDigits(bodyLength);
    const tagDigits = countDigits(tag);
    const idBytes = idLine.length + tagDigits + (ackLine.length === 0 ? 0 : ackLine.length + tagDigits);

    const writer = this.#output.begin(head.length + lengthDigits + idBytes + bodyLength + 4);
    writeDigits(writer.copy(head, 0, head.length), bodyLength, lengthDigits);
    writeDigits(writer.copy(idLine, 0, idLine.length), tag, tagDigits);
    if (ackLine.length > 0) writeDigits(writer.copy(ackLine, 0, ackLine.length), tag, tagDigits);
    this.#output.end(writer.uint16(BLANK_LINE).copy(message.body, message.bodyStart, bodyLength).uint16(FRAME_END));
  }

  #hasHeadFor(message: Message): boolean {
    const { block, length } = this.#source;
    const { routeLength, propertiesLength } = message;
    return (
      length === routeLength + propertiesLength &&
      this.#wasRedelivered === message.isRedelivered &&
      block.equals(0, message.route, message.routeStart, routeLength) &&
      block.equals(routeLength, message.properties, message.propertiesStart, propertiesLength)
    );
  }

  #makeHead(message: Message): void {
    let text = this.#firstLines;
    toHeaders(message, (name, value) => (text += this.#line(name, value)));
    this.#head = new Block(Buffer.from(`${text}redelivered:${message.isRedelivered}\ncontent-length:`));
    this.#wasRedelivered = message.isRedelivered;
    this.#source.length = 0;
    this.#source.copy(message.route, message.routeStart, message.routeLength);
    this.#source.copy(message.properties, message.propertiesStart, message.propertiesLength);
  }

  /** A header that the version cannot express is left out, so that the message still arrives. */
  #line(name: string, value: string): string {
    if (name !== "" && !SPECIAL.test(name) && !SPECIAL.test(value)) return `${name}:${value}\n`;
    const { version } = this.#output;
    if (canWriteHeader(version, name, value)) return `${escape(name, version)}:${escape(value, version)}\n`;
    return name === "destination" ? this.#line(name, value.replaceAll(/[\0\n\r]/g, encodeURIComponent)) : "";
  }
}

function countDigits(value: number): number {
  let count = 1;
  for (let limit = 10; value >= limit; limit *= 10) count++;
  return count;
}

function writeDigits(writer: ByteWriter, value: number, count: number): void {
  const start = writer.reserve(count);
  const { view } = writer.block;
  for (let at = start + count - 1, rest = value; at >= start; at--) {
    const tens = Math.floor(rest / 10);
    view.setUint8(at, ZERO + rest - tens * 10);
    rest = tens;
  }
}
