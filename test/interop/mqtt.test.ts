import { execFile } from "node:child_process";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { startBroker } from "../../src/index.ts";
import { createAuthority } from "../support/authority.ts";
import { launchBrowser } from "../support/browser.ts";
import { servedCluster } from "../support/cluster.ts";
import { scratchFolder } from "../support/data-folder.ts";
import { ownEtcd } from "../support/etcd.ts";
import { mqttClient, persistent } from "../support/mqtt.ts";
import { freePorts } from "../support/rabbitmq.ts";
import { MAIN_FILE, serve } from "../support/serve.ts";

const PATIENCE = { timeout: 40_000 };
const SHARED = "$share/group/qos/2";
const urlOf = (node) => `mqtt://127.0.0.1:${node.ready.mqtt}`;

/** Publishes numbers from persistent sessions that reconnect, and runs each fault while some are under way. */
async function survive(publisherUrl: string, subscriberUrl: string, faults: (() => Promise<unknown>)[]) {
  const patient = { reconnectPeriod: 100, reconnectOnConnackError: true, resubscribe: false };
  const subscriber = await mqttClient(subscriberUrl, { ...persistent("subscriber"), ...patient });
  await subscriber.subscribeAsync("qos/+", { qos: 2 });
  const members = await Promise.all(
    [publisherUrl, subscriberUrl].map((url, index) =>
      mqttClient(url, { ...persistent(`member-${index}`), ...patient }),
    ),
  );
  for (const member of members) await member.subscribeAsync(SHARED, { qos: 2 });
  const shared = () => members.flatMap(({ seen }) => seen);
  const publisher = await mqttClient(publisherUrl, { ...persistent("publisher"), ...patient });
  let count = 0;
  let isSending = true;
  // MQTT.js fails a publish that it has yet to store, if the connection closes while it is repeating earlier ones.
  const publish = (text: string, qos: 1 | 2) =>
    publisher.publishAsync(`qos/${qos}`, text, { qos }).catch((error) => {
      if (error.message !== "Connection closed" || publisher.disconnecting) throw error;
      return publish(text, qos);
    });
  const senders = Array.from({ length: 10 }, async () => {
    for (;;) {
      if (!isSending) return;
      const text = String(count++);
      await Promise.all(([1, 2] as const).map((qos) => publish(text, qos)));
    }
  });
  const dropMember = async () => void members[0]!.stream.destroy();
  for (const fault of [dropMember, ...faults, dropMember, () => sleep(0)]) {
    const { length } = subscriber.seen;
    await expect.poll(() => subscriber.seen.length, PATIENCE).toBeGreaterThan(length + 100);
    await fault();
  }
  isSending = false;
  await Promise.all(senders);
  await expect.poll(() => new Set(subscriber.seen).size, PATIENCE).toBe(2 * count);
  await expect.poll(() => new Set(shared()).size, PATIENCE).toBe(count);
  expect(shared()).toHaveLength(count);
  return { count, atQos2: subscriber.seen.filter((line) => line.startsWith("qos/2")).length };
}

test("kills lose nothing at QoS 1, and repeat nothing at QoS 2", async () => {
  const folder = await scratchFolder();
  const flags = ["--mqtt-port", String((await freePorts("mqtt")).mqtt)];
  let node = await serve(folder, { flags });
  onTestFinished(() => node.stop("SIGKILL").then(() => {}));
  const kill = async () => {
    await node.stop("SIGKILL");
    node = await serve(folder, { flags });
  };
  const { count, atQos2 } = await survive(urlOf(node), urlOf(node), [kill, kill, kill]);
  expect(atQos2).toBe(count);
});

/** As on a full disk, no write to a file succeeds until the result is called. */
async function failWrites({ child }) {
  const limit = (size) => promisify(execFile)("prlimit", ["--pid", String(child.pid), `--fsize=${size}:unlimited`]);
  await limit(1);
  return () => limit("unlimited");
}

