/** A key is this many bytes of a hash. Among a million keys, a new one is taken for an old one once in 10^23 times. */
export const KEY_BYTES = 12;
const KEY_WORDS = KEY_BYTES / 4;
/** Each shard is rehashed alone, which keeps the pause short. */
const SHARDS = 64;
const FIRST_CAPACITY = 4;
const WORD_RANGE = 2 ** 32;

interface Shard {
  words: Int32Array;
  count: number;
}

/**
 * A set of hashes with no object for each: open addressing with linear probing. A key is given by where its bytes lie.
 *
 * Given `isCurrent`, it keeps a whole number with each key. A key whose number fails that test counts as absent, and
 * its place is taken back when the set next runs out of room.
 */
export class KeySet {
  readonly #shards: (Shard | undefined)[] = [];
  readonly #isCurrent: ((value: number) => boolean) | undefined;
  /** Scratch space for the key being looked up. Its first word is made odd, so that a zero can mark a free place. */
  readonly #item: Int32Array;

  constructor(isCurrent?: (value: number) => boolean) {
    this.#isCurrent = isCurrent;
    this.#item = new Int32Array(isCurrent ? KEY_WORDS + 2 : KEY_WORDS);
  }

  has(view: DataView, offset: number): boolean {
    const { words } = this.#select(view, offset);
    return this.#holdsKey(words, this.#placeOf(words, this.#item, 0));
  }

  add(view: DataView, offset: number, value = 0): void {
    const item = this.#item;
    const shard = this.#select(view, offset);
    if (shard.count * item.length >= shard.words.length * 0.75) this.#rebuild(shard);
    if (this.#isCurrent) item.set([value / WORD_RANGE, value % WORD_RANGE], KEY_WORDS);
    const place = this.#placeOf(shard.words, item, 0);
    if (shard.words[place] === 0) shard.count++;
    this.#copy(item, 0, shard.words, place);
  }

  delete(view: DataView, offset: number): void {
    const item = this.#item;
    const shard = this.#select(view, offset);
    const { words } = shard;
    const place = this.#placeOf(words, item, 0);
    if (words[place] === 0) return;
    shard.count--;
    words[place] = 0;
    // The keys that follow may have been pushed past the gap, where a search would no longer reach them.
    for (let next = this.#after(words, place); words[next] !== 0; next = this.#after(words, next)) {
      this.#copy(words, next, item, 0);
      words[next] = 0;
      this.#copy(item, 0, words, this.#placeOf(words, item, 0));
    }
  }

  #select(view: DataView, offset: number): Shard {
    const item = this.#item;
    for (let word = 0; word < KEY_WORDS; word++) item[word] = view.getInt32(offset + word * 4, true);
    item[0]! |= 1;
    return (this.#shards[item[2]! & (SHARDS - 1)] ??= {
      words: new Int32Array(FIRST_CAPACITY * item.length),
      count: 0,
    });
  }

  #holdsKey(words: Int32Array, place: number): boolean {
    if (words[place] === 0) return false;
    return this.#isCurrent?.(words[place + KEY_WORDS]! * WORD_RANGE + (words[place + KEY_WORDS + 1]! >>> 0)) ?? true;
  }

  /** Where the key is, or else where it belongs. */
  #placeOf(words: Int32Array, source: Int32Array, start: number): number {
    const stride = this.#item.length;
    let place = (source[start + 1]! & (words.length / stride - 1)) * stride;
    for (; words[place] !== 0; place = this.#after(words, place)) {
      let word = 0;
      while (word < KEY_WORDS && words[place + word] === source[start + word]) word++;
      if (word === KEY_WORDS) break;
    }
    return place;
  }

  #after(words: Int32Array, place: number): number {
    return (place + this.#item.length) % words.length;
  }

  #copy(source: Int32Array, start: number, target: Int32Array, place: number): void {
    for (let word = 0; word < this.#item.length; word++) target[place + word] = source[start + word]!;
  }

  /** Moves the keys that still count to a table that they fill to a half at most. */
  #rebuild(shard: Shard): void {
    const { words } = shard;
    const stride = this.#item.length;
    const kept: number[] = [];
    for (let start = 0; start < words.length; start += stride) if (this.#holdsKey(words, start)) kept.push(start);
    let capacity = FIRST_CAPACITY;
    while (capacity < kept.length * 2) capacity *= 2;
    shard.words = new Int32Array(capacity * stride);
    shard.count = kept.length;
    for (const start of kept) this.#copy(words, start, shard.words, this.#placeOf(shard.words, words, start));
  }
}
