import type { Content } from "../content.ts";
import { findRules, sendFrame } from "../endpoint.ts";
import { quote, toError } from "../errors.ts";
import type { FrameSink, TextHeaders } from "../frame.ts";
import { type CommandRules, formatHeaders, type Values } from "../rules.ts";
import type { Specification } from "../specification.ts";
import { Connection, type Waiter } from "./connection.ts";
import { Dialler } from "./dialler.ts";
import { type ConnectionLostError, NotSentError, ServerError } from "./errors.ts";
import { ServerSubscription, withoutExtra } from "./server-subscription.ts";
import { Delivery } from "./message.ts";
import type { ClientState, Settings } from "./options.ts";
import { Inbox, type InboxOwner } from "./subscription.ts";
import { runTransaction, type Transaction } from "./transaction.ts";

/** Work that waits for a reconnection. */
interface Waiting {
  start(connection: Connection): void;
  /** Absent for a posted message, whose loss is reported by count. */
  reject: ((error: Error) => void) | undefined;
}

/**
 * The implementation of `Client`. It carries subscriptions and waiting work from one connection to the next, and sends
 * waiting frames in the order in which they were given.
 */
export class Session {
  #state: ClientState = "reconnecting";
  readonly #settings: Settings;
  readonly #dialler: Dialler;
  readonly #sendRules: CommandRules;
  readonly #inboxes = new Map<string, Inbox>();
  /** The subscriptions that the server has accepted. A new connection renews them. */
  readonly #established = new Set<Inbox>();
  readonly #backlogged = new Set<Inbox>();
  readonly #waiting: Waiting[] = [];
  #connection!: Connection;
  #retryTimer: ReturnType<typeof setTimeout> | undefined;
  #lastId = 0;
  #closed: Promise<void> | undefined;

