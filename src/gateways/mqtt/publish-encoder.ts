import { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { writeVarint } from "../../protocols/mqtt/fields.ts";
import { packetBytes, type PublishHead, publishLength, writePublish } from "../../protocols/mqtt/packet-writer.ts";
import { DUPLICATE_FLAG, RETAIN_FLAG } from "../../protocols/mqtt/packets.ts";
import { encodeForwarded, type Properties, writePropertyList } from "../../protocols/mqtt/properties.ts";
import type { Message } from "../../queue/message.ts";
import type { Turn } from "../../runtime/turn.ts";
import type { ReadEnvelope } from "./conversion.ts";
import type { Verdict } from "./filters.ts";
import type { Output } from "./output.ts";

const NO_TOPIC = new Block(Buffer.alloc(2));
const NO_PROPERTIES = new Block(Buffer.alloc(1));
/** An alias takes three bytes, and may lengthen the count of the properties' bytes and that of the packet's. */
const ALIAS_BYTES = 5;
const MAX_ALIASES = 64;

/** How one session sends the messages that have one envelope. */
export interface Plan extends Verdict {
  readonly envelope: ReadEnvelope;
  /** Kept once it is the same for each message. */
  head: PublishHead | undefined;
}

/** Writes PUBLISH within the limits that a client has set in CONNECT. */
export class PublishEncoder {
  readonly #output: Output;
  readonly #turn: Turn;
  readonly #maxBytes: number;
  readonly #maxAliases: number;
  #aliases: Map<string, number> | undefined = undefined;

  constructor(output: Output, turn: Turn, { maximumPacketSize = Infinity, topicAliasMaximum = 0 }: Properties) {
    this.#output = output;
    this.#turn = turn;
    this.#maxBytes = maximumPacketSize;
    this.#maxAliases = Math.min(topicAliasMaximum, MAX_ALIASES);
  }

  fits(plan: Plan, message: Message): boolean {
    return this.#maxBytes === Infinity || this.#roomLeft(plan, message) >= 0;
  }

  write(plan: Plan, message: Message, packetId: number, isDuplicate: boolean): void {
    const head = plan.head ?? this.#prepare(plan, message);
    const flags = (plan.qos << 1) | (plan.retain ? RETAIN_FLAG : 0) | (isDuplicate ? DUPLICATE_FLAG : 0);
    const size = packetBytes(publishLength(head, packetId !== 0, message.bodyLength));
    writePublish(this.#output.begin(size), flags, head, packetId, message);
  }

  #roomLeft(plan: Plan, message: Message): number {
    const head = this.#headOf(plan, message, undefined, false);
    return this.#maxBytes - packetBytes(publishLength(head, plan.qos > 0, message.bodyLength));
  }

  /** The first topics that a connection is sent get its aliases. */
  #prepare(plan: Plan, message: Message): PublishHead {
    const { topic, timeToLive } = plan.envelope;
    const isLimited = this.#maxBytes !== Infinity;
    const mayAlias = this.#maxAliases > 0 && !(isLimited && this.#roomLeft(plan, message) < ALIAS_BYTES);
    const aliases = mayAlias ? (this.#aliases ??= new Map<string, number>()) : undefined;
    const isKnown = aliases?.has(topic) ?? false;
    const isNew = aliases !== undefined && !isKnown && aliases.size < this.#maxAliases;
    if (isNew) aliases.set(topic, aliases.size + 1);
    const head = this.#headOf(plan, message, aliases?.get(topic), isKnown);
    if (!isNew && !isLimited && timeToLive === undefined) plan.head = head;
    return head;
  }

  #headOf({ envelope, ids }: Plan, message: Message, topicAlias: number | undefined, isKnown: boolean): PublishHead {
    const topic = isKnown ? NO_TOPIC : envelope.encodedTopic;
    if (this.#output.version < 5) return { topic, properties: Block.EMPTY };
    const list = new ByteWriter();
    for (const subscriptionId of ids) writePropertyList(list, { subscriptionId });
    list.bytes(encodeForwarded(envelope.properties));
    writePropertyList(list, { messageExpiry: this.#secondsLeft(envelope, message), topicAlias });
    if (list.length === 0) return { topic, properties: NO_PROPERTIES };
    return { topic, properties: new Block(writeVarint(new ByteWriter(), list.length).bytes(list.written()).written()) };
  }

  #secondsLeft({ expiresAt, timeToLive }: ReadEnvelope, { isStored, enqueuedAt }: Message): number | undefined {
    if (timeToLive === undefined) return undefined;
    const { now } = this.#turn;
    const end = expiresAt ?? (isStored ? enqueuedAt : now) + timeToLive;
    return Math.min(Math.max(Math.ceil((end - now) / 1000), 0), 0xffff_ffff);
  }
}
