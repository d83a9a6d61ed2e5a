import { Block } from "../bytes/block.ts";
import type { Message } from "../queue/message.ts";

/**
 * A batch is a publish frame of the stream protocol. It travels to the stream's leader as one `Message`, which has no
 * route, as no other message does. Its body is the frame's items: each a publishing id (8), perhaps a filter value, and
 * an entry. In place of properties it has a byte that says whether there are filter values, and the publisher's name.
 */
export function isBatch(message: Message): boolean {
  return message.routeLength === 0;
}

/** Makes what `setBatch` needs to know of a publisher. Its name is empty if it wants no deduplication. */
export function describePublisher(name: string, hasFilterValues: boolean): Block {
  return new Block(Buffer.concat([Buffer.of(Number(hasFilterValues)), Buffer.from(name)]));
}

/** The items must have been checked: each lies within the range, and holds at least one message. */
export function setBatch(message: Message, publisher: Block, items: Block, start: number, length: number): void {
  message.properties = publisher;
  message.propertiesStart = message.routeStart = message.routeLength = 0;
  message.propertiesLength = publisher.length;
  message.body = items;
  message.bodyStart = start;
  message.bodyLength = length;
}

export function hasFilterValues({ properties, propertiesStart }: Message): boolean {
  return properties.view.getUint8(propertiesStart) === 1;
}

export function publisherOf({ properties, propertiesStart, propertiesLength: length }: Message): string {
  return length === 1 ? "" : properties.bytes.toString("utf8", propertiesStart + 1, propertiesStart + length);
}
