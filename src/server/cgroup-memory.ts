import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

/**
 * The least memory limit on this process's cgroup and on those above it, or infinity. Node's `constrainedMemory` reads
 * only the process's own, and so misses the limit of a systemd slice.
 */
export function cgroupMemoryLimit(root = "/"): number {
  const read = (...parts: string[]): string => {
    const file = join(root, ...parts);
    return existsSync(file) ? readFileSync(file, "utf8") : "";
  };
  const memberships = read("proc/self/cgroup");
  const version1 = /^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)$/m.exec(memberships)?.[1];
  const version2 = /^0::(.*)$/m.exec(memberships)?.[1];
  // In a container the mount may begin at the container's own cgroup, so that only the shortest path exists.
  const limits =
    version1 === undefined
      ? pathsUpFrom(version2).flatMap((path) =>
          ["max", "high"].map((kind) => read("sys/fs/cgroup", path, `memory.${kind}`)),
        )
      : pathsUpFrom(version1).map((path) => {
          // This figure covers the cgroups above the mount too.
          return /^hierarchical_memory_limit (\d+)/m.exec(read("sys/fs/cgroup/memory", path, "memory.stat"))?.[1];
        });
  // A missing file, or "max", is no limit.
  return Math.min(...limits.map((limit) => Number(limit) || Infinity));
}

/** `/a/b` gives `/a/b`, `/a` and the root. */
function pathsUpFrom(path = ""): string[] {
  const parts = path.split("/");
  return parts.map((_, index) => parts.slice(0, parts.length - index).join("/"));
}
