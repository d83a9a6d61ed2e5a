import { UnackedPage } from "./unacked-page.ts";
import type { DeliveryOwner, DeliveryVisitor } from "./unacked.ts";

/**
 * The compact form of a full page whose deliveries are neighbouring messages that went to one holder under consecutive
 * tags. It stores only their sizes, and must become a page again before a single one is removed.
 */
export class UnackedRun implements DeliveryVisitor {
  count = 0;
  lastTag = 0;
  readonly #sizes: Uint32Array;
  #holder!: DeliveryOwner;
  #lane = 0;
  #lastPosition = 0;

  /** Empties the page, which must be a run. */
  constructor(page: UnackedPage) {
    this.#sizes = new Uint32Array(page.count);
    page.removeAll(this);
  }

  visit(tag: number, holder: DeliveryOwner, lane: number, position: number, size: number): void {
    this.#sizes[this.count++] = size;
    this.lastTag = tag;
    this.#holder = holder;
    this.#lane = lane;
    this.#lastPosition = position;
  }

  hasUpTo(tag: number, test: (holder: DeliveryOwner) => boolean): boolean {
    return this.lastTag - this.count < tag && test(this.#holder);
  }

  /** The run must not be used afterwards, unless `only` is another holder. */
  removeAll(visitor: DeliveryVisitor, only = this.#holder): void {
    if (only !== this.#holder) return;
    for (const size of this.#sizes) {
      const behind = --this.count;
      visitor.visit(this.lastTag - behind, only, this.#lane, this.#lastPosition - behind, size);
    }
  }

  toPage(): UnackedPage {
    const page = new UnackedPage(this.count);
    this.removeAll({ visit: (tag, holder, lane, position, size) => page.add(tag, holder, lane, position, size) });
    return page;
  }
}