test("alarms and failed writes lose nothing at QoS 1, and repeat nothing at QoS 2", async () => {
  const folder = await scratchFolder();
  const config = `${await scratchFolder()}/leveret.conf`;
  await writeFile(config, "");
  const flags = ["--mqtt-port", String((await freePorts("mqtt")).mqtt), "--config", config];
  let node = await serve(folder, { flags });
  onTestFinished(() => node.stop("SIGKILL").then(() => {}));
  const configure = async (text: string, status: number) => {
    await writeFile(config, text);
    node.child.kill("SIGHUP");
    const headers = { authorization: `Basic ${btoa("guest:guest")}` };
    const check = () => fetch(`http://127.0.0.1:${node.ready.http}/api/health/checks/alarms`, { headers });
    await expect.poll(async () => (await check()).status, PATIENCE).toBe(status);
  };
  const alarm = (text: string) => () => configure(text, 503).then(() => configure("", 200));
  const outage = (isKilled: boolean) => async () => {
    const mend = await failWrites(node);
    // Longer than a request waits for the store.
    await sleep(9000);
    if (!isKilled) return mend();
    await node.stop("SIGKILL");
    return (node = await serve(folder, { flags }));
  };
  const alarms = ["disk_free_limit.absolute = 900000GB", "vm_memory_high_watermark.absolute = 20MB"].map(alarm);
  const { count, atQos2 } = await survive(urlOf(node), urlOf(node), [...alarms, outage(false), outage(true)]);
  expect(atQos2).toBe(count);
});

test("a will is sent once while writes fail", async () => {
  const node = await serve(await scratchFolder(), { flags: ["--mqtt-port", "0"] });
  onTestFinished(() => node.stop("SIGKILL").then(() => {}));
  const watchers = [await mqttClient(urlOf(node)), await mqttClient(urlOf(node), persistent("watcher"))];
  for (const watcher of watchers) await watcher.subscribeAsync("will", { qos: 1 });
  const will = { topic: "will", payload: Buffer.from("gone"), qos: 1 } as const;
  const device = await mqttClient(urlOf(node), { ...persistent("device"), will });
  const mend = await failWrites(node);
  device.stream.destroy();
  await expect.poll(() => watchers[0]!.seen[0], PATIENCE).toBe("will gone");
  // Longer than a will waits to be tried again.
  await sleep(6000);
  await mend();
  await (await mqttClient(urlOf(node))).publishAsync("will", "end", { qos: 1 });
  for (const { seen } of watchers) await expect.poll(() => seen, PATIENCE).toEqual(["will gone", "will end"]);
});

test("a clean session's will is sent and retained after a kill, and the command lists and deletes it", async () => {
  const folder = await scratchFolder();
  const flags = ["--mqtt-port", "0"];
  const first = await serve(folder, { flags });
  const will = { topic: "state/a", payload: Buffer.from("off"), retain: true };
  const device = await mqttClient(urlOf(first), { will });
  await device.publishAsync("state/a", "on", { qos: 1, retain: true });
  await first.stop("SIGKILL");
  const second = await serve(folder, { flags });
  onTestFinished(() => second.stop("SIGKILL").then(() => {}));
  const watcher = await mqttClient(urlOf(second));
  await watcher.subscribeAsync("state/+");
  await expect.poll(() => watcher.seen.at(-1), PATIENCE).toBe("state/a off");
  const url = `http://127.0.0.1:${second.ready.http}`;
  const retained = async (...words) =>
    (await promisify(execFile)(process.execPath, [MAIN_FILE, "retained", ...words, "--url", url])).stdout;
  expect(await retained("list")).toMatch(/state\/a\s+0\s+3\s/);
  expect(await retained("delete", "state/+")).toBe("deleted: 1\n");
});

test("a cluster shares subscriptions, retained messages and client ids, and fails over", async () => {
  const { nodes } = await quorumCluster();
  const [a, b, c] = [nodes.a, nodes.b, nodes.c].map(urlOf);
  const will = { topic: "site/will", payload: Buffer.from("gone") };
  const first = await mqttClient(a, { clientId: "twin", will });
  await first.publishAsync("site/v1.0", "kept", { qos: 1, retain: true });
  const watcher = await mqttClient(b);
  await watcher.subscribeAsync("site/+", { qos: 1 });
  await expect.poll(() => watcher.seen, PATIENCE).toEqual(["site/v1.0 kept"]);
  await mqttClient(c, { clientId: "twin" });
  await expect.poll(() => [first.reasons, watcher.seen[1]], PATIENCE).toEqual([[0x8e], "site/will gone"]);

  const long = `site/${"x".repeat(300)}`;
  await (await mqttClient(c)).publishAsync(long, "long");
  await expect.poll(() => watcher.seen[2], PATIENCE).toBe(`${long} long`);

  // The store and the subscriber's queue are made on the first node, which so leads them.
  const early = await mqttClient(a, persistent("subscriber"));
  await early.subscribeAsync("qos/+", { qos: 2 });
  await early.endAsync();
  const founder = await mqttClient(a, persistent("member-0"));
  await founder.subscribeAsync(SHARED, { qos: 2 });
  await founder.endAsync();
  const { count, atQos2 } = await survive(b!, c!, [() => nodes.a!.stop("SIGKILL")]);
  expect(atQos2).toBe(count);
});

