import { newId } from "../../catalog/definitions.ts";
import { compare, step } from "./client.ts";
import { ANSWER_MILLISECONDS, EtcdError } from "./json-api.ts";
import { type EtcdPosition, HistoryMismatchError } from "./layout.ts";
import type { EtcdContext, View } from "./view.ts";

/**
 * What a node asks for, and all that it counts on. etcd may grant more, and looks for expired leases twice a second.
 */
export const LEASE_MILLISECONDS = 4000;
const RENEW_MILLISECONDS = 500;
const RETRY_MILLISECONDS = 100;

export class NameTakenError extends Error {
  constructor(name: string) {
    super(`another running node is named '${name}' in etcd: give each node its own --node-name`);
  }
}

/**
 * A node's lease in etcd. It reserves the node's name, and bounds how stale the node can be: each renewal first waits
 * for the view, so while `isSure` the node has applied every change older than `LEASE_MILLISECONDS`.
 */
export class Lease {
  /**
   * A fencing token: the value of the lease's key. Every commit compares it, so a new one shuts out those in flight.
   */
  token: string | undefined;
  /** Why the latest renewal failed, if it did, and how many in a row have. */
  failure: Error | undefined;
  failureCount = 0;
  /** How long etcd keeps the lease of a node that has gone silent. */
  grantedMilliseconds = LEASE_MILLISECONDS;
  readonly key: string;
  readonly #context: EtcdContext;
  readonly #view: View;
  #id: string | undefined;
  #sureUntil = 0;
  #expiry: NodeJS.Timeout | undefined;
  #isDue = false;
  #hasHeldName = false;
  #viewFailure: Error | undefined;
  #reported: string | undefined;

  constructor(context: EtcdContext, view: View) {
    this.#context = context;
    this.#view = view;
    this.key = context.layout.leases + context.nodeName;
  }

  /** Whether the lease certainly still stands. A full etcd counts as down: it takes no change and grants no lease. */
  get isSure(): boolean {
    return this.#isInView && performance.now() < this.#sureUntil && !this.isEtcdFull;
  }

  /**
   * Whether etcd is out of reach. That takes two failures in a row, since one may mean that this process was frozen.
   */
  get isCutOff(): boolean {
    return this.failureCount >= 2;
  }

  get isEtcdFull(): boolean {
    return this.failure instanceof EtcdError && this.failure.isFull;
  }

  /** Asks for a new token, unless this one has been replaced already. */
  retire(token: string): void {
    if (this.token !== token) return;
    this.token = undefined;
    this.#isDue = true;
    this.#context.waiting.notify();
  }

  /** The reason to give if the view turns out to have fallen behind. */
  recordViewFailure(error: Error): void {
    this.#viewFailure = error;
  }

  /** Runs until `waiting` is closed, and then gives the lease back. */
  async keep(): Promise<void> {
    const { etcd, waiting } = this.#context;
    while (!waiting.isClosed) {
      this.#isDue = false;
      this.failure = await this.#renew().catch((error: Error) => error);
      this.failureCount = this.failure ? this.failureCount + 1 : 0;
      if (!waiting.isClosed) this.#report();
      waiting.notify();
      const isHurried = this.failure !== undefined && this.failureCount < 10;
      await waiting.pause(isHurried ? RETRY_MILLISECONDS : RENEW_MILLISECONDS, () => this.#isDue);
    }
    clearTimeout(this.#expiry);
    this.#sureUntil = 0;
    // If etcd is out of reach, the lease runs out by itself.
    if (this.#id !== undefined) await etcd.revokeLease(this.#id).catch(() => {});
  }

  get #isInView(): boolean {
    return this.#id !== undefined && this.#view.leases.get(this.#context.nodeName) === this.#id;
  }

  async #renew(): Promise<undefined> {
    const { etcd, waiting } = this.#context;
    const start = performance.now();
    const head = await this.#view.readHead();
    await this.#catchUp(head);
    if (this.#id === undefined || !(await etcd.renewLease(this.#id))) {
      this.token = this.#id = undefined;
      const { id, seconds } = await etcd.grantLease(LEASE_MILLISECONDS / 1000);
      this.#id = id;
      this.grantedMilliseconds = seconds * 1000;
    }
    this.#sureUntil = start + LEASE_MILLISECONDS;
    clearTimeout(this.#expiry);
    // Timers count whole milliseconds, and can be early by one.
    this.#expiry = setTimeout(() => waiting.notify(), this.#sureUntil - performance.now() + 2);
    if (this.token === undefined || !this.#isInView) await this.#claim(this.#id, head);
  }

  async #claim(id: string, { generation }: EtcdPosition): Promise<void> {
    const { etcd, layout, nodeName } = this.#context;
    const token = newId();
    this.token = undefined;
    const { succeeded, revision, found } = await etcd.transact({
      compare: [
        compare.lease(this.key, this.#isInView ? id : "0"),
        compare.leastVersion(layout.definitions(generation), 1),
      ],
      success: [step.put(this.key, token, id)],
      failure: [step.get(this.key)],
    });
    const holder = found.get(this.key);
    if (holder && holder.lease !== id) throw new NameTakenError(nodeName);
    if (!succeeded) throw this.#fallBehind();
    await this.#catchUp({ generation, revision });
    this.token = token;
    this.#hasHeldName = true;
  }

  async #catchUp(target: Pick<EtcdPosition, "generation" | "revision">): Promise<void> {
    const deadline = performance.now() + ANSWER_MILLISECONDS;
    if (!(await this.#context.waiting.until(() => this.#view.hasReached(target), deadline))) throw this.#fallBehind();
    this.#viewFailure = undefined;
  }

  #fallBehind(): Error {
    this.#view.interrupt();
    return this.#viewFailure ?? new EtcdError("unanswered", "this node's view of etcd is behind");
  }

  #report(): void {
    const { logger } = this.#context;
    const { failure } = this;
    if (failure && !this.isCutOff) return;
    const state = this.isEtcdFull ? "full" : failure?.constructor.name;
    if (state === this.#reported) return;
    this.#reported = state;
    const fields = { reason: failure?.message };
    if (!failure) logger.info({}, "in touch with etcd");
    else if (failure instanceof HistoryMismatchError)
      logger.error(fields, "no longer following etcd: nothing is deleted");
    else if (this.isEtcdFull) logger.error(fields, "etcd is full: definitions are read-only");
    else if (!(failure instanceof NameTakenError))
      logger.warn(fields, "out of touch with etcd: definitions are read-only");
    else if (this.#hasHeldName) logger.warn(fields, "waiting for another lease on this name to end");
    // That is usual after a crash. If the lease is a running node's, the start fails and says so.
    else logger.info({}, "waiting for another lease on this name to end, such as that of this node's last run");
  }
}
