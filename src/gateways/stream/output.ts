import { Key, RESPONSE } from "../../protocols/stream/commands.ts";
import { beginFrame, type Fields, writeFrame } from "../../protocols/stream/fields.ts";
import { ID_BYTES } from "../../protocols/stream/items.ts";
import type { Block } from "../../bytes/block.ts";
import type { Message } from "../../queue/message.ts";
import type { Outbox } from "../../sockets/outbox.ts";

/** All of a confirm or a publish error but its list. */
const OUTCOME_HEAD_BYTES = 13;
const OFFSET_BYTES = 8;

/** Puts frames in a connection's outbox. */
export class Output {
  /** Lists of publishing ids are split to fit this. */
  maxFrameBytes = Infinity;
  deliverVersion = 1;
  readonly #outbox: Outbox;
  #lastCorrelationId = 0;

  constructor(outbox: Outbox) {
    this.#outbox = outbox;
  }

  send(key: number, fields?: Fields): void {
    writeFrame(this.#outbox.open(), key, fields);
  }

  /** Returns the correlation id. */
  request(key: number, fields: Fields): number {
    const correlationId = ++this.#lastCorrelationId;
    this.send(key, (writer) => fields(writer.uint32(correlationId)));
    return correlationId;
  }

  respond(request: { name: keyof typeof Key; correlationId: number }, code: number, fields?: Fields): void {
    this.send(RESPONSE | Key[request.name], (writer) => {
      writer.uint32(request.correlationId).uint16(code);
      fields?.(writer);
    });
  }

  /** `ids` holds `count` publishing ids from `start` on. They are confirmed, unless there is an error's code. */
  settle(publisherId: number, ids: Block, start: number, count: number, errorCode?: number): void {
    const mostIds = Math.max(1, Math.floor((this.maxFrameBytes - OUTCOME_HEAD_BYTES) / (ID_BYTES + 2)));
    for (let done = 0; done < count; done += mostIds) {
      const length = Math.min(mostIds, count - done);
      const first = start + done * ID_BYTES;
      const writer = this.#outbox.open();
      const frame = beginFrame(writer, errorCode === undefined ? Key.publishConfirm : Key.publishError);
      writer.uint8(publisherId).uint32(length);
      if (errorCode === undefined) writer.copy(ids, first, length * ID_BYTES);
      else
        for (let index = 0; index < length; index++)
          writer.copy(ids, first + index * ID_BYTES, ID_BYTES).uint16(errorCode);
      writer.endLength(frame);
    }
  }

  /** The body is a chunk, and after it the offset of the stream's last batch. */
  deliver(subscriptionId: number, { body, bodyStart, bodyLength }: Message): void {
    const chunkLength = bodyLength - OFFSET_BYTES;
    const writer = this.#outbox.open();
    const frame = beginFrame(writer, Key.deliver, this.deliverVersion);
    writer.uint8(subscriptionId);
    if (this.deliverVersion === 2) writer.copy(body, bodyStart + chunkLength, OFFSET_BYTES);
    writer.copy(body, bodyStart, chunkLength).endLength(frame);
  }
}
