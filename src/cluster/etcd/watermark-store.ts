import { keyFor, keyOf, type Watermark } from "../../catalog/definitions.ts";
import type { Transaction } from "../../catalog/store.ts";
import type { Network } from "../network.ts";
import type { Lease } from "./lease.ts";
import type { EtcdContext, View } from "./view.ts";
import { dropHeights, readHeight, WATERMARK_KEYS, writeHeight } from "./watermark-leases.ts";

const SHARING_MILLISECONDS = 1000;

/** Tells a peer a watermark that etcd has already stored. */
interface HeightNotice {
  readonly type: "watermark-height";
  readonly watermark: Watermark;
}

/**
 * Makes the heights that `watermark-leases.ts` keeps look like part of their keys, to the catalog and the local copy.
 */
export class WatermarkStore {
  readonly #context: EtcdContext;
  readonly #view: View;
  readonly #lease: Lease;
  readonly #network: Network;

  constructor(context: EtcdContext, view: View, lease: Lease, network: Network) {
    this.#context = context;
    this.#view = view;
    this.#lease = lease;
    this.#network = network;
    network.handle<HeightNotice>("watermark-height", (_from, { watermark }) => this.#learn(watermark));
  }

  /** Stores a watermark's next height in a lease. Any other transaction goes to `commitToKeys`. */
  async commit(transaction: Transaction, commitToKeys: () => Promise<boolean>): Promise<boolean> {
    const { etcd } = this.#context;
    const operation = transaction.operations.find(({ key }) => key.startsWith(WATERMARK_KEYS));
    const stored = operation && this.#stored(operation.key);
    if (!stored) return commitToKeys();
    const next = operation.value === undefined ? undefined : (JSON.parse(operation.value) as Watermark);
    if (next?.run !== stored.run) {
      const isCommitted = await commitToKeys();
      // Leases that are left behind take a few bytes, and nobody looks at them.
      if (isCommitted) void dropHeights(etcd, stored).catch(() => {});
      return isCommitted;
    }
    const isNextStep = transaction.operations.length === 1 && next.height === stored.height + 1 && !next.isForgotten;
    if (!isNextStep || !this.#isInTouch) return commitToKeys();
    if (!this.#view.meets(transaction)) return false;
    await writeHeight(etcd, next);
    this.#learn(next);
    this.#tellPeers();
    return true;
  }

  /**
   * Reads this node's height again: its previous process may have raised it since the view was loaded. Never rejects.
   */
  readOwn(): Promise<void> {
    return this.#read(this.#network.self);
  }

  /** A watch shows nothing of leases. So nodes tell each other, and ask etcd about those that they have no link to. */
  async keepSharing(nodes: () => string[]): Promise<void> {
    const { waiting } = this.#context;
    const { self, peers } = this.#network;
    while (!waiting.isClosed) {
      this.#tellPeers();
      const unlinked = nodes().filter((node) => node !== self && !peers.has(node));
      await Promise.all(unlinked.map((node) => this.#read(node)));
      await waiting.pause(SHARING_MILLISECONDS);
    }
  }

  get #isInTouch(): boolean {
    return this.#lease.isSure && this.#lease.token !== undefined && !this.#lease.failure;
  }

  #stored(key: string): Watermark | undefined {
    const text = this.#view.entries.get(key)?.value;
    return text === undefined ? undefined : (JSON.parse(text) as Watermark);
  }

  async #read(node: string): Promise<void> {
    const stored = this.#stored(keyFor("watermark", node));
    if (!stored || !this.#isInTouch) return;
    // A failure needs no report here: `Lease` logs that etcd is out of reach.
    const height = await readHeight(this.#context.etcd, stored).catch(() => stored.height);
    this.#learn({ ...stored, height });
  }

  #learn(watermark: Watermark): void {
    const key = keyOf(watermark);
    const stored = this.#stored(key);
    if (stored?.run === watermark.run && stored.height < watermark.height) {
      this.#view.amend(key, JSON.stringify(watermark));
    }
  }

  #tellPeers(): void {
    const { self, peers } = this.#network;
    const watermark = this.#stored(keyFor("watermark", self));
    if (!watermark) return;
    for (const node of peers) this.#network.send<HeightNotice>(node, { type: "watermark-height", watermark });
  }
}
