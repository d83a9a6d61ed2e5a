import { cp, mkdtemp, readdir, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { onTestFinished } from "vitest";

/** A folder that goes when the test ends: empty, or a copy of one in test/fixtures. */
export async function scratchFolder(fixture?: string): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), "leveret-test-"));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  if (fixture) await cp(new URL(`../fixtures/${fixture}`, import.meta.url), folder, { recursive: true });
  return folder;
}

/** Each file's checksum, to show that nothing has changed. */
export async function fingerprint(folder: string): Promise<Record<string, number>> {
  const files = (await readdir(folder, { recursive: true, withFileTypes: true })).filter((entry) => entry.isFile());
  const paths = files.map((file) => join(file.parentPath, file.name));
  return Object.fromEntries(await Promise.all(paths.map(async (path) => [path, crc32(await readFile(path))])));
}
