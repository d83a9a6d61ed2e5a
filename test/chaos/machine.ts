import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { appendFile, rm } from "node:fs/promises";
import { join } from "node:path";
import pLimit from "p-limit";
import { onTestFinished } from "vitest";
import { output } from "../support/programs.ts";

export const MEMORY_CAP_BYTES = 320 * 2 ** 20;
const DISK_BYTES = 2 ** 30;

/** Runs a shell script, with `path` as `$1`, when the test ends. It does so even if this process is killed. */
function undoAtEnd(script: string, path: string): void {
  const shell = spawn("sh", ["-c", `read _; ${script}`, "sh", path], {
    detached: true,
    stdio: ["pipe", "ignore", "inherit"],
  });
  onTestFinished(async () => {
    shell.stdin.end();
    await once(shell, "exit");
  });
}

/**
 * Stops a file system without writing what it holds in memory: the ioctl EXT4_IOC_SHUTDOWN, with NOLOGFLUSH. It refuses
 * any folder but the root of a loop device, whose major number is 7.
 */
const SHUT_DOWN = `
  open(my $folder, "<", $ARGV[0]) or die $!;
  my $device = (stat $folder)[0];
  die "not a mounted image" if (($device >> 8) & 0xfff) != 7 || $device == (stat "$ARGV[0]/..")[0];
  ioctl($folder, 0x8004587d, my $flags = pack("L", 2)) or die $!;`;

/** Mounts a small ext4 file system on the folder. Unlike tmpfs, it has real syncs, and is not charged to the memory cap. */
export function mountDisk(folder: string) {
  const image = `${folder}.image`;
  const mounting = ["-o", "loop", image, folder];
  execFileSync("mkfs.ext4", ["-q", "-m", "0", image, `${DISK_BYTES / 1024}k`], { stdio: "pipe" });
  execFileSync("mount", mounting, { stdio: "pipe" });
  undoAtEnd('umount --lazy "$1"; rm "$1.image"', folder);
  const filler = join(folder, "filler");
  const inTurn = pLimit(1);

  /** Takes all the room that is left. Both steps end by failing. */
  async function fill() {
    await output("fallocate", ["--length", `${DISK_BYTES}`, filler]).catch(() => {});
    const error = await appendFile(`${filler}-rest`, Buffer.alloc(2 ** 24)).catch((error) => error);
    if (error?.code !== "ENOSPC") throw new Error(`${folder} did not fill`, { cause: error });
  }
  /** The sync keeps a power cut from bringing them back. */
  async function free() {
    await Promise.all([filler, `${filler}-rest`].map((file) => rm(file, { force: true })));
    await output("sync", [folder]);
  }
  /** As a power cut does. The node must have ended. */
  async function loseUnsynced() {
    await output("perl", ["-e", SHUT_DOWN, folder]);
    await output("umount", [folder]);
    await output("mount", mounting);
  }
  return { fill: () => inTurn(fill), free: () => inTurn(free), loseUnsynced: () => inTurn(loseUnsynced) };
}

/** Makes a cgroup inside this process's own, so that the limits on that still hold. */
export function capMemory(name: string) {
  const memberships = readFileSync("/proc/self/cgroup", "utf8");
  const version1 = /^\d+:memory:(.*)$/m.exec(memberships)?.[1];
  const folder = join("/sys/fs/cgroup", version1 ? `memory${version1}` : /^0::(.*)$/m.exec(memberships)![1], name);
  const [limit, events, hits] = version1
    ? ["memory.limit_in_bytes", "memory.failcnt", /(\d+)/]
    : ["memory.max", "memory.events", /^max (\d+)/m];
  mkdirSync(folder);
  undoAtEnd('xargs -r kill -KILL < "$1/cgroup.procs"; rmdir "$1" 2>/dev/null || { sleep 3; rmdir "$1"; }', folder);
  if (!existsSync(join(folder, limit))) throw new Error(`${folder} is given no memory controller`);
  writeFileSync(join(folder, limit), `${MEMORY_CAP_BYTES}`);
  return {
    /** The shell command by which a process puts itself under the cap. */
    prelude: `echo $$ > '${folder}/cgroup.procs'`,
    timesReached: () => Number(hits.exec(readFileSync(join(folder, events), "utf8"))![1]),
  };
}
