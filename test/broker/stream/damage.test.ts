import { readdir, readFile, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect } from "vitest";
import { checkDataFolder } from "../../../src/server/check.ts";
import { FILE_HEADER_BYTES } from "../../../src/storage/files.ts";
import { atLength, numbers } from "../../support/client.ts";
import { scratchFolder } from "../../support/data-folder.ts";
import { connect, test } from "../../support/http.ts";

/** A node whose stream has about 2 MB in an archive that is still open. */
async function withArchive(start) {
  const dataDir = await scratchFolder();
  const broker = await start({ dataDir });
  const client = await connect(broker.amqpUrl);
  const write = (first: number) =>
    client.send(
      "s",
      numbers(30, first).map((text) => text.padEnd(100_000)),
    );
  const archive = () =>
    atLength(async () => {
      const folder = join(dataDir, "messages");
      for (const name of await readdir(folder))
        if (name.startsWith("segment") && (await stat(join(folder, name))).size > 2_000_000) return join(folder, name);
      throw new Error("there is no archive");
    });
  await client.declare("s", { "x-queue-type": "stream" });
  await write(0);
  return { dataDir, broker, write, archive, file: await archive() };
}

async function spoil(file: string, offset: number) {
  const bytes = await readFile(file);
  bytes[offset] ^= 1;
  await writeFile(file, bytes);
}

async function offsetsUpTo(last: number, broker) {
  const client = await connect(broker.amqpUrl);
  await client.channel.prefetch(100);
  const { messages } = await client.consume("s", { arguments: { "x-stream-offset": "first" } });
  const offsets = () => messages.map(({ properties }) => `${properties.headers["x-stream-offset"]}`);
  await atLength(() => expect(offsets().at(-1)).toBe(`${last}`));
  return offsets();
}

test("damage to an archive's index is reported, and loses nothing", async ({ start }) => {
  const { dataDir, broker, file } = await withArchive(start);
  await broker.close();
  await spoil(file, FILE_HEADER_BYTES);
  expect((await checkDataFolder(dataDir)).damage).toMatchObject([{ offset: FILE_HEADER_BYTES, lostMessages: 0 }]);
  expect(await offsetsUpTo(29, await start({ dataDir }))).toEqual(numbers(30));
});

test("damage to a chunk loses that alone, and records are not counted as messages", async ({ start }) => {
  const { dataDir, broker, file } = await withArchive(start);
  await broker.close();
  await spoil(file, 50_000);
  const { damage } = await checkDataFolder(dataDir);
  expect(damage).toMatchObject([{ queues: [{ queue: "s" }], lostMessages: undefined }]);
  expect(await offsetsUpTo(29, await start({ dataDir }))).toEqual(numbers(28, 2));
});

test("an archive that is removed while it is open takes no later messages with it", async ({ start }) => {
  const { dataDir, broker, file, write, archive } = await withArchive(start);
  await write(30);
  await atLength(async () => expect((await stat(file)).size).toBeGreaterThan(4_000_000));
  await rm(file);
  await write(60);
  await archive();
  await broker.close();
  expect((await offsetsUpTo(89, await start({ dataDir }))).slice(-30)).toEqual(numbers(30, 60));
});
