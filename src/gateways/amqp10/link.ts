import { composite, type Fields } from "../../protocols/amqp10/composites.ts";
import type { ProtocolError } from "../../protocols/amqp10/errors.ts";
import type { SessionOutput } from "../../protocols/amqp10/session-output.ts";
import type { Client } from "../../session/client.ts";
import type { Session } from "../../session/session.ts";
import type { InputAccount } from "../../sockets/input-account.ts";
import type { PublishOutcomes } from "./outcomes.ts";

export const SettleMode = { unsettled: 0, settled: 1, mixed: 2 } as const;

/** What a link needs of its session. */
export interface LinkHost {
  readonly client: Client;
  readonly session: Session;
  readonly output: SessionOutput;
  readonly outcomes: PublishOutcomes;
  readonly account: InputAccount;
  readonly links: ReadonlyMap<number, AmqpLink>;
  warn(fields: object, message: string): void;
  renewToken(token: Buffer): Promise<void>;
}

/**
 * A link, from the peer's attach to its detach. A link that we have ended stays in its session until then, and ignores
 * its frames. It has the same handle in both directions.
 */
export abstract class AmqpLink {
  readonly name: string;
  readonly handle: number;
  readonly channel: number;
  address: string | undefined = undefined;
  isDetached = false;
  deliveryCount = 0;
  credit = 0;
  protected readonly host: LinkHost;
  /** A queue that was made for this link, and ends with it. */
  protected ownQueue: string | undefined = undefined;
  #hasAnswered = false;
  #stopped: Promise<void> | undefined = undefined;
  readonly #request: Fields<"attach">;

  constructor(host: LinkHost, request: Fields<"attach">) {
    this.host = host;
    this.name = request.name;
    this.handle = request.handle;
    this.channel = host.output.channel;
    this.#request = request;
  }

  /** Must call `answer`, or throw. */
  abstract attach(request: Fields<"attach">): Promise<void>;
  abstract flow(flow: Fields<"flow">): void;
  /** Takes effect at once. */
  protected abstract stopWork(): Promise<void> | void;

  /** Ends the link from our side, or refuses its attach. */
  fail(error: ProtocolError): void {
    if (this.isDetached) return;
    this.host.warn({ link: this.name, reason: error.message }, "detaching a link");
    if (!this.#hasAnswered) this.answer(this.#request.isReceiver ? { source: undefined } : { target: undefined });
    void this.stop();
    this.sendDetach(true, error);
  }

  /** The peer has detached. */
  async detach(isClosed: boolean): Promise<void> {
    if (this.isDetached) return;
    await this.stop();
    this.sendDetach(isClosed);
  }

  /** Resolves when the queues that end with the link are gone. */
  stop(): Promise<void> {
    this.isDetached = true;
    return (this.#stopped ??= Promise.allSettled([this.stopWork(), this.deleteOwnQueue()]).then(() => {}));
  }

  protected async deleteOwnQueue(): Promise<void> {
    if (this.ownQueue !== undefined)
      await this.host.client.topology.deleteQueue(this.ownQueue, { ifUnused: false, ifEmpty: false });
  }

  protected answer(fields: Partial<Fields<"attach">>): void {
    const { name, handle, isReceiver, senderSettleMode, source, target } = this.#request;
    const echoed = { name, handle, isReceiver: !isReceiver, senderSettleMode, receiverSettleMode: 0, source, target };
    this.#hasAnswered = true;
    this.#send("attach", { ...echoed, initialDeliveryCount: isReceiver ? 0 : undefined, ...fields });
  }

  protected sendDetach(closed: boolean, error?: ProtocolError): void {
    this.#send("detach", { handle: this.handle, closed, error: error?.toValue() });
  }

  #send<Name extends "attach" | "detach">(name: Name, fields: Partial<Fields<Name>>): void {
    if (!this.host.session.isClosed) this.host.output.send(composite(name, fields));
  }
}
