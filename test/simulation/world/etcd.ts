import { BrokerError } from "../../../src/runtime/broker-error.ts";
import { type CatalogStore, MAX_OPERATIONS, type StoreEntry, type Transaction } from "../../../src/catalog/store.ts";
import type { Membership } from "../../../src/cluster/membership.ts";
import type { Clock } from "../../../src/runtime/clock.ts";
import { sleep } from "./clock.ts";
import type { Random } from "./random.ts";

const LEASE_MILLISECONDS = 5000;
const RENEWAL_MILLISECONDS = 1000;
const TIMEOUT_MILLISECONDS = 2000;

/** One step of the shared history. */
interface Revision {
  readonly changes: readonly StoreEntry[];
  readonly leaseHolders: readonly string[];
}

/** Stands in for etcd: one linearizable state, which each node sees late and reaches only sometimes. */
export class SimulatedEtcd {
  readonly entries = new Map<string, StoreEntry>();
  readonly history: Revision[] = [];
  /** The chance that a commit fails with no word of its outcome. It may have been applied, or be applied later. */
  unknownOutcomeRate = 0;
  /** By node, the longest that one way of a request takes, if not 2 ms. */
  readonly delays = new Map<string, number>();
  /** Is told of each change as it is made. */
  onChange: ((entry: StoreEntry) => void) | undefined;
  readonly clock: Clock;
  readonly random: Random;
  readonly #leases = new Map<string, { client: EtcdClient; expiry: { cancel(): void } }>();
  readonly #clients = new Map<string, EtcdClient>();
  readonly #cutOff = new Set<string>();
  readonly #waiting = new Set<{ revision: number; resolve(): void }>();
  #isDown = false;

  constructor(clock: Clock, random: Random) {
    this.clock = clock;
    this.random = random;
  }

  /** For one process, on its clock. It holds a lease from `store.open` until `store.close`, while it can renew it. */
  connect(name: string, clock: Clock): { store: CatalogStore; membership: Membership } {
    const client = new EtcdClient(this, name, clock);
    this.#clients.set(name, client);
    return { store: client, membership: client };
  }

  /** Cuts one node off, or with no name stops etcd for all. */
  fail(name?: string): void {
    if (name === undefined) this.#isDown = true;
    else this.#cutOff.add(name);
  }

