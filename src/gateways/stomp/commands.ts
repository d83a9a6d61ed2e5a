import { answerTo } from "../../access/undecided.ts";
import { quote } from "../../protocols/stomp/errors.ts";
import type { TextHeaders } from "../../protocols/stomp/frame.ts";
import type { Outcome } from "../../queue/returns.ts";
import { inMicrotask } from "../../runtime/clock.ts";
import type { Client } from "../../session/client.ts";
import type { Connection } from "../../session/connection.ts";
import type { Session } from "../../session/session.ts";
import type { Transaction } from "../../session/transaction.ts";
import type { HeadersOf } from "./headers.ts";
import type { Output } from "./output.ts";
import { Refusal } from "./refusal.ts";
import type { Replies } from "./replies.ts";
import { Sends } from "./sends.ts";
import { Subscriptions } from "./subscriptions.ts";

const MAX_OPEN_TRANSACTIONS = 1024;

interface OpenTransaction {
  readonly work: Transaction;
  /** The receipt ids of its SEND frames, which are answered only after the commit. */
  readonly receipts: string[];
}

export interface CommandsHost {
  readonly connection: Connection;
  readonly output: Output;
  readonly replies: Replies;
  readonly topicExchange: string;
  readonly fail: (error: unknown) => void;
  /** `isBlocked` may have changed, while a SEND goes on waiting. */
  readonly blockChanged: () => void;
}

/**
 * Carries out the frames of a logged-in connection, on its one session, and keeps its open transactions. A method that
 * returns a promise must finish before the next frame, apart from settlements that overtake a blocked SEND.
 */
export class Commands {
  readonly subscriptions: Subscriptions;
  readonly #host: CommandsHost;
  readonly #session: Session;
  readonly #sends: Sends;
  readonly #transactions = new Map<string, OpenTransaction>();
  #onFlowChanged: (() => void) | undefined = undefined;

  constructor(client: Client, host: CommandsHost) {
    this.#host = host;
    // Nothing is published as mandatory, so nothing is returned.
    this.#session = client.openSession(1, { returned: () => {}, failed: host.fail });
    this.subscriptions = new Subscriptions(this.#session, host.output, host.topicExchange, (subscription) => {
      const detail = `the queue of the subscription ${quote(subscription)} is gone, or may no longer be read`;
      host.replies.error(new Refusal("Server cancelled subscription", detail), { subscription });
    });
    this.#sends = new Sends(client, this.subscriptions);
  }

  /** Whether a SEND is waiting for an alarm to end. */
  get isBlocked(): boolean {
    return this.#onFlowChanged !== undefined && this.#host.connection.isBlocked;
  }

  /** Lets a SEND that waits for flow try again. */
  retry(): void {
    this.#onFlowChanged?.();
  }

  /** Unlike the other methods, this one sees to the frame's receipt. */
  send(headers: HeadersOf<"SEND">, text: TextHeaders, body: Uint8Array): Promise<void> | undefined {
    const firstWait = this.#trySend(headers, text, body);
    return firstWait && this.#sendAfter(firstWait, headers, text, body.slice());
  }

  /** Publishes, or else returns what to wait for before the next try. */
  #trySend(headers: HeadersOf<"SEND">, text: TextHeaders, body: Uint8Array): Promise<void> | undefined {
    const transaction = this.#transactionOf(headers);
    try {
      const waiting = this.#session.publisher.isHeld ? this.#flowChange() : this.#sends.prepare(headers, text);
      if (waiting === undefined) this.#publish(headers, body, transaction);
      return waiting;
    } catch (error) {
      return answerTo(error);
    }
  }

  #publish(headers: HeadersOf<"SEND">, body: Uint8Array, transaction: OpenTransaction | undefined): void {
    const { receipt } = headers;
    const commit = this.#session.publish(this.#sends.messageWith(body), false, transaction?.work);
    if (transaction === undefined) this.#host.replies.published(commit, receipt);
    else if (receipt !== undefined) transaction.receipts.push(receipt);
    this.#host.connection.link.inbox.spend(this.#session.publisher.takeCost());
  }

  settle(headers: HeadersOf<"ACK">, outcome: Outcome): void {
    this.subscriptions.settle(headers, outcome, this.#transactionOf(headers)?.work);
  }

  requeueAll(): void {
    void this.#session.recover();
  }

  begin(name: string): void {
    if (this.#transactions.has(name)) return;
    if (this.#transactions.size >= MAX_OPEN_TRANSACTIONS) {
      throw new Refusal("Bad transaction", `a connection can have at most ${MAX_OPEN_TRANSACTIONS} transactions open`);
    }
    this.#transactions.set(name, { work: this.#session.createTransaction(), receipts: [] });
  }

  async commit(headers: HeadersOf<"COMMIT">): Promise<void> {
    const { work, receipts } = this.#transactionOf(headers)!;
    this.#transactions.delete(headers.transaction);
    await work.commit();
    for (const receipt of receipts) this.#host.replies.receipt(receipt);
  }

  abort(headers: HeadersOf<"ABORT">): void {
    this.#transactionOf(headers);
    this.discard(headers.transaction);
  }

  /** Ends a transaction, if there is one of this name. */
  discard(name: string): void {
    this.#transactions.get(name)?.work.rollback();
    this.#transactions.delete(name);
  }

  /** The buffer that frames came in is about to be reused. */
  release(): void {
    this.#sends.release();
  }

  /** Call this before the client closes, so that what open transactions have acked goes back to its queues too. */
  close(): void {
    for (const name of this.#transactions.keys()) this.discard(name);
    this.retry();
  }

  async #sendAfter(
    firstWait: Promise<void>,
    headers: HeadersOf<"SEND">,
    text: TextHeaders,
    body: Uint8Array,
  ): Promise<void> {
    const { account } = this.#host.connection.link.inbox;
    const session = this.#session;
    account.charge(body.length);
    try {
      for (let waiting: Promise<void> | undefined = firstWait; waiting;) {
        // On the first pass the connection is still applying this frame, so it is told in a microtask.
        inMicrotask(this.#host.blockChanged);
        await waiting;
        this.#onFlowChanged = undefined;
        if (session.isClosed) return;
        waiting = this.#trySend(headers, text, body);
      }
    } finally {
      account.charge(-body.length);
    }
  }

  #flowChange(): Promise<void> {
    this.#host.connection.awaitFlow();
    return new Promise((resolve) => (this.#onFlowChanged = resolve));
  }

  #transactionOf({ transaction: name }: { readonly transaction?: string | undefined }): OpenTransaction | undefined {
    if (name === undefined) return undefined;
    const transaction = this.#transactions.get(name);
    if (!transaction) throw new Refusal("Bad transaction", `no transaction ${quote(name)} is open`);
    return transaction;
  }
}
