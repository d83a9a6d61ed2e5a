import { isDeepStrictEqual } from "node:util";
import type { CopyStatus, GroupMessageBody } from "./messages.ts";

interface Count {
  readonly number: number;
  readonly awaited: Set<string>;
  readonly holdings: CopyStatus[];
  readonly conclude: (holdings: CopyStatus[]) => void;
}

/** Asks nodes what they hold of one log. It concludes only if all of them answer. */
export class Census {
  readonly #send: (node: string, statement: GroupMessageBody) => void;
  readonly #ownHolding: () => CopyStatus;
  #count: Count | undefined = undefined;
  #number = 0;

  constructor(send: (node: string, statement: GroupMessageBody) => void, ownHolding: () => CopyStatus) {
    this.#send = send;
    this.#ownHolding = ownHolding;
  }

  /** Asks twice, because only two equal results show that all the answers were true at one moment. */
  take(
    others: readonly string[],
    isDecisive: (holdings: CopyStatus[]) => boolean,
    act: (holdings: CopyStatus[]) => void,
  ) {
    this.#ask(others, (first) => {
      if (isDecisive(first)) this.#ask(others, (second) => isDeepStrictEqual(first, second) && act(second));
    });
  }

  receive(from: string, { number, holding }: GroupMessageBody & { kind: "holding" }): void {
    const count = this.#count;
    if (count?.number !== number || !count.awaited.delete(from)) return;
    if (holding) count.holdings.push(holding);
    this.#concludeIfComplete(count);
  }

  #ask(others: readonly string[], conclude: Count["conclude"]): void {
    const number = ++this.#number;
    this.#count = { number, awaited: new Set(others), holdings: [], conclude };
    for (const node of others) this.#send(node, { kind: "census", number });
    this.#concludeIfComplete(this.#count);
  }

  #concludeIfComplete({ awaited, holdings, conclude }: Count): void {
    if (awaited.size > 0) return;
    this.#count = undefined;
    conclude([...holdings, this.#ownHolding()].sort((left, right) => (left.node < right.node ? -1 : 1)));
  }
}
