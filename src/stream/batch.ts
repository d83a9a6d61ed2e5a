import { Block } from "../bytes/block.ts";
import type { Message } from "../queue/message.ts";

const PREDECESSOR_START = 1;
const NAME_START = 9;

/**
 * A batch is a publish frame of the stream protocol. It travels to the stream's leader as one `Message`, which has no
 * route, as no other message does. Its body is the frame's items: each a publishing id (8), perhaps a filter value, and
 * an entry. In place of properties it has a byte that says whether there are filter values, an id that must have been
 * stored before it (8), and the publisher's name.
 */
export function isBatch(message: Message): boolean {
  return message.routeLength === 0;
}

/** Makes what `setBatch` needs to know of a publisher. Its name is empty if it wants no deduplication. */
export function describePublisher(name: string, hasFilterValues: boolean): Block {
  return new Block(Buffer.concat([Buffer.of(Number(hasFilterValues)), Buffer.alloc(8), Buffer.from(name)]));
}

/** Has the stream refuse the publisher's next batch unless it has stored this id. With 0 it asks for nothing. */
export function setPredecessor(publisher: Block, id: bigint): void {
  publisher.view.setBigUint64(PREDECESSOR_START, id);
}

export function predecessorOf({ properties, propertiesStart }: Message): bigint {
  return properties.view.getBigUint64(propertiesStart + PREDECESSOR_START);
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
  return length === NAME_START
    ? ""
    : properties.bytes.toString("utf8", propertiesStart + NAME_START, propertiesStart + length);
}