  readonly #inboxOwner: InboxOwner = {
    unsubscribe: (inbox, headers) => this.#unsubscribe(inbox, headers),
    onError: (error, message) => this.#settings.onError(error, message),
    onBacklog: (inbox, isBacklogged) => {
      if (isBacklogged) this.#backlogged.add(inbox);
      else this.#backlogged.delete(inbox);
      this.#connection.setBacklogged(this.#backlogged.size > 0);
    },
  };

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#dialler = new Dialler(settings);
    this.#sendRules = this.#rulesOf("SEND");
  }

  get state(): ClientState {
    return this.#state;
  }

  /** At first each address is tried only once: a wrong address or password should show at once. */
  async open(): Promise<void> {
    await this.#dialler.tryEach(() => this.#connect());
    this.#goOnline();
  }

  readonly send = (headers: Values, content?: unknown): Promise<void> => this.request("SEND", headers, content);

  readonly post = (headers: Values, content?: unknown): boolean => {
    sendFrame(this.#sendRules, headers, content, this.#submit);
    return this.#state === "connected" && !this.#connection.isCongested;
  };

  request(command: string, values: Values, content?: unknown): Promise<void> {
    return new Promise((resolve, reject) => {
      const out: FrameSink = (_, headers, body) => this.#submit(command, headers, body, { resolve, reject });
      sendFrame(this.#rulesOf(command), values, content, out);
    });
  }

  async drained(): Promise<void> {
    do await this.#withConnection((connection) => connection.drained());
    while (this.#state !== "connected");
  }

  async subscribe(values: Values & { id?: string }, onMessage?: (message: Delivery) => unknown): Promise<Inbox> {
    const id = temporaryQueueOf(values) ?? values.id ?? `subscription-${++this.#lastId}`;
    if (this.#inboxes.has(id)) throw new Error(`there is already a subscription with the id ${quote(id)}`);
    const inbox = new Inbox(id, { ...values, id }, this.#inboxOwner, onMessage);
    formatHeaders(this.#rulesOf("SUBSCRIBE"), inbox.headers);
    this.#inboxes.set(id, inbox);
    if (temporaryQueueOf(values) !== undefined) return inbox;
    try {
      await this.#withConnection(async (connection) => {
        await this.#subscribeOn(inbox, connection);
        this.#established.add(inbox);
      });
    } catch (error) {
      this.#remove(inbox);
      throw error;
    }
    return inbox;
  }

  transaction<Result>(work: (transaction: Transaction<Specification>) => Result | Promise<Result>): Promise<Result> {
    return this.#withConnection((connection) => runTransaction(connection, `transaction-${++this.#lastId}`, work));
  }

  close(): Promise<void> {
    return (this.#closed ??= this.#close());
  }

  async #close(): Promise<void> {
    if (this.#state === "closed") return;
    const wasConnected = this.#state === "connected";
    const unsent = this.#stop(new Error("the client was closed"));
    if (wasConnected) await this.#connection.disconnect();
    else this.#connection.end(new Error("the client closed it"));
    for (const inbox of this.#inboxes.values()) this.#remove(inbox);
    if (unsent !== undefined) throw unsent;
    if (wasConnected && this.#connection.loss!.unconfirmedPosts > 0) throw this.#connection.loss;
  }

  #rulesOf(command: string): CommandRules {
    return findRules(this.#settings.specification, command, "client");
  }

  readonly #submit = (command: string, headers: Record<string, string>, body?: Uint8Array, waiter?: Waiter): void => {
    if (this.#state === "connected") return this.#connection.submit(command, headers, body, waiter);
    const copy = body && new Uint8Array(body); // The caller is free to reuse its bytes.
    this.#wait({
      start: (connection) => connection.submit(command, headers, copy, waiter),
      reject: waiter && ((error) => waiter.reject(error)),
    });
  };

  #withConnection<Result>(work: (connection: Connection) => Promise<Result>): Promise<Result> {
    if (this.#state === "connected") return work(this.#connection);
    return new Promise((resolve, reject) => this.#wait({ start: (connection) => resolve(work(connection)), reject }));
  }

  #wait(waiting: Waiting): void {
    const { maxWaitingFrames } = this.#settings;
    if (this.#state === "closed") throw new NotSentError("the client is closed");
    if (this.#waiting.length >= maxWaitingFrames) {
      throw new NotSentError(`${maxWaitingFrames} frames are already waiting for a reconnection`);
    }
    this.#waiting.push(waiting);
  }

  async #unsubscribe(inbox: Inbox, headers: Values | undefined): Promise<void> {
    const connection = this.#established.delete(inbox) ? inbox.onServer?.connection : undefined;
    const values = { ...headers, id: inbox.id };
    inbox.deactivate();
    try {
      if (connection === undefined) return;
      // Headers can ask for more, such as deleting a durable subscription, so that frame waits for a reconnection.
      if (headers !== undefined) await this.request("UNSUBSCRIBE", values);
      else await connection.request("UNSUBSCRIBE", values);
    } catch (error) {
      if (headers !== undefined || connection?.loss === undefined) throw error;
    } finally {
      this.#remove(inbox);
    }
  }

  #remove(inbox: Inbox, failure?: Error): void {
    if (this.#inboxes.get(inbox.id) !== inbox) return;
    this.#inboxes.delete(inbox.id);
    this.#established.delete(inbox);
    inbox.end(failure);
  }

  async #connect(): Promise<void> {
    const login = await this.#dialler.next();
    if (this.#state === "closed") throw new NotSentError("the client is closed");
    const connection = new Connection(this.#settings, login, {
      onMessage: (headers, content) => this.#onMessage(headers, content),
      onBadMessage: (headers) => this.#onBadMessage(headers),
      onEnd: (loss) => this.#onEnd(loss),
    });
    this.#connection = connection;
    await connection.opened;
    connection.setBacklogged(this.#backlogged.size > 0);
    // One at a time, because an ERROR need not say which frame it refuses.
    for (const inbox of this.#established) {
      try {
        await this.#subscribeOn(inbox, connection);
      } catch (error) {
        const refusal = connection.loss?.cause;
        if (!(refusal instanceof ServerError)) throw error;
        const failure = new Error(`the subscription ${quote(inbox.id)} has ended: ${refusal.message}`, {
          cause: refusal,
        });
        this.#remove(inbox, failure);
        throw failure;
      }
    }
  }

  #subscribeOn(inbox: Inbox, connection: Connection): Promise<void> {
    inbox.onServer?.close();
    inbox.onServer = new ServerSubscription(connection, this.#settings, inbox, () => this.#openSpare());
    return inbox.onServer.open();
  }

  /** A short-lived second connection. The messages that it gets return to their queue when it ends. */
  async #openSpare(): Promise<Connection> {
    const listener = { onMessage() {}, onBadMessage() {}, onEnd() {} };
    const spare = new Connection({ ...this.#settings, onError() {} }, await this.#dialler.again(), listener);
    await spare.opened;
    return spare;
  }

  #goOnline(): void {
    if (this.#connection.loss !== undefined) throw this.#connection.loss;
    if (this.#state === "closed") return;
    // What is sent while this loop runs joins its end, and so overtakes nothing.
    for (const waiting of this.#waiting) {
      try {
        waiting.start(this.#connection);
      } catch (error) {
        (waiting.reject ?? this.#settings.onError)(toError(error));
      }
    }
    this.#waiting.length = 0;
    if (this.#closed !== undefined) return;
    this.#state = "connected";
    this.#settings.onStateChange?.("connected");
  }

  #inboxOf(subscription = ""): Inbox | undefined {
    return this.#inboxes.get(subscription) ?? this.#inboxes.get(withoutExtra(subscription));
  }

  #onMessage(headers: Values & { subscription?: string }, content: Content): void {
    const inbox = this.#inboxOf(headers.subscription);
    if (!inbox)
      throw new Error(`a message came for ${quote(headers.subscription ?? "")}, to which nothing is subscribed`);
    inbox.deliver(new Delivery(headers, content.copy(), inbox.unsettled));
  }

  #onBadMessage(headers: TextHeaders): void {
    const unsettled = this.#inboxOf(headers.subscription)?.unsettled;
    unsettled?.fail(unsettled.add(headers));
  }

  #onEnd(loss: ConnectionLostError): void {
    if (this.#state !== "connected") return;
    this.#state = "reconnecting";
    this.#retry(0, loss);
  }

  #retry(failures: number, reason: Error): void {
    if (this.#state === "closed") return;
    const { reconnect, onError, onStateChange } = this.#settings;
    if (failures >= reconnect.attempts) {
      const unsent = this.#stop(reason);
      for (const inbox of this.#inboxes.values()) this.#remove(inbox, reason);
      if (unsent !== undefined) onError(unsent);
    } else {
      // The random part keeps a crowd of clients from coming back all at once.
      const delayMs = Math.min(reconnect.minDelayMs * 2 ** failures, reconnect.maxDelayMs) * (1 - Math.random() / 2);
      this.#retryTimer = setTimeout(() => {
        this.#connect()
          .then(() => this.#goOnline())
          .catch((error: unknown) => {
            if (this.#state === "connected") onError(toError(error));
            else this.#retry(failures + 1, toError(error));
          });
      }, delayMs);
      if (failures === 0) onStateChange?.("reconnecting");
    }
    onError(reason);
  }

  /** Refuses all work, waiting and future. Returns an error if posted messages were among it. */
  #stop(cause: Error): NotSentError | undefined {
    this.#state = "closed";
    clearTimeout(this.#retryTimer);
    let posts = 0;
    for (const { reject } of this.#waiting.splice(0)) {
      if (reject === undefined) posts++;
      else reject(new NotSentError(`not sent: ${cause.message}`, { cause }));
    }
    this.#settings.onStateChange?.("closed");
    return posts === 0 ? undefined : new NotSentError(`${posts} posted were not sent: ${cause.message}`, { cause });
  }
}

/** RabbitMQ subscribes to a temporary queue by itself when a `reply-to` names it, and refuses a SUBSCRIBE. */
function temporaryQueueOf({ destination }: Values): string | undefined {
  return typeof destination === "string" && destination.startsWith("/temp-queue/") ? destination : undefined;
}
