import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const SCRIPT = fileURLToPath(new URL("../../scripts/cluster.js", import.meta.url));

/** Does what `npm run cluster` does, and reads from its output where the nodes `a`, `b` and `c` are. */
export async function startCluster() {
  const child = spawn(process.execPath, [SCRIPT], { stdio: ["ignore", "pipe", "inherit"] });
  const ended = once(child, "close");
  process.on("exit", () => child.kill());
  const nodes = {};
  await new Promise((resolve) => {
    const lines = createInterface({ input: child.stdout });
    lines.on("line", (line) => {
      const [, name, amqpUrl, httpUrl, pid] = /^ +(\w) +(amqp:\S+) +(http:\S+) +process (\d+)/.exec(line) ?? [];
      if (name) nodes[name] = { amqpUrl, httpUrl, pid: Number(pid) };
      if (line.startsWith("The cluster is ready")) resolve();
    });
    // The script has printed the reason.
    void ended.then(([code]) => code && process.exit(code));
  });
  return {
    nodes,
    stop: async () => {
      child.kill();
      await ended;
    },
  };
}
