import { Undecided } from "../../access/undecided.ts";
import type { Block } from "../../bytes/block.ts";
import { MalformedError } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { Code, Key, RESPONSE, StreamError } from "../../protocols/stream/commands.ts";
import { type Properties, writeText } from "../../protocols/stream/fields.ts";
import { ID_BYTES, Items } from "../../protocols/stream/items.ts";
import type { Request } from "../../protocols/stream/requests.ts";
import type { Client } from "../../session/client.ts";
import type { Session, SessionLinks } from "../../session/session.ts";
import type { Membership } from "../../stream/reading.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { StreamContext } from "./context.ts";
import { GroupMember } from "./group-member.ts";
import type { StreamOptions } from "./options.ts";
import type { Output } from "./output.ts";
import { StreamPublisher } from "./publisher.ts";
import { refusalCodeOf } from "./refusals.ts";
import { checkLength, requireStream } from "./streams.ts";
import { StreamSubscription } from "./subscription.ts";
import { partitionsOf } from "./super-streams.ts";

/** A publisher's id (1) and the number of items (4). */
const PUBLISH_HEAD_BYTES = 5;

/** The publishers and subscriptions of one connection, by the ids that the client gave them. */
export class StreamLinks implements StreamContext, SessionLinks {
  readonly session: Session;
  readonly output: Output;
  readonly options: StreamOptions;
  readonly connection: StreamContext["connection"];
  readonly publishers = new Map<number, StreamPublisher>();
  readonly subscriptions = new Map<number, StreamSubscription>();
  readonly #members = new Map<number, GroupMember>();
  readonly #items: Items;
  /** Resolves when the subscriptions that have ended have let go of their ids. */
  #ended: Promise<unknown> = Promise.resolve();

  constructor(client: Client, output: Output, options: StreamOptions, connection: StreamContext["connection"]) {
    this.session = client.openSession(1, { returned() {}, failed: (error) => connection.fail(error) });
    this.session.links = this;
    this.output = output;
    this.options = options;
    this.connection = connection;
    this.#items = new Items(client.vhost.context.settings.maxMessageBytes);
  }

  get publisherCount(): number {
    return this.publishers.size;
  }

  get unconfirmedCount(): number {
    return [...this.publishers.values()].reduce((sum, publisher) => sum + publisher.unconfirmedCount, 0);
  }

  describe(): Record<string, never> {
    return {};
  }

  declarePublisher({ publisherId, reference, stream: name }: Request<"declarePublisher">): void {
    const { access, vhost } = this.session.client;
    checkLength("a publisher's reference", reference);
    access.check("write", "queue", name);
    const stream = requireStream(vhost, name);
    const isTaken = (other: StreamPublisher): boolean =>
      other.id === publisherId || (reference !== "" && other.reference === reference && other.stream === stream);
    if ([...this.publishers.values()].some(isTaken))
      throw new StreamError(Code.preconditionFailed, "another publisher has this id, or this reference and stream");
    this.publishers.set(publisherId, new StreamPublisher(this, publisherId, reference, stream));
  }

  /** What it has published is confirmed first. */
  async deletePublisher({ publisherId }: Request<"deletePublisher">): Promise<void> {
    const publisher = this.publishers.get(publisherId);
    if (!publisher) throw new StreamError(Code.noPublisher, `there is no publisher ${publisherId}`);
    await publisher.settled();
    this.#endPublisher(publisher);
  }

