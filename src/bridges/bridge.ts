import { setTimeout as sleep } from "node:timers/promises";
import { Connector, type ConnectorOptions, type Surroundings } from "./connector.ts";
import type { Endpoint, Receiver, Sink, Source, SourceOptions } from "./ends/endpoint.ts";
import { HeldCopies, type HeldCopiesOptions } from "./held-copies.ts";
import { Pump, type Rewrite } from "./pump.ts";
import type { EndSettings } from "./settings/fields.ts";
import type { TransferSettings } from "./settings/transfer-settings.ts";
import type { Progress } from "./status.ts";
import { StreamPosition, type StreamPositionOptions } from "./stream-position.ts";
import { until, within } from "./waiting.ts";

/** How long each step of an orderly stop may take: the last confirms, the last copies, and the last acks. */
const STOPPING_MILLISECONDS = 1000;
const CLEAN_UP_MILLISECONDS = 10_000;
/** RabbitMQ drops a connection after up to three of our heartbeats in silence. */
const PREDECESSOR_MILLISECONDS = 35_000;
const PROBLEM_CHECK_MILLISECONDS = 5000;

export interface BridgeOptions extends Surroundings, TransferSettings, HeldCopiesOptions, StreamPositionOptions {
  readonly destination: EndSettings;
  /** Another node may have been running it, and its consumer may linger. */
  readonly isTakeOver: boolean;
}

/**
 * What shovels and federation links share: a pump, with a connector for each end. The ends fail and reconnect apart.
 * But the source connects only while the destination is up and nothing is held, because each delivery that goes back
 * unacked brings its message nearer to a quorum queue's delivery limit.
 */
export abstract class Bridge {
  protected readonly pump: Pump;
  protected readonly destination: Connector;
  protected readonly source: Connector;
  /** For a source that may be a stream. */
  protected readonly position: StreamPosition;
  protected isStopping = false;
  /** Removes what the bridge made for itself at its source. `isReplaced` if it was changed, and not deleted. */
  protected cleanUp: ((endpoint: Endpoint, isReplaced: boolean) => Promise<unknown>) | undefined;
  readonly #options: BridgeOptions;
  readonly #copies: HeldCopies;
  readonly #problemCheck = setInterval(() => this.#log(), PROBLEM_CHECK_MILLISECONDS).unref();
  /** How many consumers the source's queue has apart from this bridge's, if known. */
  #otherConsumers: number | undefined;
  #changedAt = Date.now();
  #logged = "";
  #stopped: Promise<void> | undefined;

  constructor(options: BridgeOptions) {
    const { turn } = options.broker.context;
    this.#options = options;
    this.#otherConsumers = options.isTakeOver ? 0 : undefined;
    this.pump = new Pump({
      turn,
      awaitsConfirms: options.ackMode === "on-confirm",
      onProgress: () => {
        this.#copies.review();
        this.progressed();
      },
    });
    this.position = new StreamPosition(options);
    this.#copies = new HeldCopies(options, this.pump);
    const onChange = (): void => {
      this.#changedAt = Date.now();
      this.#log();
    };
    this.destination = new Connector({
      ...options,
      end: options.destination,
      setUp: async (endpoint) => this.pump.setSink(await this.openSink(endpoint)),
      tearDown: () => this.pump.setSink(undefined),
      onChange,
    });
    this.source = new Connector({
      ...options,
      end: options.source,
      ready: (signal) => until(() => this.destination.isUp && this.pump.heldCount === 0, signal),
      setUp: async (endpoint, signal, fail) => {
        await this.#copies.replay(this.createRewrite(endpoint), signal, fail);
        await this.openSource(endpoint, signal, fail);
      },
      tearDown: () => this.pump.detach(),
      onChange,
    });
  }

  protected abstract openSink(endpoint: Endpoint): Promise<Sink>;
  protected abstract openSource(...parts: Parameters<ConnectorOptions["setUp"]>): Promise<void>;
  /** For the messages of this source. */
  protected abstract createRewrite(endpoint: Endpoint): Rewrite;
  /** The pump has done a batch of work. */
  protected progressed(): void {}

