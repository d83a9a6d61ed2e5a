import { randomInt } from "node:crypto";
import type { Envelope, Matcher, Rule } from "./matcher.ts";

const DOT = 0x2e;

/**
 * One word of one or more patterns. It holds the bindings whose patterns end here, and is removed with its last use.
 */
class Node<Binding> {
  /** The word of a pattern that leads here. */
  readonly word: string;
  /** Whether the word is `#`, so that a match can consume any further word and stay at this node. */
  readonly loops: boolean;
  /** The children for literal words, by `#codeOf` the word, so that a key is matched without making substrings. */
  words: Map<number, Node<Binding>[]> | undefined = undefined;
  /** The children for the wildcards `*` and `#`. */
  star: Node<Binding> | undefined = undefined;
  hash: Node<Binding> | undefined = undefined;
  bindings: Set<Binding> | undefined = undefined;
  /** The number of bindings at this node and below it. */
  useCount = 0;
  /** The last step of a match that reached this node, so that no step lists it twice. */
  reachedAt = 0;

  constructor(word: string) {
    this.word = word;
    this.loops = word === "#";
  }

  child(word: string, code: number): Node<Binding> | undefined {
    return word === "*" ? this.star : word === "#" ? this.hash : this.literal(word, 0, word.length, code);
  }

  literal(text: string, start: number, end: number, code: number): Node<Binding> | undefined {
    const candidates = this.words?.get(code);
    if (candidates !== undefined) for (const node of candidates) if (isAt(node.word, text, start, end)) return node;
    return undefined;
  }

  setChild(word: string, code: number, child: Node<Binding> | undefined): void {
    if (word === "*") this.star = child;
    else if (word === "#") this.hash = child;
    else {
      const words = (this.words ??= new Map<number, Node<Binding>[]>());
      const candidates = (words.get(code) ?? []).filter((node) => node.word !== word).concat(child ?? []);
      if (candidates.length > 0) words.set(code, candidates);
      else words.delete(code);
    }
  }
}

/**
 * A trie of binding patterns. A match advances along all possible branches together, one word of the key at a time, so
 * no run of wildcards can make it backtrack.
 */
export class TopicMatcher<Binding extends Rule> implements Matcher<Binding> {
  readonly #root = new Node<Binding>("");
  /** Random, so that nobody can choose words that collide. */
  readonly #seed = randomInt(2 ** 30);
  #step = 0;
  /** The first `#count` are the nodes that the words so far lead to. Both lists are reused. */
  #reached: Node<Binding>[] = [];
  #previous: Node<Binding>[] = [];
  #count = 0;

  add(binding: Binding): void {
    let node = this.#root;
    for (const word of wordsOf(binding.routingKey)) {
      const code = this.#codeOf(word, 0, word.length);
      let child = node.child(word, code);
      if (!child) node.setChild(word, code, (child = new Node(word)));
      child.useCount++;
      node = child;
    }
    (node.bindings ??= new Set()).add(binding);
  }

  remove(binding: Binding): void {
    this.#reached = [];
    this.#previous = [];
    let node = this.#root;
    for (const word of wordsOf(binding.routingKey)) {
      const code = this.#codeOf(word, 0, word.length);
      const child = node.child(word, code)!;
      if (--child.useCount === 0) return node.setChild(word, code, undefined);
      node = child;
    }
    node.bindings?.delete(binding);
  }

  match({ keys }: Envelope, into: Binding[]): void {
    for (const key of keys) {
      this.#walk(key);
      for (let index = 0; index < this.#count; index++) {
        const { bindings } = this.#reached[index]!;
        if (bindings) for (const binding of bindings) into.push(binding);
      }
    }
  }

  #walk(key: string): void {
    this.#step++;
    this.#count = 0;
    this.#reach(this.#root);
    if (key === "") return;
    for (let start = 0, end = 0; start <= key.length && this.#count > 0; start = ++end) {
      while (end < key.length && key.charCodeAt(end) !== DOT) end++;
      this.#advance(key, start, end);
    }
  }

  #advance(key: string, start: number, end: number): void {
    const nodes = this.#reached;
    const count = this.#count;
    this.#reached = this.#previous;
    this.#previous = nodes;
    this.#count = 0;
    this.#step++;
    let code = -1;
    for (let index = 0; index < count; index++) {
      const node = nodes[index]!;
      if (node.loops) this.#reach(node);
      this.#reach(node.star);
      if (node.words === undefined) continue;
      if (code < 0) code = this.#codeOf(key, start, end);
      this.#reach(node.literal(key, start, end, code));
    }
  }

  /** `#` can stand for no word, so reaching a node reaches its `#` child too. */
  #reach(first: Node<Binding> | undefined): void {
    for (let node = first; node !== undefined && node.reachedAt !== this.#step; node = node.hash) {
      node.reachedAt = this.#step;
      this.#reached[this.#count++] = node;
    }
  }

  /** A word's hash: FNV-1a, cut to 30 bits so that V8 stores it as a small integer. */
  #codeOf(text: string, start: number, end: number): number {
    let code = this.#seed;
    for (let index = start; index < end; index++) code = Math.imul(code ^ text.charCodeAt(index), 0x0100_0193);
    return code >>> 2;
  }
}

function isAt(word: string, text: string, start: number, end: number): boolean {
  if (word.length !== end - start) return false;
  for (let index = start; index < end; index++)
    if (word.charCodeAt(index - start) !== text.charCodeAt(index)) return false;
  return true;
}

function wordsOf(key: string): string[] {
  return key === "" ? [] : key.split(".");
}
