import type { Block } from "../../bytes/block.ts";
import type { Json } from "../../protocols/amqp091/field-value.ts";
import { composite, type Fields } from "../../protocols/amqp10/composites.ts";
import { ProtocolError } from "../../protocols/amqp10/errors.ts";
import type { SessionOutput } from "../../protocols/amqp10/session-output.ts";
import type { Disposition, Transfer } from "../../protocols/amqp10/transfers.ts";
import { typed, type Value, valueAt } from "../../protocols/amqp10/values.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Client } from "../../session/client.ts";
import type { Session, SessionLinks } from "../../session/session.ts";
import type { InputAccount } from "../../sockets/input-account.ts";
import { ConsumingLink } from "./consuming-link.ts";
import { IncomingLink } from "./incoming-link.ts";
import type { AmqpLink, LinkHost } from "./link.ts";
import { isManagementLink, ReplyLink, RequestLink } from "./management-links.ts";
import { outcomeOf, PublishOutcomes } from "./outcomes.ts";
import { PublishingLink } from "./publishing-link.ts";
import { asLinkError } from "./refusals.ts";

export const HANDLE_MAX = 4095;

export interface LinkTableHost {
  readonly link: { readonly inbox: { readonly account: InputAccount } };
  log(level: "warn", fields: object, message: string): void;
  renewToken(token: Buffer): Promise<void>;
  /** Closes the whole connection. */
  failOn(error: unknown): void;
}

/** The links of one session, and what its frames mean for them. An error that it throws ends at least the session. */
export class LinkTable implements LinkHost, SessionLinks {
  readonly client: Client;
  readonly session: Session;
  readonly output: SessionOutput;
  readonly outcomes: PublishOutcomes;
  readonly account: InputAccount;
  readonly links = new Map<number, AmqpLink>();
  readonly #connection: LinkTableHost;
  /** The links that have had transfers since `release`. */
  readonly #used = new Set<IncomingLink>();
  #last: IncomingLink | undefined = undefined;
  #hasWarnedOfAnnotations = false;

  constructor(connection: LinkTableHost, client: Client, output: SessionOutput, failed: (error: unknown) => void) {
    this.#connection = connection;
    this.client = client;
    this.output = output;
    this.account = connection.link.inbox.account;
    const returned = ({ position }: { position: number }): void => this.outcomes.release(position);
    // Operators see sessions as channels, which are numbered from 1.
    this.session = client.openSession(output.channel + 1, { returned, failed });
    this.session.links = this;
    this.outcomes = new PublishOutcomes(this.session, output);
  }

  get publisherCount(): number {
    return [...this.links.values()].filter((link) => link instanceof PublishingLink && link.isPublishing).length;
  }

  get unconfirmedCount(): number {
    return this.outcomes.unconfirmedCount;
  }

  warn(fields: object, message: string): void {
    this.#connection.log("warn", fields, message);
  }

  async renewToken(token: Buffer): Promise<void> {
    try {
      await this.#connection.renewToken(token);
    } catch (error) {
      const isRefusal = error instanceof BrokerError;
      this.#connection.failOn(isRefusal ? new ProtocolError("unauthorized-access", error.message) : error);
    }
  }

  async attach(request: Fields<"attach">): Promise<void> {
    const { handle, isReceiver } = request;
    if (handle > HANDLE_MAX)
      throw new ProtocolError("connection:framing-error", `handle ${handle} is above the limit of ${HANDLE_MAX}`);
    if (this.links.has(handle)) throw new ProtocolError("session:handle-in-use", `handle ${handle} is in use`);
    const kinds = isManagementLink(request) ? [RequestLink, ReplyLink] : [PublishingLink, ConsumingLink];
    const link: AmqpLink = new kinds[isReceiver ? 1 : 0]!(this, request);
    this.links.set(handle, link);
    try {
      if (isFilledMap(request.unsettled)) throw new ProtocolError("not-implemented", "link recovery is not supported");
      await link.attach(request);
    } catch (error) {
      link.fail(asLinkError(error));
    }
  }

