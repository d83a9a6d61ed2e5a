import { Block } from "../../bytes/block.ts";
import { getUint64, MalformedError } from "../../bytes/byte-reader.ts";

/** The byte in front of each value, which gives its type and width. */
// oxfmt-ignore
export const Code = {
  described: 0x00, null: 0x40, true: 0x41, false: 0x42, uint0: 0x43, ulong0: 0x44, list0: 0x45,
  ubyte: 0x50, byte: 0x51, smallUint: 0x52, smallUlong: 0x53, smallInt: 0x54, smallLong: 0x55, boolean: 0x56,
  ushort: 0x60, short: 0x61, uint: 0x70, int: 0x71, float: 0x72, char: 0x73, decimal32: 0x74,
  ulong: 0x80, long: 0x81, double: 0x82, timestamp: 0x83, decimal64: 0x84, decimal128: 0x94, uuid: 0x98,
  binary8: 0xa0, string8: 0xa1, symbol8: 0xa3, binary32: 0xb0, string32: 0xb1, symbol32: 0xb3,
  list8: 0xc0, map8: 0xc1, list32: 0xd0, map32: 0xd1, array8: 0xe0, array32: 0xf0,
} as const;

export const MAX_DEPTH = 64;
/** Setting this bit turns the code of a type with a one-byte size into that of the same type with a four-byte size. */
export const WIDE = 0x10;

const UNKNOWN = -2;
const SIZED = -1;
const WIDTHS = new Int8Array(256).fill(UNKNOWN);
for (const code of Object.values(Code)) {
  if (code !== Code.described) WIDTHS[code] = [0, 1, 2, 4, 8, 16][(code >> 4) - 4] ?? SIZED;
}

/** A descriptor may be a name in place of a number. Each row has the number of its first name, and counts up. */
// oxfmt-ignore
const NAMED_DESCRIPTORS = new Map<string, number>(
  Object.entries({
    0x10: "open:list begin:list attach:list flow:list transfer:list disposition:list detach:list end:list close:list",
    0x1d: "error:list",
    0x23: "received:list accepted:list rejected:list released:list modified:list source:list target:list",
    0x30: "coordinator:list",
    0x40: "sasl-mechanisms:list sasl-init:list sasl-challenge:list sasl-response:list sasl-outcome:list",
    0x70: "header:list delivery-annotations:map message-annotations:map properties:list application-properties:map " +
      "data:binary amqp-sequence:list amqp-value:* footer:map",
  }).flatMap(([first, names]) => names.split(" ").map((name, index) => [`amqp:${name}`, Number(first) + index] as const)),
);

export function descriptorNamed(name: string): number | undefined {
  return NAMED_DESCRIPTORS.get(name);
}

export function tooDeep(): MalformedError {
  return new MalformedError(`values nest deeper than the limit of ${MAX_DEPTH}`);
}

/**
 * Steps over encoded values without decoding or allocating. After each step, `code` is the value's type, and its data
 * lie from `start` to `position`. It throws `MalformedError` rather than pass its end.
 */
export class Cursor {
  block = Block.EMPTY;
  position = 0;
  end = 0;
  code = 0;
  /** Where the present value begins, with its code. */
  head = 0;
  start = 0;
  /** After `enter`: the items that `item` has yet to step over. */
  left = 0;

  static of(bytes: Buffer): Cursor {
    return new Cursor().over(new Block(bytes), 0, bytes.length);
  }

  over(block: Block, start: number, end: number): this {
    this.block = block;
    this.position = start;
    this.end = end;
    this.left = 0;
    return this;
  }

  get length(): number {
    return this.position - this.start;
  }

  get isText(): boolean {
    const code = this.code & ~WIDE;
    return code === Code.string8 || code === Code.symbol8;
  }

  get isBinary(): boolean {
    return (this.code & ~WIDE) === Code.binary8;
  }

