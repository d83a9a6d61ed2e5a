import { open, truncate } from "node:fs/promises";

/** Leaves the file readable only by its owner. A file whose mode cannot be changed keeps its old contents. */
export async function writePrivateFile(path: string, text: string): Promise<void> {
  // The mode given to `open` holds only for a new file.
  const file = await open(path, "a", 0o600);
  try {
    // A pipe or a device, such as /dev/stdout, keeps nothing, and its mode is not ours to change.
    if ((await file.stat()).isFile()) await file.chmod(0o600).then(() => truncate(path));
    await file.writeFile(text);
  } finally {
    await file.close();
  }
}