  async detach({ handle, closed = false }: Fields<"detach">): Promise<void> {
    const link = this.#linkOf(handle);
    this.links.delete(handle);
    this.#last = undefined;
    this.outcomes.flush();
    await link.detach(closed);
  }

  flow(flow: Fields<"flow">): void {
    this.output.flowReceived(flow);
    if (flow.handle === undefined) return flow.echo ? this.output.sendFlow() : undefined;
    const link = this.#linkOf(flow.handle);
    if (!link.isDetached) link.flow(flow);
  }

  /** The link that a transfer is for. */
  incoming(handle: number): IncomingLink {
    if (this.#last?.handle === handle) return this.#last;
    const link = this.#linkOf(handle);
    if (!(link instanceof IncomingLink))
      throw new ProtocolError("session:errant-link", `the link of handle ${handle} is a receiver`);
    this.#used.add(link);
    return (this.#last = link);
  }

  transfer(link: IncomingLink, transfer: Transfer, block: Block, start: number, end: number): Promise<void> | void {
    this.output.transferReceived();
    if (link.isDetached) return;
    try {
      const waiting = link.transfer(transfer, block, start, end);
      if (waiting) return waiting.catch((error: unknown) => link.fail(asLinkError(error)));
    } catch (error) {
      link.fail(asLinkError(error));
    }
  }

  /** Ids that are unknown or settled are passed over, as the protocol asks. Returns how many it looked at. */
  disposition(disposition: Disposition): number {
    const outcome = disposition.isFromReceiver ? outcomeOf(disposition, this.#warnOfAnnotations) : undefined;
    if (outcome === undefined) return 0;
    const { first, last } = disposition;
    const firstTag = this.output.tagOf(first);
    const lastTag = Math.min(firstTag + ((last - first) >>> 0), this.output.lastTag);
    const count = this.session.settleRange(Math.max(1, firstTag), lastTag, outcome);
    if (!disposition.isSettled)
      this.output.send(
        composite("disposition", { isReceiver: false, first, last, settled: true, state: valueAt(disposition.fields) }),
      );
    return count;
  }

  release(): void {
    if (this.#used.size === 0) return;
    for (const link of this.#used) link.release();
    this.#used.clear();
    this.#last = undefined;
  }

  /** Takes effect at once, and resolves when the queues that end with the links are gone. */
  async close(): Promise<void> {
    this.outcomes.close();
    const closed = this.session.close();
    await Promise.all([closed, ...[...this.links.values()].map((link) => link.stop())]);
  }

  describe(): { [name: string]: Json } {
    const attached = [...this.links.values()].filter((link) => !link.isDetached);
    const show = (isIncoming: boolean): Json =>
      attached
        .filter((link) => link instanceof IncomingLink === isIncoming)
        .map(({ handle, name, address = null, deliveryCount, credit }) => ({
          handle,
          link_name: name,
          [isIncoming ? "target_address" : "source_address"]: address,
          delivery_count: deliveryCount,
          credit,
        }));
    return {
      channel_number: this.output.channel,
      handle_max: HANDLE_MAX,
      outgoing_unsettled_deliveries: this.session.unacked.count,
      incoming_links: show(true),
      outgoing_links: show(false),
    };
  }

  #linkOf(handle: number): AmqpLink {
    const link = this.links.get(handle);
    if (!link) throw new ProtocolError("session:unattached-handle", `no link is attached with handle ${handle}`);
    return link;
  }

  readonly #warnOfAnnotations = (): void => {
    if (!this.#hasWarnedOfAnnotations)
      this.warn({}, "the annotations of a 'modified' outcome are not added to the message");
    this.#hasWarnedOfAnnotations = true;
  };
}

function isFilledMap(value: Value | undefined): boolean {
  const each = typed(value);
  return each?.type === "map" && each.value.length > 0;
}
