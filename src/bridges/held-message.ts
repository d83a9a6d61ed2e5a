import type { Block } from "../bytes/block.ts";
import type { Content } from "../protocols/amqp091/content.ts";
import { Message } from "../queue/message.ts";
import type { Source } from "./ends/endpoint.ts";

/** A copy of a message that its source still has. Retries use it, since a requeue would count as a failed delivery. */
export class HeldMessage extends Message {
  /** Unset once the source has gone, or has been sent the ack. */
  source: Source | undefined = undefined;
  tag = 0;
  isDone = false;
  readonly size: number;
  /** The route and properties that it came with stay before its body, whatever a rewrite puts in their place. */
  readonly #routeLength: number;
  readonly #envelopeLength: number;

  /** Copies the content to `block`, from `start`. */
  constructor(content: Content, block: Block, start: number) {
    super();
    const { routeLength, propertiesLength, bodyLength, envelopeLength } = content;
    this.size = routeLength + propertiesLength + bodyLength;
    this.#routeLength = routeLength;
    this.#envelopeLength = envelopeLength;
    this.body = block;
    this.bodyStart = start + routeLength + propertiesLength;
    this.bodyLength = bodyLength;
    if (envelopeLength > 0) this.setEnvelope(Buffer.from(content.readEnvelope()));
    this.#pointAtOriginal(this);
    content.route.copyTo(block, start, content.routeStart, routeLength);
    content.properties.copyTo(block, this.propertiesStart, content.propertiesStart, propertiesLength);
    content.body.copyTo(block, this.bodyStart, content.bodyStart, bodyLength);
  }

  /** The message as it was delivered. It shares this one's bytes. */
  original(): Message {
    const { body, bodyStart, bodyLength, envelope } = this;
    const message = Object.assign(new Message(), { body, bodyStart, bodyLength, envelope });
    this.#pointAtOriginal(message);
    return message;
  }

  #pointAtOriginal(content: Content): void {
    content.route = content.properties = this.body;
    content.routeStart = this.bodyStart + this.bodyLength - this.size;
    content.routeLength = this.#routeLength;
    content.propertiesStart = content.routeStart + this.#routeLength;
    content.propertiesLength = this.bodyStart - content.propertiesStart;
    content.envelopeLength = this.#envelopeLength;
  }
}
