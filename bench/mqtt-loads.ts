import { spawn } from "node:child_process";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { exited, freePorts } from "../test/support/rabbitmq.ts";
import { requirePackages } from "../test/support/system-packages.ts";
import { NODE_NAMES, startCluster } from "./clusters.ts";
import { startLeveret } from "./leveret.ts";
import { connectCrowd, connectDevice } from "./mqtt-devices.ts";
import type { NamedLoad } from "./named-load.ts";
import { perf } from "./perf.ts";

type ServerName = "Leveret" | "Mosquitto" | "NATS";

const DEVICES = 15_000;
/** Mosquitto drops what is over its limit on queued messages, so that is lifted. NATS needs JetStream for MQTT. */
const PEERS = {
  Mosquitto: {
    program: "mosquitto",
    configure: (port: number) => `listener ${port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n`,
  },
  NATS: {
    program: "nats-server",
    configure: (port: number) =>
      `server_name: bench\nlisten: "127.0.0.1:-1"\njetstream { store_dir: "." }\nmqtt { listen: "127.0.0.1:${port}" }\n`,
  },
} as const;

export const MQTT_LOADS: NamedLoad[] = [
  beside("NATS", "mqtt-qos0", "MQTT QoS 0", "--size 16"),
  beside("Mosquitto", "mqtt-qos1", "MQTT QoS 1, clean session", "--confirm 1000 --ack 1"),
  {
    name: "mqtt-memory",
    group: "mqtt",
    setup: "none",
    only: "leveret",
    figures: [{ title: "memory for 15,000 idle MQTT devices", unit: "MB", target: { atMost: 150 } }],
    measure: (_broker, _seconds, scale) =>
      withServer("Leveret", async (port, pid) => {
        const before = await residentBytes(pid);
        const { drop } = await connectCrowd({ count: DEVICES * scale, ports: [port], isPersistent: false });
        await sleep(3000);
        const growth = (await residentBytes(pid)) - before;
        drop();
        return [growth / 1e6];
      }),
  },
  reconnection("mqtt-devices", "clean sessions", 1, false),
  reconnection("mqtt-devices-persistent", "persistent sessions", 1, true),
  reconnection("mqtt-devices-cluster", "clean sessions, three nodes", 3, false),
  reconnection("mqtt-devices-cluster-persistent", "persistent sessions, three nodes", 3, true),
];

/** The devices connect, lose their connections, and are timed when they come back a second later. */
function reconnection(name: string, title: string, nodeCount: 1 | 3, isPersistent: boolean): NamedLoad {
  const measure = async (ports: number[], scale: number): Promise<number[]> => {
    const crowd = { count: DEVICES * scale, ports, isPersistent };
    (await connectCrowd(crowd)).drop();
    await sleep(1000);
    const { seconds, longestWait, drop } = await connectCrowd(crowd);
    drop();
    return [seconds, longestWait];
  };
  return {
    name,
    group: "mqtt",
    setup: "none",
    only: "leveret",
    figures: [
      { title: `15,000 MQTT devices reconnect and subscribe, ${title}`, unit: "s", target: { atMost: 5 } },
      { title: "another client's longest wait meanwhile", unit: "ms" },
    ],
    measure: (_broker, _seconds, scale) =>
      nodeCount === 1
        ? withServer("Leveret", (port) => measure([port], scale))
        : withCluster((ports) => measure(ports, scale)),
  };
}

/** RabbitMQ is not the fastest at MQTT, so these loads have a peer of their own, in a row of its own. */
function beside(peer: ServerName, name: string, title: string, flags: string): NamedLoad {
  const servers: ServerName[] = ["Leveret", peer];
  return {
    name,
    group: "mqtt",
    setup: "none",
    only: "leveret",
    figures: servers.map((server) => ({ title: `${title}, on ${server}`, unit: "/s" })),
    async measure(_broker, seconds) {
      const rates: number[] = [];
      for (const server of servers) {
        const result = await withServer(server, (port) =>
          perf({ url: `mqtt://127.0.0.1:${port}` }, `${flags} --warmup 1 --duration ${seconds}`),
        );
        rates.push(result.rates.consumed);
      }
      return rates;
    },
  };
}

async function withServer<Result>(name: ServerName, use: (port: number, pid: number) => Promise<Result>) {
  const { mqtt: port } = await freePorts("mqtt");
  const start = (folder: string) =>
    name === "Leveret" ? startLeveret(folder, ["--mqtt-port", String(port)]) : startPeer(name, folder, port);
  return whileRunning(start, (pid) => use(port, pid));
}

async function withCluster<Result>(use: (ports: number[]) => Promise<Result>) {
  const ports = await freePorts(...NODE_NAMES);
  const start = (folder: string) =>
    startCluster("leveret", folder, false, (name) => ["--mqtt-port", String(ports[name])]);
  return whileRunning(start, () => use(Object.values(ports)));
}

async function whileRunning<Result>(
  start: (folder: string) => Promise<{ pid: number; stop(): Promise<unknown> }>,
  use: (pid: number) => Promise<Result>,
) {
  const folder = await mkdtemp(join(tmpdir(), "leveret-bench-"));
  const server = await start(folder);
  try {
    return await use(server.pid);
  } finally {
    await server.stop();
    await rm(folder, { recursive: true, force: true });
  }
}

async function startPeer(name: keyof typeof PEERS, folder: string, port: number) {
  const { program, configure } = PEERS[name];
  requirePackages(program);
  await writeFile(join(folder, "conf"), configure(port));
  const child = spawn(`/usr/sbin/${program}`, ["-c", "conf"], { cwd: folder, stdio: "ignore" });
  while (
    !(await connectDevice(port).then(
      (socket) => socket.destroy(),
      () => undefined,
    ))
  ) {
    if (child.exitCode !== null) throw new Error(`${name} did not start`);
    await sleep(20);
  }
  return { pid: child.pid!, stop: () => (child.kill("SIGKILL"), exited(child)) };
}

async function residentBytes(pid: number): Promise<number> {
  return Number(/VmRSS:\s+(\d+)/.exec(await readFile(`/proc/${pid}/status`, "utf8"))![1]) * 1024;
}