test("sessions that take themselves over at another node lose nothing, and repeat nothing at QoS 2", async () => {
  const { nodes } = await servedCluster(await ownEtcd(), 3, { flags: ["--mqtt-port", "0"] });
  const ports = Object.values(nodes).map(({ ready }) => ready.mqtt as number);
  // The broker's side stays open when the client's is cut, as when a device loses its network.
  const [near, far] = [new Set<Socket>(), new Set<Socket>()];
  const proxy = createServer((socket) => {
    const onward = connect({ port: ports[far.size % 3]!, host: "127.0.0.1", noDelay: true });
    near.add(socket.setNoDelay().on("error", () => {}));
    far.add(onward.on("error", () => {}));
    socket.pipe(onward, { end: false }).pipe(socket);
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  onTestFinished(() => {
    proxy.close();
    for (const socket of far) socket.destroy();
  });
  const cut = async () => near.forEach((socket) => socket.destroy());
  const url = `mqtt://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const { count, atQos2 } = await survive(url, url, Array(8).fill(cut));
  expect(atQos2).toBe(count);
});

test("of connections that claim one client id on all nodes at once, exactly one stays", async () => {
  const { nodes } = await quorumCluster();
  const urls = Object.values(nodes).map(urlOf);
  for (let round = 0; round < 200; round++) {
    const claim = (url: string) => sleep(Math.random() * 6).then(() => mqttClient(url, { clientId: `twin-${round}` }));
    const claims = await Promise.allSettled([...urls, ...urls].map(claim));
    const staying = () => claims.filter((each) => each.status === "fulfilled" && each.value.connected).length;
    await expect.poll(staying, { ...PATIENCE, interval: 5 }).toBe(1);
  }
});

test("wills, retained messages and unreplicated sessions outlast a kill of the node that leads them", async () => {
  const { nodes, start } = await servedCluster(await ownEtcd(), 3, { flags: ["--mqtt-port", "0"] });
  const will = { topic: "state/will", payload: Buffer.from("gone"), qos: 2, retain: true } as const;
  await mqttClient(urlOf(nodes.a), { will });
  const founder = await mqttClient(urlOf(nodes.a), persistent("subscriber"));
  await founder.subscribeAsync("qos/+", { qos: 2 });
  await founder.endAsync();
  const writer = await mqttClient(urlOf(nodes.b));
  await writer.subscribeAsync(will.topic, { qos: 2 });
  const topics = Array.from({ length: 500 }, (_, index) => `state/${index}`);
  const kill = async () => {
    const writes = topics.map((topic) => writer.publishAsync(topic, "on", { qos: 1, retain: true }));
    await writes[0];
    await nodes.a!.stop("SIGKILL");
    await Promise.all([...writes, start("a")]);
  };
  const { count, atQos2 } = await survive(urlOf(nodes.b), urlOf(nodes.c), [kill]);
  expect(atQos2).toBe(count);
  await expect.poll(() => writer.seen, PATIENCE).toEqual(["state/will gone"]);
  const reader = await mqttClient(urlOf(nodes.a));
  await reader.subscribeAsync("state/+", { qos: 1 });
  await expect.poll(() => reader.seen.length, PATIENCE).toBe(topics.length + 1);
});

async function quorumCluster() {
  const config = `${await scratchFolder()}/leveret.conf`;
  await writeFile(config, "mqtt.durable_queue_type = quorum\n");
  return servedCluster(await ownEtcd(), 3, { flags: ["--mqtt-port", "0", "--config", config] });
}

test("a will reaches a queue whose node was down, and others only once", async () => {
  const { nodes, start } = await servedCluster(await ownEtcd(), 3, { flags: ["--mqtt-port", "0"] });
  const device = await mqttClient(urlOf(nodes.b), { will: { topic: "will", payload: Buffer.from("gone"), qos: 1 } });
  const away = await mqttClient(urlOf(nodes.a), persistent("away"));
  const watcher = await mqttClient(urlOf(nodes.b), persistent("watcher"));
  for (const client of [away, watcher]) await client.subscribeAsync("will", { qos: 1 });
  await nodes.a!.stop("SIGKILL");
  await expect.poll(() => nodes.b!.logs.map(({ msg }) => msg), PATIENCE).toContain("the link to a node is down");
  device.stream.destroy();
  await expect.poll(() => watcher.seen, PATIENCE).toEqual(["will gone"]);
  const back = await mqttClient(urlOf(await start("a")), persistent("away"));
  await expect.poll(() => back.seen, PATIENCE).toEqual(["will gone"]);
  await watcher.publishAsync("will", "end", { qos: 1 });
  await expect.poll(() => watcher.seen, PATIENCE).toEqual(["will gone", "will end"]);
});

test("a subscriber ends with the last retained message, though that is published as it subscribes", async () => {
  const { nodes } = await quorumCluster();
  const retained = { qos: 1, retain: true } as const;
  await (await mqttClient(urlOf(nodes.a))).publishAsync("first", "1", retained);
  const [publisher, busy] = [await mqttClient(urlOf(nodes.b)), await mqttClient(urlOf(nodes.b))];
  for (const options of [{}, persistent("subscriber")]) {
    const subscriber = await mqttClient(urlOf(nodes.a), options);
    const topics = Array.from({ length: 30 }, (_, index) => `${subscriber.options.clientId}/${index}`);
    for (const [index, topic] of topics.entries()) {
      await publisher.publishAsync(topic, "old", retained);
      // These hold up the publisher's node on its way to the store.
      for (let count = 0; count < 200; count++) busy.publish("busy", "1", { retain: true });
      const publish = () => publisher.publishAsync(topic, "new", retained);
      await Promise.all([sleep(index).then(publish), subscriber.subscribeAsync(topic, { qos: 1 })]);
    }
    await subscriber.subscribeAsync("first", { qos: 1 });
    await expect.poll(() => subscriber.seen, PATIENCE).toContain("first 1");
    const lastOf = (topic) => subscriber.seen.findLast((line) => line.startsWith(`${topic} `));
    await expect.poll(() => topics.filter((topic) => lastOf(topic) !== `${topic} new`), PATIENCE).toEqual([]);
  }
});

test("a clean session gets what a restarted node takes at once, or is told that it may have missed it", async () => {
  const { nodes, start } = await servedCluster(await ownEtcd(), 2, { flags: ["--mqtt-port", "0"] });
  const watcher = await mqttClient(urlOf(nodes.a));
  await watcher.subscribeAsync("news", { qos: 1 });
  const restartAndPublish = async (text: string) =>
    (await mqttClient(urlOf(await start("b")))).publishAsync("news", text, { qos: 1 });
  for (const signal of ["SIGTERM", "SIGKILL"] as const) {
    await nodes.b!.stop(signal);
    await restartAndPublish(signal);
    await expect.poll(() => watcher.seen.at(-1), PATIENCE).toBe(`news ${signal}`);
  }
  await nodes.b!.stop("SIGKILL");
  expect(watcher.reasons).toEqual([]);
  nodes.a!.child.kill("SIGSTOP");
  await restartAndPublish("missed");
  nodes.a!.child.kill("SIGCONT");
  await expect.poll(() => watcher.reasons, PATIENCE).toEqual([0x80]);
});

test("a session does not expire under its client after their node was frozen", async () => {
  const { nodes } = await quorumCluster();
  const session = { ...persistent("thawed"), keepalive: 0, properties: { sessionExpiryInterval: 25 } };
  const watcher = await mqttClient(urlOf(nodes.a), persistent("watcher"));
  await watcher.subscribeAsync("will", { qos: 1 });
  await (await mqttClient(urlOf(nodes.a), session)).subscribeAsync("news", { qos: 1 });
  const device = await mqttClient(urlOf(nodes.c), {
    ...session,
    will: { topic: "will", payload: Buffer.from("gone") },
  });
  nodes.c!.child.kill("SIGSTOP");
  await expect.poll(() => watcher.seen, PATIENCE).toEqual(["will gone"]);
  nodes.c!.child.kill("SIGCONT");
  await sleep(27_000);
  await watcher.publishAsync("news", "1", { qos: 1 });
  await expect.poll(() => [device.reasons, device.seen], PATIENCE).toEqual([[], ["news 1"]]);
});

test("a will is sent though its client left while the store had no majority", async () => {
  const { nodes, start } = await quorumCluster();
  const will = { topic: "will", payload: Buffer.from("gone") };
  const device = await mqttClient(urlOf(nodes.a), { ...persistent("device"), will });
  const watcher = await mqttClient(urlOf(nodes.a));
  // A client that still waits for retained messages is disconnected if the store stays away.
  await watcher.subscribeAsync("will", { qos: 0, rh: 2 });
  await Promise.all([nodes.b!.stop("SIGKILL"), nodes.c!.stop("SIGKILL")]);
  device.stream.destroy();
  // Longer than a request waits for the store.
  await sleep(20_000);
  await Promise.all([start("b"), start("c")]);
  await expect.poll(() => watcher.seen[0], PATIENCE).toBe("will gone");
});

test("MQTT.js works in Chromium", async () => {
  const broker = await startBroker({ mqttWsPort: 0, httpPort: 0 });
  onTestFinished(() => broker.close());
  const browser = await launchBrowser();
  onTestFinished(() => browser.close());
  const page = await (await browser.newContext({ bypassCSP: true })).newPage();
  await page.goto(`${broker.httpUrl}/healthz`);
  await page.addScriptTag({ path: createRequire(import.meta.url).resolve("mqtt/dist/mqtt.min") });
  const echo = `(async () => {
    const client = await mqtt.connectAsync("${broker.mqttWsUrl}", { protocolVersion: 5 });
    await client.subscribeAsync("page/#", { qos: 2 });
    client.publish("page/a.b", "é".repeat(40000), { qos: 2 });
    return new Promise((resolve) => client.on("message", (topic, payload) => resolve([topic, payload.length])));
  })()`;
  expect(await page.evaluate(echo)).toEqual(["page/a.b", 80_000]);
});

test("a backup has the sessions and the retained messages", async () => {
  const broker = await startBroker({ mqttPort: 0, httpPort: 0 });
  onTestFinished(() => broker.close());
  const device = await mqttClient(broker.mqttUrl, persistent("backed-up"));
  await device.subscribeAsync("saved/live", { qos: 1 });
  await device.publishAsync("saved/kept", "1", { qos: 1, retain: true });
  await device.endAsync();
  await (await mqttClient(broker.mqttUrl)).publishAsync("saved/live", "2", { qos: 1 });
  const dataDir = join(await scratchFolder(), "backup");
  await promisify(execFile)(process.execPath, [MAIN_FILE, "backup", dataDir, "--url", broker.httpUrl!]);
  const restored = await startBroker({ dataDir, mqttPort: 0 });
  onTestFinished(() => restored.close());
  const back = await mqttClient(restored.mqttUrl, persistent("backed-up"));
  await back.subscribeAsync("saved/kept", { qos: 1 });
  await expect.poll(() => [back.isPresent, ...back.seen]).toEqual([true, "saved/live 2", "saved/kept 1"]);
});

test("a certificate names the user, and must name the client id if that is asked for", async () => {
  const { ca, issue } = createAuthority(await scratchFolder());
  const broker = await startBroker({
    mqttTls: { port: 0, ...issue("server"), ca, requestCert: true },
    certificateLogin: { from: "common_name" },
    mqttOptions: { logsInByCertificate: true, allowsAnonymous: false, clientIdFrom: "distinguished_name" },
  });
  onTestFinished(() => broker.close());
  const { key, cert } = issue("device", "/CN=guest");
  const device = await mqttClient(broker.mqttsUrl, { ca, key, cert, clientId: "CN=guest" });
  expect(await device.subscribeAsync("a", { qos: 2 })).toMatchObject([{ qos: 2 }]);
  await expect(mqttClient(broker.mqttsUrl, { ca, key, cert, clientId: "other" })).rejects.toMatchObject({ code: 0x85 });
  const stranger = { ...issue("stranger", "/CN=nobody"), ca, clientId: "CN=nobody" };
  await expect(mqttClient(broker.mqttsUrl, stranger)).rejects.toMatchObject({ code: 0x86 });
});
