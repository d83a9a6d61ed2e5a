import { toError } from "../errors.ts";
import type { Values } from "../rules.ts";
import type { Connection } from "./connection.ts";
import type { Settings } from "./options.ts";

/** A message that the server has delivered, and wants an ACK or a NACK for. */
export interface PendingAck {
  readonly number: number;
  /** The headers that name it in those frames. */
  readonly identity: Record<string, string>;
  readonly isRedelivered: boolean;
  state: "open" | "settled" | "given back";
  hasFailed: boolean;
}

/** Takes a function to call if the transaction is aborted. */
export type OnAbort = (undo: () => void) => void;

/** Each method gets the number of failed messages that are held. */
export interface HoldListener {
  onHeld(count: number): void;
  /** Called before a message that has failed more than once is given back. */
  onPauseEnd(count: number): void;
}

/**
 * The unsettled messages of one subscription on one connection. A message that the program failed to handle is held for
 * a pause and then given back, since the server would deliver it again at once.
 *
 * A server's cumulative ack would cover the held messages too. So the server is always asked for individual acks, and
 * `ack: "client"` is carried out here.
 */
export class Unsettled {
  readonly #connection: Connection;
  readonly #settings: Settings;
  readonly #listener: HoldListener;
  /** Under cumulative acks, the open messages that have not failed, oldest first. */
  #covered: Set<PendingAck> | undefined;
  readonly #held = new Map<PendingAck, ReturnType<typeof setTimeout>>();
  #lastNumber = 0;
  #count = 0;
  #delayMs = 0;
  #isClosed = false;

  constructor(connection: Connection, settings: Settings, isCumulative: boolean, listener: HoldListener) {
    this.#connection = connection;
    this.#settings = settings;
    this.#covered = isCumulative ? new Set() : undefined;
    this.#listener = listener;
  }

  /** How many messages take a place in the server's window, held ones included. */
  get count(): number {
    return this.#count;
  }

  /** Nothing may be settled once its connection has ended: on a new one, the same id could name another message. */
  get isTooLate(): boolean {
    return this.#isClosed || this.#connection.loss !== undefined || this.#connection.isClosing;
  }

  /** `headers` may be parsed or as they travelled. */
  add(headers: Values): PendingAck {
    const { ack, subscription, "message-id": messageId } = headers as Record<string, string>;
    const id = (ack ?? messageId)!;
    const pending: PendingAck = {
      number: ++this.#lastNumber,
      identity:
        this.#connection.version === "1.2" ? { id } : { id, subscription: subscription!, "message-id": messageId! },
      isRedelivered: headers.redelivered === true || headers.redelivered === "true",
      state: "open",
      hasFailed: false,
    };
    this.#covered?.add(pending);
    this.#count++;
    return pending;
  }

  /** Returns false if it is too late. */
  settle(command: "ACK" | "NACK", pending: PendingAck, added: Values | undefined, onAbort?: OnAbort): boolean {
    if (this.isTooLate || pending.state === "given back") return false;
    if (pending.state === "settled") return true;
    const settled: PendingAck[] = [];
    for (const earlier of this.#covered ?? []) {
      if (earlier.number >= pending.number) break;
      settled.push(earlier);
    }
    settled.push(pending);
    for (const each of settled) {
      this.#connection.send(command, added === undefined ? each.identity : { ...added, ...each.identity });
      each.state = "settled";
      this.#count--;
      this.#covered?.delete(each);
    }
    if (pending.hasFailed) this.#stopHolding(pending);
    onAbort?.(() => this.#reopen(settled));
    return true;
  }

  fail(pending: PendingAck): void {
    pending.hasFailed = true;
    if (this.isTooLate || pending.state !== "open") return;
    this.#covered?.delete(pending);
    // A message has a new id at each delivery, so the subscription backs off as a whole.
    const { minDelayMs, maxDelayMs } = this.#settings.retry;
    if (pending.isRedelivered) this.#delayMs = Math.min(Math.max(this.#delayMs, minDelayMs) * 2, maxDelayMs);
    else if (this.#held.size === 0) this.#delayMs = minDelayMs;
    const timer = setTimeout(() => this.#giveBack(pending), pending.isRedelivered ? this.#delayMs : minDelayMs);
    this.#held.set(pending, timer);
    this.#listener.onHeld(this.#held.size);
  }

  /** What is unsettled stays with the server. */
  close(): void {
    this.#isClosed = true;
    for (const pending of this.#held.keys()) this.#stopHolding(pending);
  }

  #stopHolding(pending: PendingAck): void {
    clearTimeout(this.#held.get(pending));
    this.#held.delete(pending);
  }

  #giveBack(pending: PendingAck): void {
    const count = this.#held.size;
    this.#held.delete(pending);
    pending.state = "given back";
    if (this.isTooLate) return;
    try {
      if (pending.isRedelivered) this.#listener.onPauseEnd(count);
      this.#count--;
      // `requeue` is sent whatever the specification, because a server can be set to drop a message without it.
      this.#connection.write("NACK", { ...pending.identity, requeue: "true" }, undefined);
    } catch (error) {
      this.#settings.onError(toError(error));
    }
  }

  #reopen(settled: readonly PendingAck[]): void {
    this.#covered &&= new Set([...settled, ...this.#covered].sort((a, b) => a.number - b.number));
    for (const pending of settled) {
      pending.state = "open";
      this.#count++;
      if (pending.hasFailed) this.fail(pending);
    }
  }
}
