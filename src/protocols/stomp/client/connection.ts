import type { Content } from "../content.ts";
import { createReceiver, findRules, sendFrame } from "../endpoint.ts";
import { FrameError, toError } from "../errors.ts";
import { FrameReader } from "../frame-reader.ts";
import { FrameWriter } from "../frame-writer.ts";
import type { FrameSink, TextHeaders, Version } from "../frame.ts";
import { type HeartBeat, negotiateHeartBeat } from "../heart-beat.ts";
import type { Values } from "../rules.ts";
import { ConnectionLostError, ServerError } from "./errors.ts";
import type { Login, Settings } from "./options.ts";
import type { Transport } from "./transport.ts";

export interface Waiter {
  resolve(): void;
  reject(error: Error): void;
}

export interface ConnectionListener {
  onMessage(headers: Values, content: Content): void;
  /** A MESSAGE breaks the specification or a limit. */
  onBadMessage(headers: TextHeaders): void;
  /** Called once, and only for a connection that the server had accepted. */
  onEnd(loss: ConnectionLostError, connection: Connection): void;
}

/** A batch of this size leaves at once, so that the server can work while the rest is being written. */
const BATCH_BYTES = 64 * 1024;
const HIGH_WATER_BYTES = 1024 * 1024;
/** The longest delay that `setTimeout` takes. With a longer one it fires at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** One socket's life: the handshake, batched writes, receipts and heart-beats. It never reconnects. */
export class Connection {
  readonly opened: Promise<void>;
  /** Why the connection ended, once it has. */
  loss: ConnectionLostError | undefined;
  isClosing = false;
  readonly #settings: Settings;
  readonly #listener: ConnectionListener;
  readonly #heartBeat: HeartBeat;
  readonly #transport: Transport;
  readonly #reader: FrameReader;
  readonly #writer = new FrameWriter();
  readonly #receipts = new Map<string, { waiter: Waiter; postsBefore: number }>();
  readonly #timers: ReturnType<typeof setTimeout>[] = [];
  #handshake: Waiter | undefined;
  #drainWaiters: (() => void)[] = [];
  #lastReceipt = 0;
  #posts = 0;
  #confirmedPosts = 0;
  #unsentBytes = 0;
  #isFlushDue = false;
  #hasWritten = false;
  #silentChecks = 0;
  #isBacklogged = false;
  #isPaused = false;

