import type { Content } from "../../protocols/amqp091/content.ts";
import type { FieldTable, FieldValue } from "../../protocols/amqp091/field-table.ts";
import { OFFSET_HEADER } from "../../protocols/amqp091/stream-offset.ts";
import type { Overrides } from "../../protocols/amqp10/overrides.ts";
import type { Target } from "../../queue/forwarder.ts";
import type { Message } from "../../queue/message.ts";
import type { StreamProbe } from "./stream-probe.ts";
import type { EndpointTopology } from "./topology.ts";

/** Where a bridge's messages come from. What is not acked when its endpoint ends is delivered again. */
export interface Source {
  /** `from` takes the place of the argument `x-stream-offset`. */
  start(from?: FieldValue): Promise<void>;
  /** Messages may arrive until this resolves. They can still be acked, and `start` may follow. */
  stop(): Promise<void>;
  ackThrough(tag: number): void;
  /** Holds deliveries back, while the bridge has too many bytes in memory. */
  setPaused(isPaused: boolean): void;
}

export interface SourceOptions {
  readonly queue: string;
  readonly consumerTag: string;
  readonly arguments: FieldTable;
  readonly prefetch: number;
}

/** Tags rise with each message. The content is valid during the call only. Without `deliveryCount`, its header tells. */
export type Receiver = (tag: number, content: Content, isRedelivered: boolean, deliveryCount?: number) => void;

/** Where a bridge's messages go. */
export interface Sink {
  /** If not, the listener's `wake` is called when there may be. */
  readonly hasRoom: boolean;
  /** Why the broker takes no publishes at all, as during an alarm. */
  readonly blockedReason: string | undefined;
  /** Where to publish the message. Without targets it is dropped. Throws an error that says why it must wait. */
  route(message: Message): readonly Target[];
}

export interface SinkOptions {
  /** A message that no queue takes must wait, and is not dropped. */
  readonly isMandatory: boolean;
  /** Set if all messages are for this queue. */
  readonly queue?: string | undefined;
  /** Speed matters more than that a refused message keeps its place. */
  readonly mayReorder?: boolean;
  /** For AMQP 1.0. */
  readonly overrides?: Overrides | undefined;
}

export interface SinkListener {
  /** A message that was published has not been stored. These come in the order of publishing. */
  refused(message: Message, reason: string): void;
  wake(): void;
}

/** How loops are recognised: one broker can take part with several vhosts. */
export interface Identity {
  readonly clusterName: string;
  readonly vhost: string;
}

export interface EndpointOptions {
  /** Without credentials. */
  readonly uri: string;
  /** What its broker lists the connection as. */
  readonly name: string;
  readonly onFailure: (error: Error) => void;
}

/** One end of a bridge: a connection to a vhost, of this broker or of another. It has one source or one sink. */
export interface Endpoint {
  /** Without credentials. */
  readonly uri: string;
  /** Known once it is open. */
  readonly identity: Identity;
  readonly topology: EndpointTopology;
  readonly streamProbe?: StreamProbe;
  open(): Promise<void>;
  openSource(options: SourceOptions, receiver: Receiver): Promise<Source>;
  openSink(options: SinkOptions, listener: SinkListener): Promise<Sink>;
  /** Resolves once the broker has handled the acks. */
  close(): Promise<void>;
  /** Ends it at once, and with it any call that is waiting. */
  destroy(): void;
}

/** A source cannot go on once its broker has cancelled the consumer. */
export function failOnCancel({ onFailure }: EndpointOptions): () => void {
  return () => onFailure(new Error("the consumer was cancelled: its queue is deleted, down, or has a new leader"));
}

/** The arguments of a consumer that `Source.start` makes. */
export function argumentsFrom(options: Pick<SourceOptions, "arguments">, from: FieldValue | undefined): FieldTable {
  return from ? new Map([...options.arguments, [OFFSET_HEADER, from]]) : options.arguments;
}

export const UNROUTABLE = "no queue takes it";
