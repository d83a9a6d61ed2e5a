import { newId } from "../../catalog/definitions.ts";
import { NotCommittedError, type Transaction } from "../../catalog/store.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { compare, type EtcdTransaction, MAX_REQUEST_BYTES, MAX_STEPS, step } from "./client.ts";
import { ANSWER_MILLISECONDS, EtcdError } from "./json-api.ts";
import { type EtcdPosition, headText, positionOf, requireSuccessor } from "./layout.ts";
import { type Lease, LEASE_MILLISECONDS } from "./lease.ts";
import type { EtcdContext, View } from "./view.ts";

/** Long enough for etcd to elect a leader. */
const PATIENCE_MILLISECONDS = LEASE_MILLISECONDS;
const RETRY_MILLISECONDS = 50;
/** Each commit takes a connection. More would only queue inside etcd, where a long wait looks like a failure. */
const MAX_IN_FLIGHT = 64;
/** Three comparisons guard every transaction. */
export const MAX_CONDITIONS = MAX_STEPS - 3;

/**
 * Commits transactions to etcd, each at most once. When an answer is lost, it has the lease's token replaced, which
 * shuts the old request out, and sends the transaction again only if the view then shows that it did not land.
 */
export class Committer {
  readonly #context: EtcdContext;
  readonly #view: View;
  readonly #lease: Lease;
  /** The changes in flight, by their random id, each with its position once the view has seen it land. */
  readonly #landings = new Map<string, EtcdPosition | undefined>();
  readonly #queued = new Set<() => void>();
  #inFlight = 0;

  constructor(context: EtcdContext, view: View, lease: Lease) {
    this.#context = context;
    this.#view = view;
    this.#lease = lease;
    view.listen((_, position) => {
      if (this.#landings.has(position.change)) this.#landings.set(position.change, position);
    });
  }

  /** Resolves once the view has the outcome: to where the change landed, or to nothing if a condition failed. */
  async commit(transaction: Transaction): Promise<EtcdPosition | undefined> {
    const change = newId();
    const { loadCount } = this.#view;
    if (this.#inFlight < MAX_IN_FLIGHT) this.#inFlight++;
    else await new Promise<void>((resolve) => this.#queued.add(resolve));
    this.#landings.set(change, undefined);
    try {
      return await this.#commitWithRetries(transaction, change, loadCount);
    } finally {
      this.#landings.delete(change);
      const [next] = this.#queued;
      if (next && this.#queued.delete(next)) next();
      else this.#inFlight--;
    }
  }

  async #commitWithRetries(
    transaction: Transaction,
    change: string,
    loadCount: number,
  ): Promise<EtcdPosition | undefined> {
    const { waiting } = this.#context;
    const [view, lease] = [this.#view, this.#lease];
    const deadline = performance.now() + PATIENCE_MILLISECONDS;
    const hasLanded = (): boolean => this.#landings.get(change) !== undefined;
    const isHopeless = (): boolean => {
      const mayBeElecting = lease.failure instanceof EtcdError && lease.failure.outcome === "unanswered";
      return lease.isCutOff && !(mayBeElecting && lease.isSure);
    };
    let failure: Error | undefined;
    let isInDoubt = false;
    for (;;) {
      await waiting.until(() => hasLanded() || lease.token !== undefined || isHopeless(), deadline);
      if (hasLanded()) return this.#landings.get(change);
      const { token } = lease;
      const hasReloaded = view.loadCount !== loadCount;
      // With a new token, the view has all that was committed before it, and no request with the old token can succeed.
      // So a change that is not in the view has failed, unless a reload skipped over it.
      if (token !== undefined && !hasReloaded) isInDoubt = false;
      if (token === undefined || isInDoubt || isHopeless() || performance.now() >= deadline || waiting.isClosed) {
        throw unavailable(lease.failure ?? failure, isInDoubt);
      }
      if (hasReloaded || !view.meets(transaction)) return undefined;

      const request = this.#request(transaction, change, token);
      try {
        await this.#send(request, token, deadline);
        if (hasLanded() || view.loadCount === loadCount) return this.#landings.get(change);
        throw new EtcdError("unanswered", "this node had to read etcd afresh");
      } catch (error) {
        failure = error as Error;
        isInDoubt = error instanceof EtcdError && error.outcome !== "unsent";
        if (isInDoubt) lease.retire(token);
        await waiting.pause(RETRY_MILLISECONDS, hasLanded);
      }
    }
  }

  /** Sends the request, and resolves when the view has caught up with the revision that decided its outcome. */
  async #send(request: EtcdTransaction, token: string, deadline: number): Promise<void> {
    const { etcd, layout, clusterId, waiting } = this.#context;
    const known = this.#view.position!;
    const patience = Math.min(2 * ANSWER_MILLISECONDS, deadline - performance.now());
    const { succeeded, revision, found } = await etcd.transact(request, patience);
    if (!succeeded && found.get(this.#lease.key)?.value !== token) this.#lease.retire(token);
    const target = succeeded
      ? { generation: known.generation, revision }
      : requireSuccessor(clusterId, known, positionOf(found.get(layout.head)));
    if (await waiting.until(() => this.#view.hasReached(target), deadline)) return;
    throw new EtcdError("unanswered", "this node's view of etcd is behind");
  }

  #request({ conditions, operations }: Transaction, change: string, token: string): EtcdTransaction {
    const { layout } = this.#context;
    const position = this.#view.position!;
    const folder = layout.definitions(position.generation);
    const texts = [...conditions.keys(), ...operations.map(({ key, value = "" }) => key + value)];
    const bytes = texts.reduce((sum, text) => sum + Buffer.byteLength(folder + text), 0);
    if (bytes > MAX_REQUEST_BYTES) {
      throw new BrokerError("precondition-failed", `a change of ${bytes} bytes is over etcd's limit of 1.5 MiB`);
    }

    const guards = [
      compare.value(this.#lease.key, token),
      compare.leastVersion(folder, 1),
      compare.leastVersion(layout.head, position.version),
    ];
    // The conditions hold in the view. If they are too many for etcd, it is enough that nothing has changed since.
    const compares =
      conditions.size > MAX_CONDITIONS
        ? [compare.revision(layout.head, position.revision)]
        : Array.from(conditions, ([key, revision]) => compare.revision(folder + key, revision));
    const writes = operations.map(({ key, value }) =>
      value === undefined ? step.remove(folder + key) : step.put(folder + key, value),
    );
    return {
      compare: [...guards, ...compares],
      success: [...writes, step.put(layout.head, headText({ ...position, change }))],
      failure: [step.get(layout.head), step.get(this.#lease.key)],
    };
  }
}

function unavailable(cause: Error | undefined, isInDoubt: boolean): BrokerError {
  const outcome = isInDoubt
    ? "etcd did not confirm the change, which may yet take effect"
    : "definitions cannot be changed without etcd";
  return new (isInDoubt ? BrokerError : NotCommittedError)(
    "unavailable",
    `${outcome} (${cause?.message ?? "no answer in time"})`,
  );
}
