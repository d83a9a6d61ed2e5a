import type { Message } from "../queue/message.ts";
import type { Queue, QueueCounts } from "../queue/queue.ts";
import type { Outcome } from "../queue/returns.ts";
import type { QueueSettings } from "../queue/settings.ts";
import { BrokerError } from "../runtime/broker-error.ts";
import type { Eventually } from "../runtime/eventually.ts";
import type { Commit } from "../storage/commit.ts";
import type { Reader, ReaderSubscription } from "../stream/reading.ts";
import type { StreamAnswer, StreamRequest } from "../stream/requests.ts";
import type { Stream } from "../stream/stream.ts";

/** A replicated queue has been without a leader for longer than anybody waits. */
export class LeaderlessError extends BrokerError {
  constructor(queue: string) {
    super("not-found", `${queue} has no leader: too many of its nodes are down, or have lost their copies`);
  }
}

/** What runs a queue on its leader. */
export type Engine = Queue | Stream;

/** A queue as sessions use it, wherever it is led. The engines implement it for a local one, and document each method. */
export interface QueueHandle {
  /** The queue itself, if this node leads it. */
  readonly local: Engine | undefined;
  readonly settlesSingly: boolean;
  /** Throws `BrokerError` if the queue's node is down. */
  checkAvailable?(): void;
  publish(message: Message): Commit;
  subscribe(reader: Reader): Eventually<ReaderSubscription | undefined>;
  /** Only for a stream. */
  ask<Request extends StreamRequest>(request: Request): Promise<StreamAnswer<Request>>;
  get(receiver: (message: Message, remaining: number) => Outcome | undefined): Promise<boolean>;
  settle(lane: number, first: number, count: number, size: number, outcome: Outcome): void;
  /** False if the delivery came from an earlier leader. It is then in the queue again, and settling it does nothing. */
  isOutstanding?(lane: number): boolean;
  barrier(): Commit;
  purge(): Promise<number>;
  counts(): Eventually<QueueCounts>;
  touch(isDeclared?: boolean): Eventually<void>;
  configure(settings: QueueSettings): void;

  close(): void;
}
