import { constants, writevSync } from "node:fs";
import { type FileHandle, open, readdir, rename, rm, statfs } from "node:fs/promises";
import { join } from "node:path";
import { blockBytesOf } from "./block-size.ts";
import type { Disk, DiskFile } from "./disk.ts";

/** Writes up to this size block the thread: a copy into the kernel's cache is quicker than a trip to a worker. */
const INLINE_WRITE_BYTES = 128 * 1024;

/** The `Disk` of a real folder, through Node's file system calls. */
export class NodeDisk implements Disk {
  readonly location: string;
  #blockBytes: Promise<number> | undefined;

  constructor(folder: string) {
    this.location = folder;
  }

  list(): Promise<string[]> {
    return readdir(this.location);
  }

  async open(name: string, purpose: "read" | "write"): Promise<DiskFile> {
    const flags = purpose === "read" ? constants.O_RDONLY : constants.O_RDWR | constants.O_CREAT;
    return new NodeFile(await open(join(this.location, name), flags, 0o600));
  }

  rename(from: string, to: string): Promise<void> {
    return rename(join(this.location, from), join(this.location, to));
  }

  remove(name: string): Promise<void> {
    return rm(join(this.location, name), { force: true });
  }

  async syncFolder(): Promise<void> {
    // Windows cannot open a folder to sync it.
    if (process.platform === "win32") return;
    const folder = await open(this.location, "r");
    await folder.sync().finally(() => folder.close());
  }

  async freeBytes(): Promise<number> {
    const stats = await statfs(this.location);
    return stats.bavail * (await (this.#blockBytes ??= blockBytesOf(this.location, stats)));
  }
}

class NodeFile implements DiskFile {
  readonly #handle: FileHandle;

  constructor(handle: FileHandle) {
    this.#handle = handle;
  }

  async size(): Promise<number> {
    return (await this.#handle.stat()).size;
  }

  async read(into: Uint8Array, position: number): Promise<number> {
    let total = 0;
    while (total < into.length) {
      const { bytesRead } = await this.#handle.read(into, total, into.length - total, position + total);
      if (bytesRead === 0) break;
      total += bytesRead;
    }
    return total;
  }

  async write(parts: readonly Uint8Array[], position: number): Promise<void> {
    const length = parts.reduce((sum, part) => sum + part.length, 0);
    const written =
      length <= INLINE_WRITE_BYTES
        ? writevSync(this.#handle.fd, parts, position)
        : (await this.#handle.writev(parts, position)).bytesWritten;
    // A write that fails part of the way returns a short count and no error. Writing the rest raises the error.
    if (written < length) await this.write([Buffer.concat(parts).subarray(written)], position + written);
  }

  sync(): Promise<void> {
    return this.#handle.datasync();
  }

  close(): Promise<void> {
    return this.#handle.close();
  }
}
