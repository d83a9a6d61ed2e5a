/** A key is this many bytes of a hash. Among a million keys, a new one is taken for an old one once in 10^23 times. */
export const KEY_BYTES = 12;

const WORDS = KEY_BYTES / 4;
/** Each grows by itself, so that no pause is long. */
const SHARDS = 64;
const FIRST_CAPACITY = 4;

interface Shard {
  words: Int32Array;
  count: number;
}

/** A set of hashes with no object for each: open addressing with linear probing. A key is given by where its bytes lie. */
export class KeySet {
  readonly #shards: (Shard | undefined)[] = [];
  /** The key in question. Its first word is odd, so a zero marks a free place. */
  readonly #key = new Int32Array(WORDS);

  has(view: DataView, offset: number): boolean {
    const { words } = this.#select(view, offset);
    return words[placeOf(words, this.#key, 0)] !== 0;
  }

  add(view: DataView, offset: number): void {
    const shard = this.#select(view, offset);
    if (shard.count * WORDS >= shard.words.length * 0.75) shard.words = doubled(shard.words);
    const place = placeOf(shard.words, this.#key, 0);
    if (shard.words[place] === 0) shard.count++;
    copyKey(this.#key, 0, shard.words, place);
  }

  delete(view: DataView, offset: number): void {
    const shard = this.#select(view, offset);
    const { words } = shard;
    const place = placeOf(words, this.#key, 0);
    if (words[place] === 0) return;
    shard.count--;
    words[place] = 0;
    // The keys that follow may have been pushed past the gap, where a search would no longer reach them.
    for (let next = after(words, place); words[next] !== 0; next = after(words, next)) {
      copyKey(words, next, this.#key, 0);
      words[next] = 0;
      copyKey(this.#key, 0, words, placeOf(words, this.#key, 0));
    }
  }

  #select(view: DataView, offset: number): Shard {
    const key = this.#key;
    for (let word = 0; word < WORDS; word++) key[word] = view.getInt32(offset + word * 4, true);
    key[0]! |= 1;
    return (this.#shards[key[2]! & (SHARDS - 1)] ??= { words: new Int32Array(FIRST_CAPACITY * WORDS), count: 0 });
  }
}

/** Where the key is, or else where it belongs. */
function placeOf(words: Int32Array, source: Int32Array, start: number): number {
  let place = (source[start + 1]! & (words.length / WORDS - 1)) * WORDS;
  for (; words[place] !== 0; place = after(words, place)) {
    let word = 0;
    while (word < WORDS && words[place + word] === source[start + word]) word++;
    if (word === WORDS) break;
  }
  return place;
}

function after(words: Int32Array, place: number): number {
  return (place + WORDS) % words.length;
}

function copyKey(source: Int32Array, start: number, target: Int32Array, place: number): void {
  for (let word = 0; word < WORDS; word++) target[place + word] = source[start + word]!;
}

function doubled(words: Int32Array): Int32Array {
  const grown = new Int32Array(words.length * 2);
  for (let start = 0; start < words.length; start += WORDS) {
    if (words[start] !== 0) copyKey(words, start, grown, placeOf(grown, words, start));
  }
  return grown;
}
