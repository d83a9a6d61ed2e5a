import { constants } from "node:fs";
import { mkdir, readdir, readFile, readlink, statfs, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { cgroupMemoryLimit } from "../../../src/server/cgroup-memory.ts";
import { lockDataFolder } from "../../../src/server/data-folder.ts";
import { NodeDisk } from "../../../src/storage/node-disk.ts";
import { scratchFolder } from "../../support/data-folder.ts";

vi.mock("node:fs/promises", { spy: true });

const V1_STAT = "cache 0\nhierarchical_memory_limit 300\nhierarchical_memsw_limit 900\n";

// oxfmt-ignore
test.for([
  ["a parent's limit", "0::/a.slice/b.service", { "a.slice/memory.max": "500\n", "a.slice/b.service/memory.max": "max\n" }, 500],
  ["the least of several", "0::/a/b", { "a/memory.max": "500\n", "a/b/memory.max": "700\n", "a/b/memory.high": "400\n" }, 400],
  ["a container's limit", "0::/", { "memory.max": "600\n", "memory.high": "max\n" }, 600],
  ["a limit in version 1", "5:cpu:/\n4:memory:/a/b\n0::/", { "memory/a/b/memory.stat": V1_STAT }, 300],
  ["a container's limit in version 1", "4:memory:/docker/1f", { "memory/memory.stat": V1_STAT }, 300],
  ["no limit in a neighbour's", "0::/a", { "a/memory.max": "max\n", "b/memory.max": "100\n" }, Infinity],
] as const)("the memory limit follows cgroups, and finds %s", async ([, memberships, files, limit]) => {
  const root = await scratchFolder();
  const cgroupFiles = Object.entries(files).map(([path, text]) => [`sys/fs/cgroup/${path}`, text]);
  for (const [path, text] of [["proc/self/cgroup", `${memberships}\n`], ...cgroupFiles]) {
    await mkdir(dirname(join(root, path)), { recursive: true });
    await writeFile(join(root, path), text);
  }
  expect(cgroupMemoryLimit(root)).toBe(limit);
});

test("a system without cgroups has no limit from them", async () => {
  expect(cgroupMemoryLimit(await scratchFolder())).toBe(Infinity);
});

test.for([
  ["only its transfers are large, as on Docker Desktop", 256, 1],
  ["its blocks are large too, as on ZFS", 32, 32],
] as const)("free space is right on a file system where %s", async ([, transferFactor, blockFactor]) => {
  const folder = await scratchFolder();
  const real = await statfs(folder);
  const reported = { bsize: real.bsize * transferFactor, blocks: Math.floor(real.blocks / blockFactor), bavail: 1000 };
  vi.mocked(statfs).mockResolvedValueOnce({ ...real, ...reported });
  expect(await new NodeDisk(folder).freeBytes()).toBe(1000 * real.bsize * blockFactor);
});

test("the data folder's lock is open to read as well as to write, as Windows needs", async () => {
  const folder = await lockDataFolder(await scratchFolder());
  onTestFinished(() => folder.unlock());
  const modes: number[] = [];
  for (const descriptor of await readdir("/proc/self/fd")) {
    if ((await readlink(`/proc/self/fd/${descriptor}`).catch(() => "")) !== join(folder.path, "lock")) continue;
    const [, flags] = /flags:\s*(\d+)/.exec(await readFile(`/proc/self/fdinfo/${descriptor}`, "utf8"))!;
    modes.push(Number.parseInt(flags, 8) & 0b11);
  }
  expect(modes).toEqual([constants.O_RDWR]);
});
