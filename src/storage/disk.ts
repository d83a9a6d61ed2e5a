/** One flat folder of files. Nothing is durable until it is synced: contents by `sync`, names by `syncFolder`. */
export interface Disk {
  /** For people to read, in reports. */
  readonly location: string;
  list(): Promise<string[]>;
  /** Opening to write creates a missing file, and keeps the contents of one that exists. */
  open(name: string, purpose: "read" | "write"): Promise<DiskFile>;
  rename(from: string, to: string): Promise<void>;
  /** Succeeds if the file is already gone. */
  remove(name: string): Promise<void>;
  syncFolder(): Promise<void>;
  freeBytes(): Promise<number>;
}

export interface DiskFile {
  size(): Promise<number>;
  /** Returns the number of bytes read, which is short only at the end of the file. */
  read(into: Uint8Array, position: number): Promise<number>;
  /** Writes all of the parts, or fails. */
  write(parts: readonly Uint8Array[], position: number): Promise<void>;
  sync(): Promise<void>;
  close(): Promise<void>;
}

export async function withFile<Result>(
  disk: Disk,
  name: string,
  purpose: "read" | "write",
  use: (file: DiskFile) => Promise<Result>,
): Promise<Result> {
  const file = await disk.open(name, purpose);
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

/** Reads up to `length` bytes, by default all that follow `position`. */
export function readFile(disk: Disk, name: string, position = 0, length = Infinity): Promise<Buffer> {
  return withFile(disk, name, "read", async (file) => {
    const bytes = Buffer.allocUnsafeSlow(Math.max(0, Math.min(length, (await file.size()) - position)));
    return bytes.subarray(0, await file.read(bytes, position));
  });
}

/** Afterwards the file holds its old contents or the new, never a mixture. The caller syncs the folder. */
export async function replaceFile(disk: Disk, name: string, parts: readonly Uint8Array[]): Promise<void> {
  const draft = `draft-${name}`;
  await disk.remove(draft);
  await withFile(disk, draft, "write", async (file) => {
    await file.write(parts, 0);
    await file.sync();
  });
  await disk.rename(draft, name);
}

export function isDiskFull(error: unknown): boolean {
  const { code } = error as NodeJS.ErrnoException;
  return code === "ENOSPC" || code === "EDQUOT";
}

/** A read-only view of `disk`, on which every write seems to succeed. It lets a check run recovery harmlessly. */
export function discardingWrites(disk: Disk): Disk {
  const nothing = async (): Promise<void> => {};
  const zero = async (): Promise<number> => 0;
  const empty: DiskFile = { size: zero, read: zero, write: nothing, sync: nothing, close: nothing };
  return {
    location: disk.location,
    list: () => disk.list(),
    freeBytes: () => disk.freeBytes(),
    rename: nothing,
    remove: nothing,
    syncFolder: nothing,
    async open(name, purpose) {
      try {
        const file = await disk.open(name, "read");
        return {
          ...empty,
          size: () => file.size(),
          read: (...place) => file.read(...place),
          close: () => file.close(),
        };
      } catch (error) {
        if (purpose === "write" && isMissingFile(error)) return empty;
        throw error;
      }
    },
  };
}

export function isMissingFile(error: unknown): boolean {
  return (error as NodeJS.ErrnoException).code === "ENOENT";
}