  /** A described value is one step, and its data are its descriptor and its value. */
  next(): number {
    const head = this.position;
    const code = this.byte();
    if (code === Code.described) this.#skipDescribed();
    else this.stepAs(code);
    this.head = head;
    return this.code;
  }

  /** The next item of a list or map. Those that a list leaves out at its end are null. */
  item(): number {
    if (this.left === 0) {
      this.head = this.start = this.position;
      return (this.code = Code.null);
    }
    this.left--;
    return this.next();
  }

  /** Steps over data that have no code of their own, as in an array. */
  stepAs(code: number): void {
    let width = WIDTHS[code]!;
    if (width === UNKNOWN) throw new MalformedError(`unknown type code 0x${code.toString(16)}`);
    if (width === SIZED) width = this.size(code);
    this.start = this.#skip(width);
    this.code = code;
  }

  byte(): number {
    return this.block.view.getUint8(this.#skip(1));
  }

  /** A size or count, as wide as values of this code have them. */
  size(code: number): number {
    return (code & WIDE) === 0 ? this.byte() : this.block.view.getUint32(this.#skip(4));
  }

  /** Steps over the first half of a described value, and returns its number. */
  descriptor(): number {
    if (this.byte() !== Code.described) throw new MalformedError("expected a described value");
    this.stepAs(this.byte());
    return this.isText ? (descriptorNamed(this.text()) ?? -1) : this.unsigned(-1);
  }

  /** Points this cursor at the items of the list, or with `Code.map8` the map, that `outer` is on. Null is empty. */
  enter(outer: Cursor, kind: number = Code.list8): this {
    const { code } = outer;
    this.over(outer.block, outer.start, outer.position);
    if (code === Code.null || (code === Code.list0 && kind === Code.list8)) return this;
    if ((code & ~WIDE) !== kind) throw new MalformedError(`expected a ${kind === Code.map8 ? "map" : "list"}`);
    this.left = this.size(code);
    if (this.left > this.end - this.position) throw new MalformedError("a list or map has more items than bytes");
    if (kind === Code.map8 && this.left % 2 !== 0) throw new MalformedError("a map has a key without a value");
    return this;
  }

  /** The present value, which must be an unsigned integer or null. It is exact up to 2^53. */
  unsigned(ifNull: number): number {
    const { view } = this.block;
    switch (this.code) {
      case Code.uint:
        return view.getUint32(this.start);
      case Code.smallUint:
      case Code.smallUlong:
      case Code.ubyte:
        return view.getUint8(this.start);
      case Code.uint0:
      case Code.ulong0:
        return 0;
      case Code.null:
        return ifNull;
      case Code.ushort:
        return view.getUint16(this.start);
      case Code.ulong:
        return getUint64(view, this.start);
      default:
        throw new MalformedError("expected an unsigned integer");
    }
  }

  /** The present value, which must be a boolean. Null is false. */
  flag(): boolean {
    const { code } = this;
    if (code === Code.null || code === Code.false) return false;
    if (code === Code.true) return true;
    if (code !== Code.boolean) throw new MalformedError("expected a boolean");
    return this.block.view.getUint8(this.start) !== 0;
  }

  text(): string {
    return this.block.bytes.toString("utf8", this.start, this.position);
  }

  /** A view of the present value's data. */
  bytes(): Buffer {
    return this.block.bytes.subarray(this.start, this.position);
  }

  #skip(count: number): number {
    const start = this.position;
    if (count > this.end - start) throw new MalformedError(`needs ${count} more bytes but has ${this.end - start}`);
    this.position = start + count;
    return start;
  }

  #skipDescribed(): void {
    const start = this.position;
    for (let values = 2, depth = 1; values > 0; values--) {
      const code = this.byte();
      if (code !== Code.described) this.stepAs(code);
      else if (++depth > MAX_DEPTH) throw tooDeep();
      else values += 2;
    }
    this.code = Code.described;
    this.start = start;
  }
}
