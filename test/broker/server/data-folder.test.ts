import { readFile, rm, stat, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { connect } from "amqplib";
import { expect, onTestFinished, test } from "vitest";
import { startBroker } from "../../../src/index.ts";
import { openCatalogFile } from "../../../src/server/catalog-file.ts";
import { NodeDisk } from "../../../src/storage/node-disk.ts";
import { Peer } from "../../support/amqp10.ts";
import { deaths, eventually, text } from "../../support/client.ts";
import { fingerprint, scratchFolder } from "../../support/data-folder.ts";

async function open(dataDir: string) {
  const logs: Record<string, unknown>[] = [];
  const record = (level: string) => (fields, message) => void logs.push({ level, message, ...fields });
  const logger = { debug() {}, info: record("info"), warn: record("warn"), error: record("error") };
  const broker = await startBroker({ dataDir, logger });
  onTestFinished(() => broker.close());
  const connection = (await connect(broker.amqpUrl)).on("error", () => {});
  const channel = await connection.createConfirmChannel();
  const drain = async (queue: string) => {
    const messages = [];
    for (let message; (message = await channel.get(queue, { noAck: true }));) messages.push(message);
    return messages;
  };
  return { broker, channel, drain, logs, errors: () => logs.filter(({ level }) => level === "error") };
}

test("a folder in format 2 gives back its AMQP 1.0 messages", async () => {
  const peer = await Peer.connect((await open(await scratchFolder("format-2"))).broker.amqpUrl);
  for (const half of ["checkpoint", "journal"]) {
    const { message } = await (await peer.receiver(`/queues/${half}.amqp10`)).next();
    expect(message).toMatchObject({
      message_annotations: { "x-half": half },
      subject: "kept",
      body: { half },
      footer: { last: 1 },
    });
  }
});

test.for([1, 2])("a folder in format %i opens whole", async (version) => {
  const dataDir = await scratchFolder(`format-${version}`);
  const { channel, drain, errors } = await open(dataDir);
  expect(await readFile(join(dataDir, "format"), "utf8")).toBe("2\n");
  const halves = ["checkpoint", "journal"];
  for (const half of halves) {
    const plain = await drain(`${half}.plain`);
    expect(plain.map(text)).toEqual([`${half} one`, `${half} two`, `${half} three`]);
    expect(plain[0]).toMatchObject({
      fields: { redelivered: true, routingKey: `${half}.plain` },
      properties: { headers: { text: "one" }, contentType: "text/plain" },
    });
    expect((await drain(`${half}.ranked`)).map(text)).toEqual([`${half} 5`, `${half} 3`, `${half} 1`]);
    expect(await drain(`${half}.counted`)).toMatchObject([{ properties: { headers: { "x-delivery-count": 2 } } }]);

    expect(await drain(`${half}.mortal`)).toEqual([]);
    const arrived = [];
    await eventually(async () => expect(arrived.push(...(await drain(`${half}.full`)))).toBe(2));
    expect(arrived.map(text)).toEqual(["in the way", `${half} rejected`]);
    expect(deaths(arrived[1])).toHaveLength(1);
  }
  channel.publish("journal.wide", "", Buffer.from("still bound"));
  const wide = [...halves.map((half) => Buffer.alloc(4096, half).toString()), "still bound"];
  for (let index = 0; index < 64; index++) expect((await drain(`wide.${index}`)).map(text)).toEqual(wide);
  expect(errors()).toEqual([]);
});

test("definitions in format 1 can be deleted and added to, for good", async () => {
  const dataDir = await scratchFolder("format-1");
  const rounds = [
    async ({ channel }) => {
      await channel.deleteQueue("wide.0");
      await channel.assertQueue("new");
    },
    async ({ channel }) => {
      await channel.assertQueue("newer");
      await channel.deleteQueue("new");
    },
    async ({ channel }) => {
      for (const kept of ["wide.1", "newer"]) await channel.checkQueue(kept);
      // A queue that had come back would refuse a declare that differs.
      for (const gone of ["wide.0", "new"]) await channel.assertQueue(gone, { durable: false });
    },
  ];
  // A sealed catalog is used as it is, and not written afresh.
  await writeFile(join(dataDir, "catalog.checksum"), `${crc32(await readFile(join(dataDir, "catalog.mdb")))}\n`);
  for (const round of rounds) {
    const opened = await open(dataDir);
    await round(opened);
    expect(opened.errors()).toEqual([]);
    await opened.broker.close();
  }
  // Without the seal every row is counted.
  await rm(join(dataDir, "catalog.checksum"));
  expect((await open(dataDir)).errors()).toEqual([]);
});

test("the first start after format 1 names the queues whose deduplication changes", async () => {
  const dataDir = await scratchFolder();
  const { broker, channel } = await open(dataDir);
  const tables = { changed: {}, sized: { "x-cache-size": 9 }, timed: { "x-cache-ttl": 9 } };
  for (const [name, table] of Object.entries(tables))
    await channel.assertQueue(name, { arguments: { "x-message-deduplication": true, ...table } });
  await channel.assertQueue("plain");
  await broker.close();
  await writeFile(join(dataDir, "format"), "1\n");

  for (const named of [[{ level: "warn", vhost: "/", queue: "changed" }], []]) {
    const start = await open(dataDir);
    expect(start.logs.filter(({ message }) => `${message}`.includes("deduplication"))).toMatchObject(named);
    await start.broker.close();
  }
});

test("a folder in a newer format is refused, untouched", async () => {
  const dataDir = await scratchFolder("format-1");
  await writeFile(join(dataDir, "format"), "3\n");
  const before = await fingerprint(dataDir);
  await expect(startBroker({ dataDir })).rejects.toThrow(/format version 3.*start a newer Leveret/);
  expect(await fingerprint(dataDir)).toEqual(before);
});

async function edit(file: string, change: (bytes: Buffer) => Buffer) {
  await writeFile(file, change(await readFile(file)));
}

const CATALOG_DAMAGE = {
  deleted: (file) => rm(file),
  emptied: (file) => truncate(file, 0),
  "cut short": (file) => truncate(file, 8192),
  "overwritten at its start": (file) => edit(file, (bytes) => bytes.fill(0x55, 0, 8192)),
  "overwritten after its start": (file) => edit(file, (bytes) => bytes.fill(0xff, 8192)),
  "changed in one queue's row": (file) =>
    edit(file, (bytes) => Buffer.from(bytes.toString("latin1").replaceAll("journal.plain", "journal.plaim"), "latin1")),
};

test.for(Object.keys(CATALOG_DAMAGE))("a catalog that was %s is reported, and costs no message", async (fate) => {
  const dataDir = await scratchFolder("format-1");
  const file = join(dataDir, "catalog.mdb");
  await CATALOG_DAMAGE[fate](file);
  const damaged = await readFile(file, "hex").catch(() => undefined);

  const first = await open(dataDir);
  const [report] = first.errors();
  expect(report).toMatchObject({ file, message: expect.stringContaining("the catalog is damaged") });
  expect(report.keptAs && (await readFile(join(dataDir, report.keptAs), "hex"))).toBe(damaged);
  expect(first.errors()).toContainEqual(expect.objectContaining({ vhost: "/", queue: "journal.plain" }));
  const hasLostUsers = report.keptDefinitions === 0;
  expect(first.logs.some(({ message }) => message === "created the default user")).toBe(hasLostUsers);
  await first.broker.close();

  const { channel, drain } = await open(dataDir);
  await channel.assertQueue("journal.plain");
  expect((await drain("journal.plain")).map(text)).toEqual(["journal one", "journal two", "journal three"]);
});

test("after a crash the catalog is written afresh, so damage that only a write would meet does no harm", async () => {
  const dataDir = await scratchFolder("format-1");
  const file = join(dataDir, "catalog.mdb");
  const before = await stat(file);
  expect((await open(dataDir)).errors()).toEqual([]);
  expect((await stat(file)).ino).not.toBe(before.ino);
});

test("any change to the catalog after a clean stop is noticed", async () => {
  const dataDir = await scratchFolder("format-1");
  await (await open(dataDir)).broker.close();
  await edit(join(dataDir, "catalog.mdb"), (bytes) => bytes.fill(1, 2000, 2001));
  const { drain, errors } = await open(dataDir);
  expect(errors()).toMatchObject([{ problem: "checksum does not match" }]);
  expect(await drain("checkpoint.ranked")).toHaveLength(3);
});

test("a full disk after a power cut is not taken for damage to the catalog", async () => {
  const dataDir = await scratchFolder();
  const first = await open(dataDir);
  await first.channel.assertQueue("kept");
  await first.broker.close();
  await rm(join(dataDir, "catalog.checksum"));
  await truncate(join(dataDir, "catalog.mdb-lock"));

  const logs: string[] = [];
  const log = (_fields, message) => void logs.push(message);
  const full = Object.assign(new NodeDisk(dataDir), { freeBytes: async () => 0 });
  await expect(openCatalogFile(full, { warn: log, error: log })).rejects.toThrow("is full");
  expect(logs).toEqual([]);
  await (await open(dataDir)).channel.checkQueue("kept");
});
