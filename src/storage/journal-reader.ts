import { Block } from "../bytes/block.ts";
import { ByteReader, getUint64 } from "../bytes/byte-reader.ts";
import type { DiskFile } from "./disk.ts";
import { FILE_HEADER_BYTES } from "./files.ts";
import { Field, hasValidChecksum, SIGNATURE_BYTES } from "./journal-format.ts";

const WINDOW_BYTES = 2 * 2 ** 20;

export type JournalItem =
  /** `payload` is valid until the next item is asked for. */
  | { type: "record"; offset: number; length: number; kind: number; payload: ByteReader }
  /** Bytes that were synced and are now unreadable. `remains` is their start, as far as it is there. */
  | { type: "damage"; offset: number; length: number; remains: Buffer };

type RecordItem = Extract<JournalItem, { type: "record" }> & { batchStart: number };

/**
 * Reads one journal file through a buffer of bounded size. Unreadable bytes that are known to have been synced are
 * damage, which it reports and skips. Any others are a torn tail, a write that a crash cut short, and end the file.
 */
export class JournalReader {
  /** Where the last intact record ends. */
  length = FILE_HEADER_BYTES;
  /** Where the batch of that record begins. */
  lastBatchStart = FILE_HEADER_BYTES;
  /** Whether a write was found cut short, at the end. */
  isTorn = false;
  readonly #file: DiskFile;
  readonly #generation: number;
  readonly #signature = Buffer.alloc(SIGNATURE_BYTES);
  #end = 0;
  #window = Block.EMPTY;
  #windowStart = 0;
  #windowEnd = 0;

  constructor(file: DiskFile, generation: number) {
    this.#file = file;
    this.#generation = generation;
  }

  /**
   * `salt` is unset if the file's header is damaged. `syncedLength` comes from the next file's header, and is unset if
   * there is no such file or that header is damaged.
   */
  async *items(salt: number | undefined, syncedLength: number | undefined): AsyncGenerator<JournalItem> {
    this.#end = Math.min(await this.#file.size(), syncedLength ?? Infinity);
    const firstBytes = await this.#read(FILE_HEADER_BYTES, SIGNATURE_BYTES);
    this.#signature.writeUInt32BE(salt ?? (firstBytes.length === SIGNATURE_BYTES ? firstBytes.readUInt32BE() : 0));
    this.#signature.writeUInt32BE(this.#generation, Field.generation);

    while (this.length < (syncedLength ?? this.#end)) {
      const offset = this.length;
      const record = await this.#recordAt(offset);
      if (record) {
        this.length += record.length;
        this.lastBatchStart = record.batchStart;
        yield record;
        continue;
      }
      const next = await this.#nextRecord(offset + 1);
      const remains = Buffer.from(await this.#read(offset, Field.payload + 256));
      if (syncedLength === undefined && !(await this.#wasSynced(offset, next))) {
        this.isTorn = next !== undefined || remains.subarray(0, SIGNATURE_BYTES).equals(this.#signature);
        return;
      }
      this.length = next?.offset ?? syncedLength!;
      yield { type: "damage", offset, length: this.length - offset, remains };
    }
  }

  /**
   * A batch is written only after the one before it is synced, so a record of a later batch proves that the bytes at
   * `offset` were synced.
   */
  async #wasSynced(offset: number, next: RecordItem | undefined): Promise<boolean> {
    let record = next;
    while (record && record.batchStart <= offset) record = await this.#nextRecord(record.offset + record.length);
    return record !== undefined;
  }

  async #nextRecord(from: number): Promise<RecordItem | undefined> {
    for (let position = from; position + Field.payload <= this.#end;) {
      await this.#read(position, Field.payload);
      const bytes = this.#window.bytes.subarray(position - this.#windowStart, this.#windowEnd - this.#windowStart);
      const index = bytes.indexOf(this.#signature);
      const record = index >= 0 ? await this.#recordAt(position + index) : undefined;
      if (record) return record;
      position += Math.max(1, index >= 0 ? index + 1 : bytes.length - SIGNATURE_BYTES);
    }
    return undefined;
  }

  async #recordAt(offset: number): Promise<RecordItem | undefined> {
    const header = await this.#read(offset, Field.payload);
    if (header.length < Field.payload || !header.subarray(0, SIGNATURE_BYTES).equals(this.#signature)) return undefined;
    const length = header.readUInt32BE(Field.length);
    if (length < Field.payload || offset + length > this.#end) return undefined;
    const bytes = await this.#read(offset, length);
    if (!hasValidChecksum(bytes, this.#generation)) return undefined;
    const start = offset - this.#windowStart;
    const batchStart = getUint64(this.#window.view, start + Field.batchStart);
    const payload = new ByteReader(this.#window, start + Field.payload, start + length);
    return { type: "record", offset, length, kind: bytes[Field.kind]!, payload, batchStart };
  }

  /** Returns fewer bytes than asked for only at the end of the file. */
  async #read(position: number, length: number): Promise<Buffer> {
    const end = Math.min(position + length, this.#end);
    if (end <= position) return Buffer.alloc(0);
    if (position < this.#windowStart || end > this.#windowEnd) {
      const wanted = Math.min(Math.max(length, WINDOW_BYTES), this.#end - position);
      if (this.#window.length < wanted) this.#window = Block.allocate(wanted);
      this.#windowStart = position;
      this.#windowEnd = position + (await this.#file.read(this.#window.bytes.subarray(0, wanted), position));
    }
    return this.#window.bytes.subarray(
      position - this.#windowStart,
      Math.min(end, this.#windowEnd) - this.#windowStart,
    );
  }
}
