// RabbitMQ's management node: two links of one name, for requests and their replies.
import type { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { composite, type Fields, parseAs, parseComposite } from "../../protocols/amqp10/composites.ts";
import { ProtocolError } from "../../protocols/amqp10/errors.ts";
import { Section, Sections } from "../../protocols/amqp10/sections.ts";
import { described, mapOf, symbol, type Value, valueAt, writeValue } from "../../protocols/amqp10/values.ts";
import { Message } from "../../queue/message.ts";
import { Commit } from "../../storage/commit.ts";
import { IncomingLink } from "./incoming-link.ts";
import { SettleMode } from "./link.ts";
import { answerRequest, type Reply } from "./management.ts";
import { OutgoingLink } from "./outgoing-link.ts";

const ADDRESS = "/management";
/** A request is decoded whole. The largest real one is a token. */
const MAX_REQUEST_BYTES = 131_072;
const PAIRED = mapOf({ paired: true }, symbol);
const NO_MESSAGE = new Message();

export function isManagementLink({ isReceiver, source, target }: Fields<"attach">): boolean {
  const terminus = parseComposite(isReceiver ? source : target);
  return terminus !== undefined && "address" in terminus && terminus.address === ADDRESS;
}

export class ReplyLink extends OutgoingLink {
  async attach(): Promise<void> {
    if (!this.isSettled) throw new ProtocolError("invalid-field", "a management link must ask for settled messages");
    this.address = ADDRESS;
    this.answer({ senderSettleMode: SettleMode.settled, properties: PAIRED });
  }

  reply(correlationId: Value | undefined, { status, body = null }: Reply): void {
    const { session, output } = this.host;
    if (this.isDetached) return;
    const writer = writeValue(new ByteWriter(), composite("properties", { subject: String(status), correlationId }));
    writeValue(writer, described(Section.applicationProperties, mapOf({ "http:response": "1.1" })));
    writeValue(writer, described(Section.value, body));
    output.deliverEncoded(this, session.track(undefined, NO_MESSAGE), writer);
    this.delivered();
  }

  get canReply(): boolean {
    return !this.isDetached && this.credit > 0 && !this.awaitsWindow;
  }

  protected stopWork(): void {}
}

export class RequestLink extends IncomingLink {
  /** Requests pass an alarm, since deleting or purging a queue is how it is ended. */
  readonly isHeld = false;
  protected override readonly maxMessageBytes = MAX_REQUEST_BYTES;

  async attach(): Promise<void> {
    this.address = ADDRESS;
    this.answer({ maxMessageSize: MAX_REQUEST_BYTES, properties: PAIRED });
    this.grantCredit();
  }

  protected async receive(id: number, isSettled: boolean, block: Block, start: number, end: number): Promise<void> {
    const sections = new Sections().scan(block, start, end);
    const read = (section: number): Value => (sections.has(section) ? valueAt(sections.at(section)) : null);
    const properties = sections.has(Section.properties)
      ? parseAs("properties", described(Section.properties, read(Section.properties)))
      : undefined;
    const body = read(Section.value);
    const replies = [...this.host.links.values()].find((link) => link instanceof ReplyLink && link.name === this.name);
    if (!(replies instanceof ReplyLink) || !replies.canReply)
      throw new ProtocolError(
        "precondition-failed",
        `a request needs a receiver from ${ADDRESS} with the same link name, and credit`,
      );
    if (!isSettled) this.host.outcomes.follow(id, Commit.DONE);
    const request = { method: properties?.subject ?? "", target: properties?.to ?? "", body };
    replies.reply(properties?.messageId, await answerRequest(this.host, request));
  }
}
