import { cp, open, readdir, rename, rm, stat, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { expect, onTestFinished, vi } from "vitest";
import { Api } from "../../../src/cli/admin/api.ts";
import { BACKUP_ACTIONS } from "../../../src/cli/admin/backup-actions.ts";
import { startBroker } from "../../../src/index.ts";
import { Participant } from "../../../src/management/backup/participant.ts";
import { receiveBackup } from "../../../src/server/backup/receive.ts";
import { checkDataFolder } from "../../../src/server/check.ts";
import { ODD_BARE_MESSAGE, Peer } from "../../support/amqp10.ts";
import { atLength, eventually, text } from "../../support/client.ts";
import { embeddedCluster } from "../../support/cluster.ts";
import { fingerprint, scratchFolder } from "../../support/data-folder.ts";
import { ownEtcd } from "../../support/etcd.ts";
import { apiAt, connect, FULL_RIGHTS, test } from "../../support/http.ts";

const QUIET = { progressed() {}, retrying() {} };
const PERSISTENT = { persistent: true };
const numbered = (count: number, length = 0) => Array.from({ length: count }, (_, n) => `${n}`.padEnd(length, "."));

/** The two commands, without a process of their own. Their notes are gathered. */
function commandsAt(url: string, user = "guest", password = user) {
  const api = new Api(url, user, password);
  const notes: string[] = [];
  const spy = vi.spyOn(process.stderr, "write").mockImplementation((line) => notes.push(String(line)) > 0);
  onTestFinished(() => spy.mockRestore());
  const invocation = (flags) => ({ api, flags, vhost: "/" });
  return {
    api,
    notes,
    backup: async (flags = {}, folder?: string) => {
      folder ??= join(await scratchFolder(), "backup");
      return { folder, manifest: (await BACKUP_ACTIONS.backup(invocation(flags), folder)).json };
    },
    restore: async (folder: string, queue: string, flags = {}) =>
      (await BACKUP_ACTIONS.restore(invocation(flags), folder, queue)).json,
  };
}

async function startFrom(dataDir: string) {
  const report = await checkDataFolder(dataDir);
  expect(report).toMatchObject({ wasClean: true, damage: [] });
  expect([report.catalog.problem, report.queues.filter(({ isDefined }) => !isDefined)]).toEqual([undefined, []]);
  const broker = await startBroker({ dataDir, httpPort: 0 });
  onTestFinished(() => broker.close());
  return { client: await connect(broker.amqpUrl), api: apiAt(broker.httpUrl!) };
}

test("an AMQP 1.0 message is restored byte for byte", async ({ broker, client }) => {
  const peer = await Peer.connect(broker.amqpUrl);
  await client.declare("q");
  await (await peer.sender("/queues/q")).publish(ODD_BARE_MESSAGE);
  const { backup, restore } = commandsAt(broker.httpUrl);
  const { folder } = await backup();
  await client.channel.purgeQueue("q");
  await restore(folder, "q");
  const { bytes } = await (await peer.receiver("/queues/q")).next();
  expect(bytes.subarray(-ODD_BARE_MESSAGE.length)).toEqual(ODD_BARE_MESSAGE);
});

test("a backup brings back no browser's session", async ({ broker, api }) => {
  const { headers, body } = await api("POST login");
  const cookie = headers["set-cookie"]![0].split(";")[0];
  const session = { cookie, "leveret-session": body.key, host: new URL(broker.httpUrl!).host };
  const restored = await startFrom((await commandsAt(broker.httpUrl).backup()).folder);
  const statuses = [api, restored.api].map(async (ask) => (await ask("GET whoami", undefined, session)).status);
  expect(await Promise.all(statuses)).toEqual([200, 401]);
});

test("a stream comes back with its offsets, from its archives too, and can be restored alone", async ({
  broker,
  client,
}) => {
  await client.declare("s", { "x-queue-type": "stream", "x-max-length-bytes": 6_000_000 });
  const bodies = numbered(80, 100_000);
  await client.send("s", bodies);
  await client.untilCount("s", 60);
  const { backup, restore } = commandsAt(broker.httpUrl);
  const { folder, manifest } = await backup();
  expect(manifest.messages).toBe(60);
  await restore(folder, "s", { to: "copy" });
  const restored = (await startFrom(folder)).client;
  await restored.send("s", ["next"]);
  for (const [reader, name, firstOffset, expected] of [
    [client, "copy", 0, bodies.slice(20)],
    [restored, "s", 20, [...bodies.slice(20), "next"]],
  ] as const) {
    await reader.channel.prefetch(100);
    const consumer = await reader.consume(name, { arguments: { "x-stream-offset": "first" } });
    expect(await consumer.received(expected.length)).toEqual(expected);
    expect(consumer.messages.at(-1).properties.headers["x-stream-offset"]).toBe(firstOffset + expected.length - 1);
  }
});

test("a backup holds every kind of message, and starts as a node", async ({ broker, api, client }) => {
  const { channel } = client;
  await api("PUT users/ann", { password: "ann", tags: "management" });
  await client.declare("ranked", { "x-max-priority": 5 });
  await client.send("ranked", ["transient", "low"]);
  await client.send("ranked", ["high"], { priority: 5, persistent: true });
  await client.declare("counted", { "x-queue-type": "quorum" });
  await client.send("counted", ["acked", "returned", "unacked"]);
  channel.ack(await client.take("counted"));
  const [returned] = [await client.take("counted"), await client.take("counted")];
  channel.reject(returned, true);
  await client.declare("retrying", { "x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000 });
  await client.send("retrying", ["again"], PERSISTENT);
  channel.reject(await client.take("retrying"), true);
  await client.declare("dying", { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "missing" });
  await client.send("dying", ["letter"], PERSISTENT);
  await client.rejectNext("dying");
  await client.declare("unique", { "x-message-deduplication": true, "x-cache-size": 10 });
  await client.send("unique", ["first"], { headers: { "x-deduplication-header": "key" }, ...PERSISTENT });
  await client.drain("unique", 1);
  await channel.assertExchange("later", "x-delayed-message", { arguments: { "x-delayed-type": "fanout" } });
  await client.publish("later", "", "delayed", { headers: { "x-delay": 600_000 }, ...PERSISTENT });
  const large = "x".repeat(1_500_000);
  for (const name of ["left", "right"]) await client.declareBound(name, "amq.fanout");
  await client.publish("amq.fanout", "", large, PERSISTENT);
  await channel.bindQueue(await client.declare("mine", {}, { exclusive: true }), "amq.topic", "#");

  const { folder, manifest } = await commandsAt(broker.httpUrl!).backup();
  expect(manifest).toMatchObject({ messages: 10, omissions: ["queues that are exclusive or not durable: 1"] });
  for (const name of ["", ...(await readdir(folder, { recursive: true }))])
    expect([name, (await stat(join(folder, name))).mode & 0o077]).toEqual([name, 0]);

  const copy = await startFrom(folder);
  const { users, bindings, queues } = (await copy.api("GET definitions")).body;
  expect([users.length, bindings.length, queues.length]).toEqual([2, 2, 7]);
  expect(await copy.client.drain("ranked")).toEqual(["high", "transient", "low"]);
  const first = await copy.client.take("counted");
  expect([text(first), first.fields.redelivered]).toEqual(["returned", true]);
  expect(first.properties.headers["x-delivery-count"]).toBe(1);
  expect(await copy.client.drain("counted")).toEqual(["unacked"]);
  expect((await copy.api("GET queues/%2F/retrying/messages?state=delayed")).body.items).toHaveLength(1);
  expect((await copy.api("GET exchanges/%2F/later/messages")).body.items).toHaveLength(1);
  expect(await copy.client.drain(await copy.client.declare("missing"), 1)).toEqual(["letter"]);
  await copy.client.send("unique", ["repeat"], { headers: { "x-deduplication-header": "key" } });
  await copy.client.send("unique", ["new"], { headers: { "x-deduplication-header": "other" } });
  expect(await copy.client.drain("unique", 1)).toEqual(["new"]);
  for (const name of ["left", "right"]) expect((await copy.client.drain(name))[0] === large).toBe(true);
});

test("a backup is of one moment, whatever is consumed, purged or deleted while it is read", async ({ start }) => {
  const dataDir = await scratchFolder();
  const storage = { cacheBytes: 2 ** 21, segmentBytes: 2 ** 19, slackBytes: 2 ** 16 };
  const broker = await start({ dataDir, storage });
  const client = await connect(broker.amqpUrl);
  const bodies = { filler: numbered(200, 100_000), purged: numbered(20, 300_000), sparse: numbered(300, 1000) };
  for (const [name, each] of Object.entries(bodies)) await client.send(await client.declare(name), each, PERSISTENT);
  const { api, backup } = commandsAt(broker.httpUrl!);

  // Nothing reads the answer yet, and the first queue is more than the sockets hold.
  const response = await api.open("POST", "backup");
  await expect(backup()).rejects.toThrow("another backup is running");
  await client.channel.purgeQueue("purged");
  await client.channel.deleteQueue("filler");
  const consumer = await client.consume("sparse");
  await consumer.received(300);
  for (const message of consumer.messages.filter((_, index) => index % 50 !== 0)) client.channel.ack(message);
  await client.send("purged", numbered(100, 50_000), PERSISTENT);
  await client.channel.purgeQueue("purged");

  const folder = await scratchFolder();
  await receiveBackup(folder, response, QUIET);
  const copy = await startFrom(folder);
  for (const [name, each] of Object.entries(bodies)) {
    expect(await copy.client.count(name)).toBe(each.length);
    const { messages } = await copy.client.consume(name, { noAck: true });
    await atLength(() => expect(messages.length).toBe(each.length));
    expect(messages.map(text).join() === each.join(), `the messages of ${name}`).toBe(true);
  }
  await eventually(async () => {
    const segments = (await readdir(join(dataDir, "messages"))).filter((name) => name.startsWith("segment"));
    expect(segments.length).toBeLessThan(5);
  });
});

test("a backup that was cut short, or copied in part, is refused", async ({ broker, client }) => {
  await client.send(await client.declare("orders"), numbered(100, 1000), PERSISTENT);
  const { api, backup, restore } = commandsAt(broker.httpUrl!);
  const expectRefusal = async (folder: string, reason: string) => {
    await expect(checkDataFolder(folder)).rejects.toThrow(reason);
    await expect(startBroker({ dataDir: folder })).rejects.toThrow(reason);
    await expect(restore(folder, "orders")).rejects.toThrow(reason);
  };
  const stream = await buffer(await api.open("POST", "backup"));
  const folder = await scratchFolder();
  const receive = (bytes: Buffer, meanwhile = async () => {}) => {
    const input = async function* () {
      yield bytes;
      await meanwhile();
    };
    return receiveBackup(folder, input(), QUIET);
  };
  for (const length of [0, 2000, stream.length - 1]) {
    const cut = receive(stream.subarray(0, length), async () => {
      await expectRefusal(folder, "cut short");
      await expect(backup({}, folder)).rejects.toThrow("another backup is being written");
    });
    await expect(cut).rejects.toThrow("it ends early");
    await expectRefusal(folder, "cut short");
  }
  await expect(receive(Buffer.from(stream).fill(0, 50_000, 50_001))).rejects.toThrow("a checksum does not match");

  await backup({}, folder);
  await expect(backup({}, folder)).rejects.toThrow("is not empty");
  const [partial, segment] = [await scratchFolder(), "backup-data/messages/segment-0000000001"];
  await cp(folder, partial, { recursive: true });
  await truncate(join(partial, segment), 100);
  await expectRefusal(partial, `${segment} has 100 bytes`);
  await rm(join(partial, segment));
  await expectRefusal(partial, `${segment} is missing`);
  await rm(join(partial, "backup.json"));
  await expectRefusal(partial, "backup.json is missing");

  const used = await scratchFolder();
  await (await startBroker({ dataDir: used })).close();
  await cp(folder, used, { recursive: true });
  await expect(startBroker({ dataDir: used })).rejects.toThrow("both a backup and a node's data");

  // As a start leaves it that is killed while it moves the files.
  await rename(join(folder, "backup-data", "messages"), join(folder, "messages"));
  const resumed = await startBroker({ dataDir: folder });
  onTestFinished(() => resumed.close());
  expect(await (await connect(resumed.amqpUrl)).count("orders")).toBe(100);

  const other = await scratchFolder();
  await writeFile(join(other, "notes.txt"), "");
  await expect(backup({}, other)).rejects.toThrow("is not empty");
  expect(await readdir(other)).toEqual(["notes.txt"]);
});

test("damaged messages are named as left out, and a damaged backup restores no wrong message", async ({ start }) => {
  const damage = async (folder: string) => {
    const file = await open(join(folder, "messages", "segment-0000000001"), "r+");
    await file.write("damage", 1000).finally(() => file.close());
  };
  const dataDir = await scratchFolder();
  const first = await start({ dataDir });
  const client = await connect(first.amqpUrl);
  await client.send(await client.declare("orders"), numbered(6, 100_000), PERSISTENT);
  await first.close();
  await damage(dataDir);

  const { backup, restore } = commandsAt((await start({ dataDir })).httpUrl!);
  const { folder, manifest } = await backup();
  expect(manifest.messages).toBeGreaterThan(0);
  expect(manifest.omissions).toEqual([expect.stringContaining(`that are damaged: ${6 - manifest.messages}`)]);
  await damage(join(folder, "backup-data"));
  await expect(restore(folder, "orders", { to: "copy" })).rejects.toThrow("is damaged");
});

test("one queue is restored into a running broker", async ({ broker, api, client }) => {
  const bodies = numbered(2500, 500);
  const queueArguments = { "x-max-priority": 2, "x-dead-letter-exchange": "missing" };
  await client.channel.bindQueue(await client.declare("orders", queueArguments), "amq.topic", "order.*");
  await client.send("orders", ["letter", ...bodies], PERSISTENT);
  await client.rejectNext("orders");
  await client.publish("amq.topic", "order.new", "urgent", { priority: 2, messageId: "m-1", userId: "guest" });
  const { backup, restore, notes } = commandsAt(broker.httpUrl!);
  const { folder } = await backup();
  const before = await fingerprint(folder);
  await expect(restore(folder, "orders")).rejects.toThrow("add --append");
  await expect(restore(folder, "other")).rejects.toThrow("has no queue 'other'");

  await client.channel.deleteQueue("orders");
  expect(await restore(folder, "orders")).toMatchObject({ declared: true, restored: 2502 });
  expect((await api("GET events?event=queue.restored")).body).toMatchObject([{ messages: 2502, by: "guest" }]);
  await client.declare("orders", queueArguments);
  await client.publish("amq.topic", "order.late", "late");
  const consumer = await client.consume("orders");
  expect((await consumer.received(2503)).join() === ["urgent", ...bodies, "letter", "late"].join()).toBe(true);
  expect(consumer.messages[0]).toMatchObject({
    fields: { exchange: "amq.topic", routingKey: "order.new", redelivered: true },
    properties: { messageId: "m-1", userId: "guest" },
  });

  await client.declare("small", { "x-max-length": 10 });
  await expect(restore(folder, "orders", { to: "small" })).rejects.toThrow("it is full or down");
  expect(notes.at(-1)).toContain("the first 10 of 2,502 messages");
  expect(await client.drain("small")).toEqual(["urgent", ...bodies.slice(0, 9)]);
  expect(await fingerprint(folder)).toEqual(before);
  expect((await api("POST queues/%2F/small/restore", { no: "batch" })).body).toMatchObject({ restored: 0 });

  await api("PUT users/ann", { password: "ann", tags: "monitoring,policymaker" });
  await api("PUT permissions/%2F/ann", FULL_RIGHTS);
  const ann = commandsAt(broker.httpUrl!, "ann");
  await expect(ann.backup()).rejects.toThrow("Not administrator user");
  await expect(ann.restore(folder, "orders", { to: "small" })).rejects.toThrow("Not administrator user");
});

test("a message is not missed if it moves to a node that has taken its snapshots from one that has not", async () => {
  const { nodes } = await embeddedCluster(await ownEtcd(), 2, { httpPort: 0 });
  const [onA, onB] = [await connect(nodes.a.amqpUrl), await connect(nodes.b.amqpUrl)];
  const here = { "x-queue-leader-locator": "client-local" };
  await onA.declare("dead", here);
  await onB.declare("work", { ...here, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
  await onB.send("work", ["moving"], PERSISTENT);

  // oxlint-disable-next-line typescript/unbound-method -- It is called on the right object below.
  const { perform } = Participant.prototype;
  let snapshotCount = 0;
  const spy = vi.spyOn(Participant.prototype, "perform").mockImplementation(async function (step) {
    // The coordinator's own snapshot comes first, because the other has to cross the network.
    if (step.name === "snapshot" && ++snapshotCount === 2) {
      await onB.rejectNext("work");
      await onA.untilCount("dead", 1);
      // This confirm follows the letter's, on the same link.
      await onB.send("dead", ["published later"], PERSISTENT);
      await onB.count("work");
    }
    return perform.call(this, step);
  });
  onTestFinished(() => spy.mockRestore());

  const { folder } = await commandsAt(nodes.a.httpUrl!).backup();
  expect(await (await startFrom(folder)).client.drain("dead", 1)).toEqual(["moving"]);
  await eventually(async () => {
    expect((await apiAt(nodes.b.httpUrl!)("GET queues/%2F/work/messages?state=held")).body.items).toEqual([]);
  });
});
