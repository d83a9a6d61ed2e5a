import type { Envelope, Matcher, Rule } from "./matcher.ts";

class Node<Binding> {
  /** By literal word. */
  words: Map<string, Node<Binding>> | undefined = undefined;
  star: Node<Binding> | undefined = undefined;
  hash: Node<Binding> | undefined = undefined;
  bindings: Set<Binding> | undefined = undefined;
  /** The bindings here and below. */
  useCount = 0;
  /** The last step of a match at which the node was reached. */
  reachedAt = 0;
  /** Reached through `#`, so it takes any further word and stays. */
  readonly loops: boolean;

  constructor(loops: boolean) {
    this.loops = loops;
  }

  child(word: string): Node<Binding> | undefined {
    return word === "*" ? this.star : word === "#" ? this.hash : this.words?.get(word);
  }

  setChild(word: string, child: Node<Binding> | undefined): void {
    if (word === "*") this.star = child;
    else if (word === "#") this.hash = child;
    else if (child) (this.words ??= new Map()).set(word, child);
    else this.words?.delete(word);
  }
}

/** A trie of patterns. All branches advance together, one word at a time, so no run of wildcards can make it backtrack. */
export class TopicMatcher<Binding extends Rule> implements Matcher<Binding> {
  readonly #root = new Node<Binding>(false);
  #step = 0;

  add(binding: Binding): void {
    let node = this.#root;
    for (const word of wordsOf(binding.routingKey)) {
      let child = node.child(word);
      if (!child) node.setChild(word, (child = new Node(word === "#")));
      child.useCount++;
      node = child;
    }
    (node.bindings ??= new Set()).add(binding);
  }

  remove(binding: Binding): void {
    let node = this.#root;
    for (const word of wordsOf(binding.routingKey)) {
      const child = node.child(word)!;
      if (--child.useCount === 0) return node.setChild(word, undefined);
      node = child;
    }
    node.bindings?.delete(binding);
  }

  match({ keys }: Envelope, into: Binding[]): void {
    for (const key of keys) {
      for (const { bindings } of this.#walk(key)) if (bindings) for (const binding of bindings) into.push(binding);
    }
  }

  #walk(key: string): Node<Binding>[] {
    let nodes: Node<Binding>[] = [];
    this.#step++;
    this.#reach(this.#root, nodes);
    if (key === "") return nodes;
    for (let start = 0; start <= key.length && nodes.length > 0;) {
      const dot = key.indexOf(".", start);
      const end = dot < 0 ? key.length : dot;
      const next: Node<Binding>[] = [];
      let word: string | undefined;
      this.#step++;
      for (const node of nodes) {
        if (node.loops) this.#reach(node, next);
        this.#reach(node.star, next);
        if (node.words) this.#reach(node.words.get((word ??= key.slice(start, end))), next);
      }
      nodes = next;
      start = end + 1;
    }
    return nodes;
  }

  /** `#` can stand for no word, so reaching a node reaches its `#` child too. */
  #reach(first: Node<Binding> | undefined, into: Node<Binding>[]): void {
    for (let node = first; node !== undefined && node.reachedAt !== this.#step; node = node.hash) {
      node.reachedAt = this.#step;
      into.push(node);
    }
  }
}

function wordsOf(key: string): string[] {
  return key === "" ? [] : key.split(".");
}
