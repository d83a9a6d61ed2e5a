import { type Disk, type DiskFile, withFile } from "./disk.ts";
import { encodeFileHeader, FILE_HEADER_BYTES, numberedName } from "./files.ts";

const DRAFT_NAME = "draft-journal";
/**
 * A sync that also grows the file costs more than twice as much. A small write at the end of the file therefore adds up
 * to this many zeros, which the next writes overwrite.
 */
const PADDING_BYTES = 256 * 1024;

/** The journal as a recovery found it. */
export interface FoundJournal {
  /** The generations of the files that exist, and the intact length of the last. */
  readonly generations: number[];
  readonly lastLength: number;
  /** The numbers of the `running` files. */
  readonly markers: number[];
}

interface OpenFile {
  readonly generation: number;
  readonly handle: DiskFile;
  size: number;
}

/**
 * The journal's files, one for each generation, which is the stretch between two checkpoints. Only the latest is
 * written to. Once a checkpoint has replaced a file it is removed, or kept as the spare for a later generation to
 * overwrite.
 */
export class JournalFiles {
  readonly #disk: Disk;
  readonly #salt: number;
  /** Generations on disk, the spare excepted. */
  #generations: number[];
  #spare: string | undefined;
  /** Spares that could not be reused or removed. */
  readonly #abandoned: string[] = [];
  #markers: number[];
  #file: OpenFile | undefined;
  /** How much of the latest file is known to be synced. */
  #syncedLength: number;

  constructor(disk: Disk, salt: number, { generations, lastLength, markers }: FoundJournal) {
    this.#disk = disk;
    this.#salt = salt;
    this.#generations = generations;
    this.#syncedLength = lastLength;
    this.#markers = markers;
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

  /** Removes the files before `generation`, which a durable checkpoint has replaced. One may be kept as the spare. */
  async retire(generation: number, keepSpare: boolean): Promise<void> {
    while (this.#generations.length > 0 && this.#generations[0]! < generation) {
      const oldest = this.#generations[0]!;
      if (oldest === this.#file?.generation) await this.close();
      if (keepSpare && this.#spare === undefined) this.#spare = numberedName("journal", oldest);
      else await this.#disk.remove(numberedName("journal", oldest));
      this.#generations.shift();
    }
    await this.#removeAbandoned();
  }

  async removeSpare(): Promise<void> {
    if (this.#spare !== undefined) this.#abandoned.push(this.#spare);
    this.#spare = undefined;
    await this.#removeAbandoned();
  }

  /**
   * For a start that could not create a journal file. Without a marker, the next recovery would assume a clean stop,
   * and would not flag this run's deliveries as redelivered.
   */
  async markRunning(): Promise<void> {
    if (this.#markers.length === 0) await this.#moveMarker(0);
    await this.#disk.syncFolder();
  }

  /** Call this once the last checkpoint is durable. */
  async markStopped(): Promise<void> {
    await this.#keepMarkers(0);
    await this.#disk.syncFolder();
  }

  async close(): Promise<void> {
    const file = this.#file;
    this.#file = undefined;
    await file?.handle.close();
  }

  /** Creates a generation's file. It is named only once its header is durable, so a bad header is always damage. */
  async #begin(generation: number): Promise<OpenFile> {
    await this.close();
    const source = this.#spare ?? DRAFT_NAME;
    this.#spare = undefined;
    const name = numberedName("journal", generation);
    try {
      await withFile(this.#disk, source, "write", async (draft) => {
        // The header records how much of the previous file was synced. Recovery can then tell damage at that file's end
        // from a write that a crash cut short.
        await draft.write([encodeFileHeader(this.#salt, this.#syncedLength)], 0);
        await draft.sync();
      });
      await this.#disk.rename(source, name);
    } catch (error) {
      if (source !== DRAFT_NAME) this.#abandoned.push(source);
      throw error;
    }
    this.#generations.push(generation);
    await this.#disk.syncFolder();
    await this.#moveMarker(generation);
    const file = (this.#file = { generation, handle: await this.#disk.open(name, "write"), size: 0 });
    file.size = await file.handle.size();
    this.#syncedLength = FILE_HEADER_BYTES;
    return file;
  }

  /**
   * Names the `running` marker after this generation. That needs no sync: if a crash undoes it, the marker names an
   * older generation, and recovery only expects fewer files.
   */
  async #moveMarker(generation: number): Promise<void> {
    const name = numberedName("running", generation);
    await this.#keepMarkers(1);
    const [previous] = this.#markers;
    if (previous === undefined) await withFile(this.#disk, name, "write", async () => {});
    else if (previous !== generation) await this.#disk.rename(numberedName("running", previous), name);
    this.#markers = [generation];
  }

  async #removeAbandoned(): Promise<void> {
    for (; this.#abandoned.length > 0; this.#abandoned.shift()) await this.#disk.remove(this.#abandoned[0]!);
  }

  async #keepMarkers(count: number): Promise<void> {
    while (this.#markers.length > count) {
      await this.#disk.remove(numberedName("running", this.#markers[0]!));
      this.#markers.shift();
    }
  }
}
