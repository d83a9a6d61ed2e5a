import type { Template } from "./message-batch.ts";

/** All that a run needs from a protocol. A failure outside any call goes to the callback that the driver was given. */
export interface Driver {
  /** Makes the load's queues and routes where they are missing, and returns the broker's name and version. */
  prepare(): Promise<string>;
  /** Totals over the load's queues. */
  inspect(): Promise<{ messages: number; consumers: number }>;
  openPublisher(listener: PublisherListener): Promise<PublisherLink>;
  openConsumer(queue: number, listener: ConsumerListener): Promise<ConsumerLink>;
  /** Drops every link that is still open, and deletes the queues if the load says so. */
  close(): Promise<void>;
}

export interface PublisherListener {
  /** The broker has answered for this many more messages. */
  settled(count: number, isAccepted: boolean): void;
  /** The socket has finished with the last batch, so its bytes may be reused. */
  written(): void;
}

export interface PublisherLink {
  readonly template: Template;
  write(messages: Buffer): void;
  /** Resolves once the broker has read all that was written. */
  close(): Promise<void>;
}

export interface ConsumerListener {
  /** `view` holds the start of a body of `bodyBytes` from `start` to `end`, during this call only. */
  message(view: DataView, start: number, end: number, bodyBytes: number): void;
  /** Every message of the current socket read has been reported. */
  caughtUp(): void;
}

export interface ConsumerLink {
  /** Asks for messages. They may arrive before this resolves. */
  start(): Promise<void>;
  /** Takes the messages that are already on their way, and acknowledges all. */
  close(): Promise<void>;
}