  constructor(settings: Settings, { url, headers: login }: Login, listener: ConnectionListener) {
    const { specification, timeoutMs } = settings;
    this.#settings = settings;
    this.#listener = listener;
    this.#heartBeat = login["heart-beat"];
    const apply = createReceiver(specification, "client", {
      ...settings.handlers,
      CONNECTED: (headers) => this.#onConnected(headers),
      MESSAGE: (headers, content) => listener.onMessage(headers, content),
      RECEIPT: (headers) => this.#takeReceipt(headers)?.resolve(),
      ERROR: (headers, content) => this.#onError(headers, content),
    });
    const onBadMessage = (error: Error, headers: TextHeaders, body?: Uint8Array): void => {
      listener.onBadMessage(headers);
      settings.onError(error, { headers, body: new Uint8Array(body ?? []) });
    };
    const onFrame: FrameSink = (command, headers, body) => {
      try {
        apply(command, headers, body);
      } catch (error) {
        // One publisher's bad message must not end the connection: it would come again after each reconnection.
        if (this.#handshake !== undefined || (error instanceof FrameError && command === "ERROR")) throw error;
        if (command === "MESSAGE") onBadMessage(toError(error), headers, body);
        else settings.onError(toError(error));
      }
    };
    this.#reader = new FrameReader(onFrame, { ...settings.limits, specification, onOversizedMessage: onBadMessage });
    sendFrame(findRules(specification, "CONNECT", "client"), login, undefined, this.#writer.write);
    this.#transport = settings.openTransport(url, {
      onData: (bytes) => this.#onData(bytes),
      onClose: (reason) => this.end(reason),
    });
    this.opened = new Promise((resolve, reject) => (this.#handshake = { resolve, reject }));
    this.#endUnlessInTime(`no CONNECTED frame within ${timeoutMs} ms`);
    this.#flush();
  }

  get version(): Version {
    return this.#writer.version;
  }

  get isCongested(): boolean {
    return this.#unsentBytes >= HIGH_WATER_BYTES;
  }

  /** Validates and writes a frame that needs no answer. Throws if the connection has ended. */
  send(command: string, values: Values, content?: unknown): void {
    sendFrame(findRules(this.#settings.specification, command, "client"), values, content, this.write);
  }

  /** Validates and writes a frame, and resolves at its receipt. */
  request(command: string, values: Values): Promise<void> {
    return new Promise((resolve, reject) => {
      const rules = findRules(this.#settings.specification, command, "client");
      sendFrame(rules, values, undefined, (_, headers, body) =>
        this.submit(command, headers, body, { resolve, reject }),
      );
    });
  }

  /** Resolves when the server has acted on all earlier frames. An empty transaction fetches the receipt. */
  async roundTrip(): Promise<void> {
    this.send("BEGIN", { transaction: "empty" });
    await this.request("ABORT", { transaction: "empty" });
  }

  /** Writes a validated frame, and takes over its headers. Without a waiter, the frame is counted as posted. */
  submit(command: string, headers: Record<string, string>, body: Uint8Array | undefined, waiter?: Waiter): void {
    if (waiter === undefined) {
      // A `receipt` header that was copied from a received message could be mistaken for that of another frame.
      if (headers.receipt !== undefined) delete headers.receipt;
      this.write(command, headers, body);
      this.#posts++;
      return;
    }
    const receipt = (headers.receipt = String(++this.#lastReceipt));
    this.write(command, headers, body);
    this.#receipts.set(receipt, { waiter, postsBefore: this.#posts });
    this.#adjustReading();
  }

  /** Resolves when the connection is not congested, or has ended. */
  async drained(): Promise<void> {
    if (this.isCongested && !this.loss) await new Promise<void>((resolve) => this.#drainWaiters.push(resolve));
  }

  /** While a subscription holds more messages than it wants to, reading from the socket pauses. */
  setBacklogged(isBacklogged: boolean): void {
    this.#isBacklogged = isBacklogged;
    this.#adjustReading();
  }

  /** Disconnects, after waiting for the receipts of all earlier frames, which a server may send out of order. */
  async disconnect(): Promise<void> {
    const { timeoutMs } = this.#settings;
    this.isClosing = true;
    this.#endUnlessInTime(`no receipt within ${timeoutMs} ms of closing`);
    await Promise.allSettled([...this.#receipts.values()].map((pending) => observe(pending)));
    try {
      // RabbitMQ closes a WebSocket before DISCONNECT's receipt is out.
      if (this.#posts > this.#confirmedPosts) await this.roundTrip();
      await this.request("DISCONNECT", {});
      this.end(new Error("the client closed it"));
    } catch (error) {
      this.end(toError(error));
    }
  }

  end(reason: Error): void {
    if (this.loss !== undefined) return;
    const loss = (this.loss = new ConnectionLostError(reason, this.#posts - this.#confirmedPosts));
    this.#reader.stop();
    this.#transport.close();
    for (const timer of this.#timers) clearTimeout(timer);
    for (const { waiter } of this.#receipts.values()) waiter.reject(loss);
    this.#receipts.clear();
    this.#releaseDrainWaiters();
    if (this.#handshake === undefined) this.#listener.onEnd(loss, this);
    else this.#handshake.reject(reason);
  }

  /** Writes a frame as it is. Throws if the connection has ended. */
  readonly write = (command: string, headers: TextHeaders, body: Uint8Array | undefined): void => {
    if (this.loss !== undefined) throw this.loss;
    this.#writer.write(command, headers, body);
    if (this.#writer.length >= BATCH_BYTES) {
      this.#flush();
    } else if (!this.#isFlushDue) {
      this.#isFlushDue = true;
      this.#transport.defer(() => {
        this.#isFlushDue = false;
        this.#flush();
      });
    }
  };

  #endUnlessInTime(complaint: string): void {
    const delayMs = Math.min(this.#settings.timeoutMs, MAX_TIMER_MS);
    this.#timers.push(setTimeout(() => this.end(new Error(complaint)), delayMs));
  }

  #flush(): void {
    if (this.#writer.length === 0 || this.loss !== undefined) return;
    const batch = this.#writer.take();
    this.#hasWritten = true;
    this.#unsentBytes += batch.length;
    this.#transport.write(batch, () => {
      this.#unsentBytes -= batch.length;
      this.#writer.recycle(batch);
      if (!this.isCongested) this.#releaseDrainWaiters();
    });
  }

  #releaseDrainWaiters(): void {
    for (const resolve of this.#drainWaiters.splice(0)) resolve();
  }

  #onData(bytes: Uint8Array): void {
    this.#silentChecks = 0;
    try {
      this.#reader.push(bytes);
    } catch (error) {
      this.end(toError(error));
    }
  }

  #onConnected(headers: { version?: Version; "heart-beat"?: HeartBeat }): void {
    if (this.#handshake === undefined) return;
    this.#reader.version = this.#writer.version = headers.version ?? "1.0";
    clearTimeout(this.#timers.pop());
    this.#startHeartBeats(negotiateHeartBeat(this.#heartBeat, headers["heart-beat"]));
    this.#handshake.resolve();
    this.#handshake = undefined;
  }

  /** The standard ends a connection at any ERROR. RabbitMQ may leave it open, but then never sends the receipt. */
  #onError(headers: Values, content: Content): void {
    const error = new ServerError(headers, new TextDecoder().decode(content.bytes));
    this.#receipts.get(headers["receipt-id"] as string)?.waiter.reject(error);
    this.end(error);
  }

  #takeReceipt(headers: Values): Waiter | undefined {
    const id = headers["receipt-id"] as string;
    const pending = this.#receipts.get(id);
    if (pending === undefined) return undefined;
    this.#receipts.delete(id);
    // A receipt also says that all earlier frames have arrived.
    this.#confirmedPosts = Math.max(this.#confirmedPosts, pending.postsBefore);
    this.#adjustReading();
    return pending.waiter;
  }

  /** Reading goes on while a receipt is due: the consumer that should clear the backlog may be waiting for it. */
  #adjustReading(): void {
    const shouldPause = this.#isBacklogged && this.#receipts.size === 0 && this.#handshake === undefined;
    if (shouldPause === this.#isPaused || this.loss !== undefined) return;
    this.#isPaused = shouldPause;
    if (shouldPause) this.#transport.pause();
    else this.#transport.resume();
  }

  /** Each direction is looked at twice a period, so that no frame needs a clock or a timer of its own. */
  #startHeartBeats([sendMs, receiveMs]: HeartBeat): void {
    const twicePer = (periodMs: number, check: () => void) => {
      if (periodMs > 0) this.#timers.push(setInterval(check, Math.min(periodMs / 2, MAX_TIMER_MS)));
    };
    twicePer(sendMs, () => {
      if (!this.#hasWritten) {
        this.#writer.writeHeartBeat();
        this.#flush();
      }
      this.#hasWritten = false;
    });
    twicePer(receiveMs, () => {
      this.#silentChecks = this.#isPaused ? 0 : this.#silentChecks + 1;
      if (this.#silentChecks > 4) this.end(new Error(`no heart-beat from the server for ${2 * receiveMs} ms`));
    });
  }
}

/** Replaces the waiter with one that also settles the returned promise. */
function observe(pending: { waiter: Waiter }): Promise<void> {
  const { waiter } = pending;
  return new Promise<void>((resolve, reject) => (pending.waiter = { resolve, reject })).then(
    () => waiter.resolve(),
    (error: Error) => waiter.reject(error),
  );
}
