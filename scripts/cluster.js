// Runs an etcd and three nodes on this machine, in a temporary folder, until Ctrl-C.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const MAIN_FILE = fileURLToPath(new URL("../dist/cli/main.js", import.meta.url));
const NAMES = ["a", "b", "c"];
/** Each later node has the next port up. */
const FIRST_PORTS = { amqp: 5672, http: 15_680, stomp: 61_613, ws: 15_674, metrics: 15_692, cluster: 25_672 };

const folder = await mkdtemp(join(tmpdir(), "leveret-cluster-"));
const secret = randomBytes(32).toString("hex");
const running = [];
let isStopping = false;
const interrupted = new Promise((resolve) => {
  process.on("SIGINT", resolve).on("SIGTERM", resolve).on("SIGHUP", resolve);
  // Whoever read the output has gone. Crashing on that would leave the nodes running.
  process.stdout.on("error", resolve);
});

/** In a group of its own, so that Ctrl-C reaches only this script, which stops etcd last. */
function launch(name, program, flags, env) {
  const child = spawn(program, flags, { env: { ...process.env, ...env }, detached: true, stdio: "pipe" });
  const ended = once(child, "close").catch(() => {});
  running.push({ child, ended });
  void ended.then(() => isStopping || console.log(`${name} | has ended`));
  return { child, ended };
}

/** The usual port if it is free, and otherwise any. */
async function freePort(usual) {
  const server = createServer().listen(usual, "127.0.0.1");
  if (!(await once(server, "listening").catch(() => false))) return freePort(0);
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

async function startEtcd() {
  const [url, peerUrl] = [`http://127.0.0.1:${await freePort(0)}`, `http://127.0.0.1:${await freePort(0)}`];
  const flags = [
    `--data-dir=${join(folder, "etcd")}`,
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
    `--listen-peer-urls=${peerUrl}`,
    `--initial-advertise-peer-urls=${peerUrl}`,
    `--initial-cluster=default=${peerUrl}`,
  ];
  const { child } = launch("etcd", "etcd", flags, { ETCD_UNSUPPORTED_ARCH: "arm64" });
  await once(child, "spawn").catch(() => {
    throw new Error("etcd is not installed: run `sudo apt-get install etcd-server` or `brew install etcd`");
  });
  child.stderr.resume();
  return url;
}

async function startNode(name, index, etcdUrl) {
  const flags = [MAIN_FILE, "serve", "--node-name", name, "--data-dir", join(folder, name), "--etcd", etcdUrl];
  const ports = {};
  for (const [listener, first] of Object.entries(FIRST_PORTS)) {
    ports[listener] = await freePort(first + index);
    flags.push(`--${listener}-port`, String(ports[listener]));
  }
  const env = { LEVERET_CLUSTER_SECRET: secret, LEVERET_LOG_FORMAT: "text" };
  const { child, ended } = launch(name, process.execPath, flags, env);
  await new Promise((resolve, reject) => {
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        console.log(`${name} | ${line}`);
        if (line.includes("Leveret is ready")) resolve();
      });
    }
    void ended.then(() => reject(new Error(`node ${name} did not start`)));
  });
  return `  ${name}  amqp://127.0.0.1:${ports.amqp}  http://127.0.0.1:${ports.http}  process ${child.pid}`;
}

try {
  const etcdUrl = await startEtcd();
  const lines = [];
  for (const [index, name] of NAMES.entries()) lines.push(await startNode(name, index, etcdUrl));
  console.log(
    `\n${lines.join("\n")}\n\nThe cluster is ready. Log in as guest, password guest. Ctrl-C stops it and deletes its data.`,
  );
  await interrupted;
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
} finally {
  isStopping = true;
  for (const { child, ended } of running.toReversed()) {
    child.kill("SIGCONT");
    child.kill();
    await ended;
  }
  await rm(folder, { recursive: true, force: true });
}
