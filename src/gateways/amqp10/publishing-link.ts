import { Undecided } from "../../access/undecided.ts";
import type { Block } from "../../bytes/block.ts";
import { Content } from "../../protocols/amqp091/content.ts";
import { type Address, parseAddress, queueAddress } from "../../protocols/amqp10/addresses.ts";
import { composite, type Fields, parseComposite } from "../../protocols/amqp10/composites.ts";
import { ProtocolError } from "../../protocols/amqp10/errors.ts";
import { Projector } from "../../protocols/amqp10/projection.ts";
import { array, itemsOf, symbol, textOf } from "../../protocols/amqp10/values.ts";
import { Message } from "../../queue/message.ts";
import { DIRECT_REPLY_QUEUE } from "../../session/direct-reply.ts";
import { ORDERED_PUBLISHES, PublishChain } from "../../session/ordered-session.ts";
import { checkPublish, ImpersonationError } from "../../session/publisher.ts";
import { Commit } from "../../storage/commit.ts";
import { IncomingLink } from "./incoming-link.ts";
import { asLinkError } from "./refusals.ts";
import { declareDynamicQueue, declareIfMissing } from "./termini.ts";

/** A link whose messages are published: to its target, or without one to the `to` of each. */
export class PublishingLink extends IncomingLink {
  /** It has been accepted, and has not ended. */
  isPublishing = false;
  readonly #projector = new Projector();
  readonly #message = new Message();
  /** Holds the route of the link, or of its last message. */
  readonly #route = new Content();
  #routeText = "";
  #target: Address | undefined = undefined;
  #readsAddress = true;
  /** Set for another Leveret's shovel: after a message that is not accepted, all are rejected until the link's next flow. */
  #chain: PublishChain | undefined = undefined;

  get isHeld(): boolean {
    return this.host.session.publisher.isHeld;
  }

  async attach(request: Fields<"attach">): Promise<void> {
    const { client } = this.host;
    const target = parseComposite(request.target);
    if (target?.kind === "coordinator")
      throw new ProtocolError("not-implemented", "transactions are not supported in AMQP 1.0");
    if (target && target.kind !== "target")
      throw new ProtocolError("invalid-field", "a sender's target is not a target");
    if (target?.dynamic) this.ownQueue = await declareDynamicQueue(client, target);
    this.address = this.ownQueue === undefined ? target?.address : queueAddress(this.ownQueue);
    if (this.address !== undefined) {
      const address = parseAddress(this.address);
      await declareIfMissing(client, address, target!);
      await client.access.whenDecided(() => this.#checkTarget(address));
      this.#target = address;
      this.#readsAddress = address.key === undefined;
      this.#route.setRoute(address.exchange, address.key ?? "");
    }
    if (itemsOf(request.desiredCapabilities).some((each) => textOf(each) === ORDERED_PUBLISHES))
      this.#chain = new PublishChain();
    this.answer({
      offeredCapabilities: this.#chain && array([symbol(ORDERED_PUBLISHES)]),
      target: composite("target", { ...target, address: this.address }),
      maxMessageSize: this.maxMessageBytes,
    });
    this.grantCredit();
    this.isPublishing = !this.isDetached;
    if (this.isPublishing) this.#report("publisher.created");
  }

  override flow(flow: Fields<"flow">): void {
    this.#chain &&= new PublishChain();
    super.flow(flow);
  }

  override takeDecodedBytes(): number {
    return this.#projector.takeDecodedBytes();
  }

  override release(): void {
    this.#message.forget();
    this.#projector.release();
  }

  protected receive(id: number, isSettled: boolean, block: Block, start: number, end: number): Promise<void> | void {
    const message = this.#message;
    try {
      this.#projector.project(message, block, start, end, this.#readsAddress);
      if (this.#readsAddress) this.#followAddress();
      message.route = this.#route.route;
      message.routeLength = this.#route.routeLength;
      this.#publish(message, id, isSettled);
    } catch (error) {
      if (!(error instanceof Undecided)) return this.#refuse(id, isSettled, error);
      return this.#publishAfter(error.answered, message.clone(), id, isSettled);
    }
  }

  protected override stopWork(): void {
    super.stopWork();
    if (this.isPublishing) this.#report("publisher.deleted");
    this.isPublishing = false;
  }

  #report(event: string): void {
    const { client, session } = this.host;
    client.report(event, () => ({ link_name: this.name, target_address: this.address ?? null, channel: session.id }));
  }

  #checkTarget({ exchange, key }: Address): void {
    const { vhost, access } = this.host.client;
    checkPublish(vhost, access, exchange, key === undefined ? [] : [key]);
    if (exchange === "" && key !== undefined && !key.startsWith(`${DIRECT_REPLY_QUEUE}.`)) vhost.requireQueue(key);
  }

  #followAddress(): void {
    const { to, subject } = this.#projector.address;
    if (this.#target === undefined && to === undefined)
      throw new ProtocolError(
        "precondition-failed",
        "a message on a link without a target must have the property 'to'",
      );
    const text = `${to?.length} ${to}${subject ?? ""}`;
    if (text === this.#routeText) return;
    const { exchange, key = subject ?? "" } = this.#target ?? parseAddress(to!);
    if (Buffer.byteLength(key) > 255)
      throw new ProtocolError("invalid-field", "a subject of more than 255 bytes cannot be a routing key");
    this.#route.setRoute(exchange, key);
    this.#routeText = text;
  }

  #publish(message: Message, id: number, isSettled: boolean): void {
    const { session, outcomes } = this.host;
    const { stats } = session;
    const chain = this.#chain;
    if (chain?.isBroken && !isSettled) return outcomes.follow(id, Commit.REFUSED);
    const routedBefore = stats.routed;
    // An unroutable message comes back to the link table, perhaps later, which reads its delivery id from here.
    message.position = id;
    const commit = chain ? this.#publishInOrder(chain, message, isSettled) : session.publish(message, !isSettled);
    if (stats.routed === routedBefore) this.#checkQueueExists();
    else if (!isSettled) outcomes.follow(id, commit);
  }

  #publishInOrder(chain: PublishChain, message: Message, isSettled: boolean): Commit {
    const { session } = this.host;
    const routedBefore = session.stats.routed;
    const publish = (): Commit => session.publish(message, !isSettled);
    return chain.add(message, publish, () => session.stats.routed > routedBefore);
  }

  async #publishAfter(answered: Promise<void>, message: Message, id: number, isSettled: boolean): Promise<void> {
    try {
      await answered;
      await this.host.client.access.whenDecided(() =>
        this.isDetached ? undefined : this.#publish(message, id, isSettled),
      );
    } catch (error) {
      this.#refuse(id, isSettled, error);
    }
  }

  #checkQueueExists(): void {
    const { exchange, key } = this.#target ?? {};
    const { vhost } = this.host.client;
    if (exchange !== "" || key === undefined || key.startsWith(DIRECT_REPLY_QUEUE) || vhost.findQueue(key)) return;
    this.fail(new ProtocolError("resource-deleted", `${vhost.describe("queue", key)} has been deleted`));
  }

  /** A settled message has no outcome to carry the reason, so its link ends. So does one whose exchange is gone. */
  #refuse(id: number, isSettled: boolean, cause: unknown): void {
    if (cause instanceof ImpersonationError) throw new ProtocolError("unauthorized-access", cause.message);
    const error = asLinkError(cause);
    if (this.#chain) this.#chain.last = Commit.REFUSED;
    if (!isSettled) this.host.outcomes.reject(id, error);
    if (isSettled || (this.#target !== undefined && error.condition === "not-found")) this.fail(error);
  }
}