  /** Takes a publish frame's fields. Throws `MalformedError`, or `Undecided` before it has had any effect. */
  publish(version: number, block: Block, start: number, end: number): void {
    if (end - start < PUBLISH_HEAD_BYTES) throw new MalformedError("a publish has no publisher or no count");
    const publisherId = block.view.getUint8(start);
    const publisher = this.publishers.get(publisherId);
    this.#items.begin(start + PUBLISH_HEAD_BYTES, end, block.view.getUint32(start + 1), version === 2);
    const code = publisher === undefined ? Code.noPublisher : this.#mayPublish(publisher);
    if (code === Code.ok) return publisher!.publish(block, this.#items, version === 2);
    const count = this.#refuseAll(publisherId, block, code);
    if (publisher) publisher.errored += count;
  }

  /** Calls `accepted` before anything is sent for the subscription. */
  async subscribe(request: Request<"subscribe">, accepted: () => void): Promise<void> {
    const { subscriptionId: id, stream: name, properties } = request;
    const { access, vhost, topology } = this.session.client;
    await this.#ended;
    access.check("read", "queue", name);
    requireStream(vhost, name);
    if (this.subscriptions.has(id)) throw new StreamError(Code.subscriptionIdTaken, `subscription ${id} exists`);
    await topology.liveQueue(name);
    if (this.session.isClosed) return;
    const subscription = new StreamSubscription(this, requireStream(vhost, name), request);
    const membership = this.#membershipOf(name, properties);
    const member = membership && new GroupMember(this, subscription, membership);
    const register = (): void => {
      this.subscriptions.set(id, subscription);
      if (member) this.#members.set(id, member);
      accepted();
    };
    await (member ? member.join(register) : subscription.activate(undefined, register));
    if (this.session.isClosed) this.close();
    else if (subscription.stream.isGone) this.lose(subscription.stream);
  }

  unsubscribe({ subscriptionId }: Request<"unsubscribe">): void {
    const subscription = this.subscriptions.get(subscriptionId);
    if (!subscription) throw new StreamError(Code.noSubscription, `there is no subscription ${subscriptionId}`);
    this.#endSubscription(subscription);
  }

  credit({ subscriptionId, credit }: Request<"credit">): void {
    const subscription = this.subscriptions.get(subscriptionId);
    if (subscription) subscription.addCredit(credit);
    else this.output.send(RESPONSE | Key.credit, (writer) => writer.uint16(Code.noSubscription).uint8(subscriptionId));
  }

  consumerUpdated(response: Request<"consumerUpdate">): void {
    for (const member of this.#members.values()) member.answered(response);
  }

  /** Call this when a queue has been deleted. */
  loseDeletedStreams(): void {
    for (const links of [this.publishers, this.subscriptions])
      for (const { stream } of links.values()) if (stream.isGone) this.lose(stream);
  }

  lose(stream: HostedQueue): void {
    const publishers = [...this.publishers.values()].filter((each) => each.stream === stream);
    const subscriptions = [...this.subscriptions.values()].filter((each) => each.stream === stream);
    if (publishers.length + subscriptions.length === 0) return;
    for (const publisher of publishers) this.#endPublisher(publisher);
    for (const subscription of subscriptions) this.#endSubscription(subscription);
    this.output.send(Key.metadataUpdate, (writer) => writeText(writer.uint16(Code.streamUnavailable), stream.name));
  }

  close(): void {
    for (const publisher of this.publishers.values()) this.#endPublisher(publisher);
    for (const subscription of this.subscriptions.values()) this.#endSubscription(subscription);
  }

  #mayPublish({ stream }: StreamPublisher): number {
    try {
      this.session.client.access.check("write", "queue", stream.name);
      return Code.ok;
    } catch (error) {
      if (error instanceof Undecided) throw error;
      return refusalCodeOf(error);
    }
  }

  /** Returns how many items the frame had. */
  #refuseAll(publisherId: number, block: Block, code: number): number {
    const items = this.#items;
    const ids = new ByteWriter();
    do {
      items.readRun(block, ids);
      if (items.refusal !== undefined) ids.copy(block, items.end, ID_BYTES);
    } while (items.refusal !== undefined);
    this.output.settle(publisherId, ids.block, 0, ids.length / ID_BYTES, code);
    return ids.length / ID_BYTES;
  }

  #membershipOf(stream: string, properties: Properties): Membership | undefined {
    if (properties.get("single-active-consumer") !== "true") return undefined;
    const { vhost } = this.session.client;
    const group = properties.get("name");
    if (!group) throw new StreamError(Code.preconditionFailed, "a single active consumer needs a name");
    checkLength("a consumer's name", group);
    const superStream = properties.get("super-stream");
    if (superStream === undefined || !vhost.exchanges.has(superStream)) return { group };
    const partition = partitionsOf(vhost, superStream).findIndex((each) => each.stream === stream);
    return partition < 0 ? { group } : { group, partition };
  }

  #endPublisher(publisher: StreamPublisher): void {
    this.publishers.delete(publisher.id);
    publisher.close();
  }

  #endSubscription(subscription: StreamSubscription): void {
    const member = this.#members.get(subscription.id);
    this.subscriptions.delete(subscription.id);
    this.#members.delete(subscription.id);
    subscription.close();
    if (member) this.#ended = Promise.allSettled([this.#ended, member.close()]).then(() => {});
  }
}
