import type { Disk, DiskFile } from "./disk.ts";
import { encodeFileHeader, FILE_HEADER_BYTES, numberedName } from "./files.ts";

const DRAFT_NAME = "draft-journal";
/** A sync that also grows the file costs more than twice as much, so small writes lay zeros ahead of themselves. */
const PADDING_BYTES = 256 * 1024;

interface OpenFile {
  readonly generation: number;
  readonly handle: DiskFile;
  size: number;
}

/** The journal's files: one per generation, written in order, and reused once a checkpoint has replaced them. */
export class JournalFiles {
  readonly #disk: Disk;
  readonly #salt: number;
  /** Generations on disk, the spare excepted. */
  #generations: number[];
  #spare: string | undefined;
  #file: OpenFile | undefined;
  /** How much of the latest file is known to be synced. */
  #syncedLength: number;

  constructor(disk: Disk, salt: number, generations: number[], lastLength: number) {
    this.#disk = disk;
    this.#salt = salt;
    this.#generations = generations;
    this.#syncedLength = lastLength;
  }

  /** Resolves when the parts are durable. Call it again only after that, and never for a generation that failed. */
  async writeAndSync(generation: number, position: number, parts: Buffer[], length: number): Promise<void> {
    const file = this.#file?.generation === generation ? this.#file : await this.#begin(generation);
    if (length === 0) return;
    const end = position + length;
    const padding = end > file.size && length < PADDING_BYTES / 16 ? Math.min(end, PADDING_BYTES) : 0;
    await file.handle.write(padding > 0 ? [...parts, Buffer.alloc(padding)] : parts, position);
    await file.handle.sync();
    file.size = Math.max(file.size, end + padding);
    this.#syncedLength = end;
  }

  /** Gives up the files before `generation`, which a durable checkpoint has made needless. */
  async retire(generation: number, keepSpare: boolean): Promise<void> {
    while (this.#generations.length > 0 && this.#generations[0]! < generation) {
      const oldest = this.#generations[0]!;
      if (oldest === this.#file?.generation) await this.close();
      if (keepSpare && this.#spare === undefined) this.#spare = numberedName("journal", oldest);
      else await this.#disk.remove(numberedName("journal", oldest));
      this.#generations.shift();
    }
  }

  async removeSpare(): Promise<void> {
    const spare = this.#spare;
    this.#spare = undefined;
    if (spare !== undefined) await this.#disk.remove(spare);
  }

  async close(): Promise<void> {
    const file = this.#file;
    this.#file = undefined;
    await file?.handle.close();
  }

  /** A file gets its name only once its header is durable, so a bad header is always damage. */
  async #begin(generation: number): Promise<OpenFile> {
    await this.close();
    const source = this.#spare ?? DRAFT_NAME;
    this.#spare = undefined;
    const handle = await this.#disk.open(source, "write");
    const file = { generation, handle, size: FILE_HEADER_BYTES };
    this.#file = file;
    // With the length of the file before it, damage at that file's end cannot pass for a torn tail.
    await handle.write([encodeFileHeader(this.#salt, this.#syncedLength)], 0);
    await handle.sync();
    await this.#disk.rename(source, numberedName("journal", generation));
    this.#generations.push(generation);
    await this.#disk.syncFolder();
    file.size = await handle.size();
    this.#syncedLength = FILE_HEADER_BYTES;
    return file;
  }
}