  /** Ends one node's outage, or with no name all outages. */
  recover(name?: string): void {
    if (name !== undefined) this.#cutOff.delete(name);
    else {
      // No lease expires while etcd is down, and its new leader starts each afresh.
      if (this.#isDown) for (const { client } of this.#leases.values()) this.renew(client);
      this.#isDown = false;
      this.#cutOff.clear();
    }
    for (const client of this.#clients.values()) client.watch();
  }

  reaches(name: string): boolean {
    return !this.#isDown && !this.#cutOff.has(name);
  }

  delay(name: string): number {
    return 0.1 + this.random.fraction() * (this.delays.get(name) ?? 2);
  }

  apply({ conditions, operations }: Transaction): boolean {
    if ([...conditions].some(([key, revision]) => (this.entries.get(key)?.revision ?? 0) !== revision)) return false;
    const revision = this.history.length + 1;
    const changes = operations
      .filter(({ key, value }) => value !== undefined || this.entries.has(key))
      .map(({ key, value }) => ({ key, value, revision }));
    for (const entry of changes) {
      if (entry.value === undefined) this.entries.delete(entry.key);
      else this.entries.set(entry.key, entry);
      this.onChange?.(entry);
    }
    this.#record(changes);
    return true;
  }

  renew(client: EtcdClient): void {
    if (this.#clients.get(client.name) !== client && this.#leases.get(client.name)?.client !== client) return;
    const previous = this.#leases.get(client.name);
    previous?.expiry.cancel();
    const expiry = this.clock.after(LEASE_MILLISECONDS, () => this.#isDown || this.revoke(client));
    this.#leases.set(client.name, { client, expiry });
    if (!previous) this.#record([]);
  }

  revoke(client: EtcdClient): void {
    const lease = this.#leases.get(client.name);
    if (lease?.client !== client) return;
    lease.expiry.cancel();
    this.#leases.delete(client.name);
    this.#record([]);
    this.noteProgress();
  }

  /** Resolves once each node has applied the revision or lost its lease. */
  whenAppliedByAll(revision: number): Promise<void> {
    return new Promise((resolve) => {
      this.#waiting.add({ revision, resolve });
      this.noteProgress();
    });
  }

  /** The revision that each node with a lease has applied. */
  get appliedByAll(): number {
    return Math.min(...[...this.#leases.values()].map(({ client }) => client.revision));
  }

  noteProgress(): void {
    const applied = this.appliedByAll;
    for (const waiter of this.#waiting)
      if (waiter.revision <= applied && this.#waiting.delete(waiter)) waiter.resolve();
  }

  #record(changes: readonly StoreEntry[]): void {
    this.history.push({ changes, leaseHolders: [...this.#leases.keys()] });
    for (const client of this.#clients.values()) client.watch();
  }
}

class EtcdClient implements CatalogStore, Membership {
  readonly name: string;
  /** How much of the history this node has applied. */
  revision = 0;
  isCutOff = false;
  readonly #etcd: SimulatedEtcd;
  readonly #clock: Clock;
  readonly #observers: (() => void)[] = [];
  #listener: ((changes: readonly StoreEntry[]) => void) | undefined;
  #sureUntil = 0;
  #announced = "";
  #isClosed = false;

  constructor(etcd: SimulatedEtcd, name: string, clock: Clock) {
    this.#etcd = etcd;
    this.name = name;
    this.#clock = clock;
  }

  get leaseHolders(): ReadonlySet<string> {
    const holders = new Set(this.#etcd.history[this.revision - 1]?.leaseHolders);
    if (this.#clock.now() >= this.#sureUntil) holders.delete(this.name);
    return holders;
  }

  get hasLease(): boolean {
    return this.leaseHolders.has(this.name);
  }

  get progress() {
    return { generation: "", revision: this.revision };
  }

  observe(listener: () => void): void {
    this.#observers.push(listener);
  }

  /** Waits for as long as etcd is out of reach. */
  async open(listener: (changes: readonly StoreEntry[]) => void): Promise<StoreEntry[]> {
    const entries = new Map<string, StoreEntry>();
    this.#listener = (changes) => changes.forEach((entry) => entries.set(entry.key, entry));
    while (!(await this.#renew()));
    this.#listener = listener;
    void this.#keepLease();
    return [...entries.values()].filter(({ value }) => value !== undefined);
  }

  async commit(transaction: Transaction): Promise<boolean> {
    const etcd = this.#etcd;
    const { random } = etcd;
    if (transaction.operations.length > MAX_OPERATIONS) throw new RangeError("too many operations for etcd");
    if (random.chance(etcd.unknownOutcomeRate)) {
      const arrival = random.fraction() * random.pick([2, 2 * TIMEOUT_MILLISECONDS]);
      if (random.chance(0.7)) etcd.clock.after(arrival, () => etcd.reaches(this.name) && etcd.apply(transaction));
      await sleep(this.#clock, random.fraction() * random.pick([2, TIMEOUT_MILLISECONDS]));
      throw unavailable();
    }
    const isApplied = await this.#request(() => etcd.apply(transaction));
    if (isApplied === undefined) throw unavailable();
    if (isApplied && !transaction.isUrgent && !(await this.#waitForAll())) throw unavailable();
    return isApplied;
  }

  async spread(keys: Iterable<string>): Promise<void> {
    const read = new Set(keys);
    const seen = this.#etcd.history.slice(0, this.revision);
    const revision = seen.findLastIndex(({ changes }) => changes.some(({ key }) => read.has(key))) + 1;
    if (revision > this.#etcd.appliedByAll && !(await this.#waitForAll(revision))) throw unavailable();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#sureUntil = 0;
    await this.#request(() => this.#etcd.revoke(this));
  }

  /** Sends this node the history so far. */
  watch(): void {
    const etcd = this.#etcd;
    const revision = etcd.history.length;
    this.#clock.after(etcd.delay(this.name), () => etcd.reaches(this.name) && this.#catchUp(revision));
  }

  /** Resolves to nothing if the request or its answer was lost. Otherwise the view is as new as the answer. */
  #request<Result>(serve: () => Result): Promise<Result | undefined> {
    const etcd = this.#etcd;
    return new Promise((resolve) => {
      const timeout = this.#clock.after(TIMEOUT_MILLISECONDS, () => resolve(undefined));
      etcd.clock.after(etcd.delay(this.name), () => {
        if (!etcd.reaches(this.name)) return;
        const result = serve();
        const revision = etcd.history.length;
        this.#clock.after(etcd.delay(this.name), () => {
          if (!etcd.reaches(this.name)) return;
          timeout.cancel();
          this.#catchUp(revision);
          resolve(result);
        });
      });
    });
  }

  #waitForAll(revision = this.revision): Promise<boolean> {
    return new Promise((resolve) => {
      const timeout = this.#clock.after(LEASE_MILLISECONDS + TIMEOUT_MILLISECONDS, () => resolve(false));
      void this.#etcd.whenAppliedByAll(revision).then(() => {
        timeout.cancel();
        this.#clock.after(this.#etcd.delay(this.name), () => resolve(true));
      });
    });
  }

  async #keepLease(): Promise<void> {
    while (!this.#isClosed) {
      await sleep(this.#clock, RENEWAL_MILLISECONDS);
      await this.#renew();
    }
  }

  async #renew(): Promise<boolean> {
    // Counted from before the request, so the node doubts its lease before etcd ends it.
    const sureUntil = this.#clock.now() + LEASE_MILLISECONDS;
    const isRenewed = await this.#request(() => {
      if (!this.#isClosed) this.#etcd.renew(this);
      return true;
    });
    // A request that timed out because the process was paused proves nothing.
    this.isCutOff = !isRenewed && !this.#etcd.reaches(this.name);
    if (!isRenewed || this.#isClosed) return this.#isClosed;
    this.#sureUntil = sureUntil;
    this.#clock.after(sureUntil - this.#clock.now(), () => this.#announce());
    this.#announce();
    return true;
  }

  #catchUp(revision: number): void {
    if (!this.#listener || this.#isClosed) return;
    while (this.revision < revision) {
      const { changes } = this.#etcd.history[this.revision++];
      if (changes.length > 0) this.#listener(changes);
      else this.#announce();
    }
    this.#etcd.noteProgress();
  }

  #announce(): void {
    const holders = JSON.stringify([...this.leaseHolders]);
    if (holders === this.#announced) return;
    this.#announced = holders;
    for (const observer of this.#observers) observer();
  }
}

function unavailable(): BrokerError {
  return new BrokerError("unavailable", "etcd did not answer, so the change may or may not have been made");
}
