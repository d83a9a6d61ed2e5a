import type { Content } from "../content.ts";
import type { DeclaredHeaders, ReceivedContent, ReceivedHeaders } from "../inference.ts";
import type { rabbitmq } from "../rabbitmq.ts";
import type { Values } from "../rules.ts";
import type { Specification } from "../specification.ts";
import type { Connection } from "./connection.ts";

/** The headers of ACK or NACK that are the user's to give. They can be left out if none is required. */
export type SettleArgument<S extends Specification, Name extends string> =
  {} extends DeclaredHeaders<S, Name, "id">
    ? [headers?: DeclaredHeaders<S, Name, "id">]
    : [headers: DeclaredHeaders<S, Name, "id">];

export interface Message<S extends Specification = typeof rabbitmq> {
  readonly headers: ReceivedHeaders<S, "MESSAGE">;
  readonly content: ReceivedContent<S, "MESSAGE">;
  /**
   * Returns false if it is too late, because the message's connection or subscription has ended: the server will
   * deliver the message again. Does nothing under `ack: "auto"`.
   */
  ack(...headers: SettleArgument<S, "ACK">): boolean;
  /** As `ack`, but refuses the message. Throws under `ack: "auto"`, where the server has already let go of it. */
  nack(...headers: SettleArgument<S, "NACK">): boolean;
}

export interface MessageSource {
  readonly needsAcks: boolean;
  readonly isActive: boolean;
}

/** A received message. It can be settled only on the connection that brought it. */
export class Delivery {
  readonly headers: Values;
  readonly content: Content;
  readonly #source: MessageSource;
  readonly #connection: Connection;

  constructor(headers: Values, content: Content, source: MessageSource, connection: Connection) {
    this.headers = headers;
    this.content = content;
    this.#source = source;
    this.#connection = connection;
  }

  ack(headers?: Values): boolean {
    return !this.#source.needsAcks || this.#settle("ACK", headers);
  }

  nack(headers?: Values): boolean {
    if (!this.#source.needsAcks) throw new Error('nack needs a subscription with ack: "client" or "client-individual"');
    return this.#settle("NACK", headers);
  }

  #settle(command: string, added: Values | undefined): boolean {
    const connection = this.#connection;
    // On a new connection the same id could name another message.
    if (connection.loss !== undefined || connection.isClosing || !this.#source.isActive) return false;
    const { ack, subscription, "message-id": messageId } = this.headers;
    const id = ack ?? messageId;
    const identity = connection.version === "1.2" ? { id } : { id, subscription, "message-id": messageId };
    connection.tell(command, added === undefined ? identity : { ...added, ...identity });
    return true;
  }
}