  get progress(): Progress {
    const { source, destination, pump } = this;
    const failure = destination.problem ?? source.problem;
    const holdUp = pump.problem;
    const isUp = source.isUp && destination.isUp;
    return {
      state: failure ? "failed" : holdUp ? "blocked" : isUp ? "running" : "starting",
      reason: failure && holdUp && destination.isUp ? `${failure}; ${holdUp}` : (failure ?? holdUp),
      changedAt: this.#changedAt,
      sourceUri: source.uri,
      destinationUri: destination.uri,
      forwarded: pump.forwardedCount,
      pending: pump.heldCount,
      remaining: pump.allowance,
    };
  }

  start(): void {
    // A connector ends by itself only if it is set never to reconnect.
    void Promise.race([this.destination.run(), this.source.run()]).then(() => this.stop());
  }

  /** Lets the messages that are under way finish, if they do so quickly. It never waits for a connection to open. */
  stop(): Promise<void> {
    return (this.#stopped ??= this.#stop());
  }

  /** After `stop`, for a bridge that is not coming back. It is one attempt, which `signal` cuts short. */
  async remove(signal: AbortSignal, isReplaced: boolean): Promise<void> {
    if (!isReplaced && !signal.aborted) await within(CLEAN_UP_MILLISECONDS, this.position.remove(), signal);
    if (!this.cleanUp || signal.aborted) return;
    let isDone = false;
    const connector: Connector = new Connector({
      ...this.#options,
      end: this.#options.source,
      reconnectSeconds: Infinity,
      setUp: async (endpoint) => {
        await this.cleanUp!(endpoint, isReplaced);
        isDone = true;
        await endpoint.close();
        connector.destroy();
      },
    });
    await within(CLEAN_UP_MILLISECONDS, connector.run(), signal);
    connector.destroy();
    const { broker, name, vhost } = this.#options;
    const fields = { bridge: name, vhost, reason: connector.problem };
    if (!isDone) broker.context.logger.warn(fields, "a removed bridge has left its queue at the source");
  }

  protected attach(endpoint: Endpoint, options: Omit<SourceOptions, "prefetch">): Promise<Source> {
    const prefetch = Math.min(this.#options.prefetch, this.pump.allowance);
    const open = (receiver: Receiver): Promise<Source> => endpoint.openSource({ ...options, prefetch }, receiver);
    return this.pump.attach((receiver) => this.position.follow(open, receiver), this.createRewrite(endpoint));
  }

  /**
   * After a silent failure, the broker keeps this bridge's last consumer and its unacked messages until heartbeats tell
   * it otherwise. A new consumer would get later messages first. So wait, for a while, until that one has gone.
   */
  protected async awaitPredecessor({ topology }: Endpoint, queue: string, signal: AbortSignal): Promise<void> {
    if (this.position.isStream) return;
    const deadline = Date.now() + PREDECESSOR_MILLISECONDS;
    for (;;) {
      const consumers = (await topology.inspectQueue(queue))?.consumers ?? 0;
      if (consumers <= (this.#otherConsumers ?? Infinity) || Date.now() > deadline) {
        this.#otherConsumers = consumers;
        return;
      }
      await sleep(100, undefined, { signal });
    }
  }

  async #stop(): Promise<void> {
    const { pump, source, destination } = this;
    this.isStopping = true;
    clearInterval(this.#problemCheck);
    pump.beginStopping();
    await until(() => !pump.isBusy, AbortSignal.timeout(STOPPING_MILLISECONDS), 5).catch(() => {});
    await within(STOPPING_MILLISECONDS, Promise.all([this.#copies.close(), this.position.flush()]));
    await within(STOPPING_MILLISECONDS, Promise.all([source.close(), destination.close()]));
    pump.close();
    source.destroy();
    destination.destroy();
  }

  #log(): void {
    const { broker, name, vhost } = this.#options;
    const { state, reason = "" } = this.progress;
    if (state === "starting" || state + reason === this.#logged) return;
    this.#logged = state + reason;
    const { logger } = broker.context;
    if (state === "running") logger.info({ bridge: name, vhost }, "a bridge is running");
    else logger.warn({ bridge: name, vhost, reason }, "a bridge is not moving messages");
  }
}
