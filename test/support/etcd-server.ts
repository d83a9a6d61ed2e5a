import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { cp, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { SecureContextOptions } from "node:tls";
import { EtcdClient } from "../../src/cluster/etcd/client.ts";
import { JsonApi } from "../../src/cluster/etcd/json-api.ts";
import { freePort } from "./free-port.ts";
import { requirePackages } from "./system-packages.ts";

export interface EtcdOptions {
  members?: number;
  flags?: string[];
  /** What a client needs, if `flags` turn TLS on. */
  tls?: SecureContextOptions;
}

/** Debian's etcd, or the program that ETCD_PROGRAM names. The caller must `close` it. */
export async function startEtcd({ members: count = 1, flags = [], tls }: EtcdOptions = {}) {
  if (!process.env.ETCD_PROGRAM) requirePackages("etcd-server");
  const folder = await mkdtemp(join(tmpdir(), "leveret-etcd-"));
  const data = join(folder, "data");
  const placeAt = async (index: number) => ({
    name: `member-${index}`,
    url: `${tls ? "https" : "http"}://127.0.0.1:${await freePort()}`,
    peerUrl: `http://127.0.0.1:${await freePort()}`,
  });
  const places = await Promise.all(Array.from({ length: count }, (_, index) => placeAt(index)));
  const memberAt = ({ name, url, peerUrl }: (typeof places)[number], isLearner = false) => {
    let child: ChildProcess | undefined;
    let exited: Promise<unknown> | undefined;
    let output = "";
    const options = {
      name,
      "data-dir": join(data, name),
      "listen-client-urls": url,
      "advertise-client-urls": url,
      "listen-peer-urls": peerUrl,
      "initial-advertise-peer-urls": peerUrl,
      "initial-cluster": places.map((place) => `${place.name}=${place.peerUrl}`).join(),
      ...(isLearner && { "initial-cluster-state": "existing" }),
      ...(count === 1 && { "heartbeat-interval": 10, "election-timeout": 100 }),
    };
    return {
      url,
      async start() {
        const all = [...Object.entries(options).map(([flag, value]) => `--${flag}=${value}`), ...flags];
        const env = { ...process.env, ETCD_PROGRAM: undefined, ETCD_UNSUPPORTED_ARCH: "arm64" };
        child = spawn(process.env.ETCD_PROGRAM ?? "/usr/bin/etcd", all, { env, stdio: ["ignore", "ignore", "pipe"] });
        child.stderr!.on("data", (text) => (output = (output + text).slice(-2000)));
        exited = once(child, "close");
        const client = new EtcdClient({ endpoints: [url], tls });
        const probe = () =>
          client.get("ready").catch((error) => {
            const isUp = isLearner ? error.message.includes("learner") : error.outcome === "refused";
            if (!isUp) throw new Error(`${error.message}\n${output}`);
          });
        await retry(probe).finally(() => client.close());
      },
      async stop(signal: NodeJS.Signals = "SIGKILL") {
        child?.kill(signal);
        await exited;
      },
      freeze: () => void child!.kill("SIGSTOP"),
      thaw: () => void child!.kill("SIGCONT"),
    };
  };
  const members = places.map((place) => memberAt(place));
  const start = () => Promise.all(members.map((member) => member.start()));
  const stop = (signal?: NodeJS.Signals) => Promise.all(members.map((each) => each.stop(signal)));
  const whileStopped = async (action: () => Promise<void>) => {
    await stop();
    await action();
    await start();
  };
  const close = async () => {
    await stop();
    await rm(folder, { recursive: true, force: true });
  };
  await start().catch(async (error) => {
    await close();
    throw error;
  });
  return {
    members,
    urls: members.map(({ url }) => url),
    start,
    /** With SIGKILL, unless told otherwise. */
    stop,
    restart: () => whileStopped(async () => {}),
    freeze: () => members.forEach((member) => member.freeze()),
    thaw: () => members.forEach((member) => member.thaw()),
    /** Adds a member that has no vote, and resolves to its URL. */
    async addLearner() {
      const place = await placeAt(places.length);
      const gateway = new JsonApi({ endpoints: [places[0]!.url], tls });
      const request = { peerURLs: [place.peerUrl], isLearner: true };
      await gateway.call("cluster/member/add", request, 10_000).finally(() => gateway.close());
      places.push(place);
      members.push(memberAt(place, true));
      await members.at(-1)!.start();
      return place.url;
    },
    /** Restarts it with no data. */
    empty: () => whileStopped(() => rm(data, { recursive: true })),
    /** Resolves to a function that rolls etcd back to now. Both restart it. */
    async backUp() {
      const backup = await mkdtemp(join(folder, "backup-"));
      await whileStopped(() => cp(data, backup, { recursive: true }));
      return () => whileStopped(() => rm(data, { recursive: true }).then(() => cp(backup, data, { recursive: true })));
    },
    close,
  };
}

async function retry(attempt: () => Promise<unknown>): Promise<unknown> {
  for (const end = Date.now() + 30_000; Date.now() < end; await sleep(25)) {
    if (
      await attempt().then(
        () => true,
        () => false,
      )
    )
      return undefined;
  }
  return attempt();
}
