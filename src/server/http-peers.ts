import type { MultiNode } from "../cluster/multi-node.ts";
import type { Observation, Observer, Query, Subject } from "../gateways/http/observation/observer.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Timer } from "../runtime/clock.ts";

/** A long answer goes in pages, so that neither node stalls on it and messages can pass it on the link. */
const PAGE_ITEMS = 500;
const ANSWER_MILLISECONDS = 5000;

interface ReadingBatch {
  readonly items: Observation<Subject>[];
  /** The cursor for the next page, if there is one. */
  readonly next?: number;
}

/**
 * Lets peers query this node's `Observer`, and gives this node an `Observer` for each peer. The rest of a long answer
 * is kept only until it is fetched or expires.
 */
export class PeerObservers {
  readonly #cluster: MultiNode;
  readonly #local: Observer;
  readonly #remainders = new Map<number, { items: ReadingBatch["items"]; start: number; expiry: Timer }>();
  readonly #begin: (node: string, request: { subject: Subject; query: Query }) => Promise<ReadingBatch>;
  readonly #continue: (node: string, cursor: number) => Promise<ReadingBatch>;
  readonly #close: (node: string, request: { names: readonly string[]; reason: string }) => Promise<void>;
  #lastCursor = 0;

  constructor(cluster: MultiNode, local: Observer) {
    const { calls } = cluster.parts;
    this.#cluster = cluster;
    this.#local = local;
    this.#begin = calls.define("observe", async ({ subject, query }) =>
      this.#page(await local.observe(subject, query), 0),
    );
    this.#continue = calls.define("observe-more", (cursor) => {
      const remainder = this.#remainders.get(cursor);
      if (!remainder) throw new BrokerError("unavailable", "the rest of the answer has expired");
      this.#remainders.delete(cursor);
      remainder.expiry.cancel();
      return this.#page(remainder.items, remainder.start);
    });
    this.#close = calls.define("close-connections", ({ names, reason }) => local.closeConnections(names, reason));
  }

  /** One for each member, running or not, and this node's first. */
  all(): Observer[] {
    const others = this.#cluster.parts.nodes.all.filter((node) => node !== this.#local.nodeName);
    return [this.#local, ...others.map((node) => this.#remote(node))];
  }

  stop(): void {
    for (const { expiry } of this.#remainders.values()) expiry.cancel();
  }

  #remote(node: string): Observer {
    return {
      nodeName: node,
      closeConnections: (names, reason) => this.#inTime(node, this.#close(node, { names, reason })),
      observe: async <Of extends Subject>(subject: Of, query: Query) => {
        const pages = [await this.#inTime(node, this.#begin(node, { subject, query }))];
        for (let next = pages[0]!.next; next !== undefined; next = pages.at(-1)!.next)
          pages.push(await this.#inTime(node, this.#continue(node, next)));
        return pages.flatMap(({ items }) => items) as Observation<Of>[];
      },
    };
  }

  #page(items: ReadingBatch["items"], start: number): ReadingBatch {
    const end = start + PAGE_ITEMS;
    if (end >= items.length) return { items: items.slice(start) };
    const next = ++this.#lastCursor;
    const expiry = this.#cluster.parts.turn.clock.after(ANSWER_MILLISECONDS, () => this.#remainders.delete(next));
    this.#remainders.set(next, { items, start: end, expiry });
    return { items: items.slice(start, end), next };
  }

  #inTime<Result>(node: string, answer: Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      const timer = this.#cluster.parts.turn.clock.after(ANSWER_MILLISECONDS, () =>
        reject(new BrokerError("unavailable", `node '${node}' did not answer in time`)),
      );
      void answer.then(resolve, reject).finally(() => timer.cancel());
    });
  }
}
