import type { DeliveryOwner, DeliveryVisitor, Reach } from "./unacked.ts";

/** Each delivery is three numbers: its tag, its position, and its size and lane in one. */
const STRIDE = 3;
/**
 * A delivery's lane number is `epoch * LANES_PER_EPOCH + lane`, where the epoch tells which leader it came from. With a
 * size of up to 512 MiB, that fills the 53 bits of a number.
 */
export const LANES_PER_EPOCH = 1024;
export const EPOCHS = 8192;
const LANES = LANES_PER_EPOCH * EPOCHS;
const SMALLEST_CAPACITY = 8;
/** An emptied list keeps this much, so that a steady flow does not allocate. */
const KEPT_CAPACITY = 4096;
const NO_NUMBERS = new Float64Array(0);

/** Some unacked deliveries in order of tag, with no object for any of them. `Unacked` documents the operations. */
export class UnackedPage {
  count = 0;
  #numbers: Float64Array;
  /** Settled deliveries leave a hole here until the list is next packed. */
  #holders: (DeliveryOwner | undefined)[];
  #start = 0;
  #end = 0;

  constructor(capacity: number) {
    this.#numbers = capacity === 0 ? NO_NUMBERS : new Float64Array(capacity * STRIDE);
    this.#holders = Array<DeliveryOwner | undefined>(capacity);
  }

  /** There must be a delivery. */
  get lastTag(): number {
    return this.#numbers[(this.#end - 1) * STRIDE]!;
  }

  /** Whether it holds neighbouring messages of one holder, under consecutive tags. */
  get isRun(): boolean {
    const numbers = this.#numbers;
    for (let index = this.#start + 1; index < this.#end; index++) {
      const offset = index * STRIDE;
      const before = offset - STRIDE;
      if (this.#holders[index] !== this.#holders[index - 1]) return false;
      if (numbers[offset] !== numbers[before]! + 1 || numbers[offset + 1] !== numbers[before + 1]! + 1) return false;
      if ((numbers[offset + 2]! - numbers[before + 2]!) % LANES !== 0) return false;
    }
    return true;
  }

  holderOf(tag: number): DeliveryOwner | undefined {
    const index = this.#indexOf(tag);
    return index < 0 ? undefined : this.#holders[index];
  }

  add(tag: number, holder: DeliveryOwner, lane: number, position: number, size: number): void {
    if (this.#end * STRIDE === this.#numbers.length) this.#makeRoom();
    const offset = this.#end * STRIDE;
    this.#numbers[offset] = tag;
    this.#numbers[offset + 1] = position;
    this.#numbers[offset + 2] = size * LANES + lane;
    this.#holders[this.#end++] = holder;
    this.count++;
  }

  remove(tag: number, reach: Reach, visitor: DeliveryVisitor): boolean {
    const index = this.#indexOf(tag);
    if (index < 0) return false;
    const only = reach === "same holder" ? this.#holders[index] : undefined;
    this.#removeRange(reach === false ? index : this.#start, index + 1, visitor, only);
    return true;
  }

  removeUpTo(tag: number, visitor: DeliveryVisitor): void {
    let end = this.#start;
    while (end < this.#end && this.#numbers[end * STRIDE]! <= tag) end++;
    this.#removeRange(this.#start, end, visitor);
  }

  removeAll(visitor: DeliveryVisitor, only?: DeliveryOwner): void {
    this.#removeRange(this.#start, this.#end, visitor, only);
  }

  /** Gives back memory, so that a few old deliveries do not each keep a whole page. */
  shrinkIfSparse(): void {
    if (this.count * STRIDE * 8 < this.#numbers.length) this.#pack(new Float64Array(this.count * STRIDE));
  }

  hasUpTo(tag: number, test: (holder: DeliveryOwner) => boolean): boolean {
    for (let index = this.#start; index < this.#end && this.#numbers[index * STRIDE]! <= tag; index++) {
      const holder = this.#holders[index];
      if (holder && test(holder)) return true;
    }
    return false;
  }

  #removeRange(from: number, to: number, visitor: DeliveryVisitor, only?: DeliveryOwner): void {
    const numbers = this.#numbers;
    const holders = this.#holders;
    for (let index = from; index < to; index++) {
      const holder = holders[index];
      if (holder === undefined || (only !== undefined && holder !== only)) continue;
      holders[index] = undefined;
      this.count--;
      const sizeAndLane = numbers[index * STRIDE + 2]!;
      const size = Math.floor(sizeAndLane / LANES);
      visitor.visit(numbers[index * STRIDE]!, holder, sizeAndLane - size * LANES, numbers[index * STRIDE + 1]!, size);
    }
    while (this.#start < this.#end && holders[this.#start] === undefined) this.#start++;
    while (this.#start < this.#end && holders[this.#end - 1] === undefined) this.#end--;
    if (this.count > 0) return;
    this.#start = this.#end = 0;
    if (holders.length > KEPT_CAPACITY) {
      this.#numbers = NO_NUMBERS;
      this.#holders = [];
    }
  }

  #indexOf(tag: number): number {
    const numbers = this.#numbers;
    let low = this.#start;
    let high = this.#end;
    if (low === high) return -1;
    // Tags are usually consecutive, which makes this guess exact.
    const guess = low + (tag - numbers[low * STRIDE]!);
    if (guess >= low && guess < high && numbers[guess * STRIDE] === tag) low = high = guess;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (numbers[middle * STRIDE]! < tag) low = middle + 1;
      else high = middle;
    }
    return low < this.#end && numbers[low * STRIDE] === tag && this.#holders[low] !== undefined ? low : -1;
  }

  #makeRoom(): void {
    const length = Math.max(SMALLEST_CAPACITY, Math.ceil(this.count * 1.5)) * STRIDE;
    this.#pack(length > this.#numbers.length ? new Float64Array(length) : this.#numbers);
  }

  /** Closes the holes, so that one old delivery does not make the list grow with all that came after it. */
  #pack(numbers: Float64Array): void {
    const previous = this.#numbers;
    const holders = this.#holders;
    let kept = 0;
    for (let index = this.#start; index < this.#end; index++) {
      const holder = holders[index];
      if (holder === undefined) continue;
      holders[index] = undefined;
      holders[kept] = holder;
      for (let part = 0; part < STRIDE; part++) numbers[kept * STRIDE + part] = previous[index * STRIDE + part]!;
      kept++;
    }
    if (numbers.length < previous.length) holders.length = kept;
    this.#numbers = numbers;
    this.#start = 0;
    this.#end = kept;
  }
}
