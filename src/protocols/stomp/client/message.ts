import type { Content } from "../content.ts";
import type { DeclaredHeaders, ReceivedContent, ReceivedHeaders } from "../inference.ts";
import type { rabbitmq } from "../rabbitmq.ts";
import type { Values } from "../rules.ts";
import type { Specification } from "../specification.ts";
import type { OnAbort, PendingAck, Unsettled } from "./unsettled.ts";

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

/** A received message. It can be settled only on the connection that brought it. */
export class Delivery {
  readonly headers: Values;
  readonly content: Content;
  readonly #unsettled: Unsettled | undefined;
  readonly #pending: PendingAck | undefined;

  /** There is no `unsettled` under `ack: "auto"`. */
  constructor(headers: Values, content: Content, unsettled: Unsettled | undefined) {
    this.headers = headers;
    this.content = content;
    this.#unsettled = unsettled;
    this.#pending = unsettled?.add(headers);
  }

  ack(headers?: Values, onAbort?: OnAbort): boolean {
    return this.#unsettled?.settle("ACK", this.#pending!, headers, onAbort) ?? true;
  }

  nack(headers?: Values, onAbort?: OnAbort): boolean {
    if (!this.#unsettled) throw new Error('nack needs a subscription with ack: "client" or "client-individual"');
    return this.#unsettled.settle("NACK", this.#pending!, headers, onAbort);
  }

  /** The program's handler has thrown. */
  fail(): void {
    this.#unsettled?.fail(this.#pending!);
  }
}
