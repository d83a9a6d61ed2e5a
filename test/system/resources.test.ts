import { execFile } from "node:child_process";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { Client, eventually } from "../support/client.ts";
import { scratchFolder } from "../support/data-folder.ts";
import { RawClient } from "../support/raw-client.ts";
import { serve, type ServeOptions } from "../support/serve.ts";

async function start(folder: string, options?: ServeOptions) {
  const broker = await serve(folder, options);
  onTestFinished(() => broker.stop("SIGKILL").then(() => {}));
  return { broker, client: await Client.connect(broker.amqpUrl, undefined) };
}

/** Hangs up if it is refused, as a real client does. */
async function open(url: string) {
  const raw = await RawClient.dial(url);
  await raw.handshake().catch((error) => {
    raw.destroy();
    throw error;
  });
  return raw;
}

test("running out of file descriptors refuses new connections, and harms no data", async () => {
  const folder = await scratchFolder();
  const { broker, client } = await start(folder, { prelude: "ulimit -n 128" });
  const attempts = await Promise.allSettled(Array.from({ length: 300 }, () => open(broker.amqpUrl)));
  const admitted = attempts.flatMap((attempt) => (attempt.status === "fulfilled" ? attempt.value : []));
  expect(admitted.length).toBeLessThan(128);

  // More than the cache and the journal hold, so that files are opened meanwhile.
  const bodies = Array.from({ length: 1600 }, (_, index) => Buffer.alloc(65_536, index));
  await client.channel.assertQueue("work");
  expect(await client.send("work", bodies, { persistent: true })).not.toContain("nack");
  expect(broker.logs.map(({ msg }) => msg)).toContainEqual(expect.stringMatching(/open files is reached/));
  expect(broker.logs.filter(({ level }) => level === "error")).toEqual([]);
  for (const raw of admitted) raw.destroy();
  (await eventually(() => open(broker.amqpUrl))).destroy();

  await broker.stop("SIGKILL");
  const { channel } = (await start(folder)).client;
  for (const body of bodies) expect((await channel.get("work", { noAck: true })).content.equals(body)).toBe(true);
});

test("a name cannot forge a line of the log, and no password reaches it", async () => {
  const forgery = '\n{"msg":"forged"}\n\u001b[2J';
  const broker = await serve(await scratchFolder(), { env: { LEVERET_LOG_LEVEL: "debug" } });
  onTestFinished(() => broker.stop("SIGKILL").then(() => {}));
  const logins = [
    { response: Buffer.from(`\0${forgery}\0hunter2`) },
    { response: Buffer.from("\0guest\0hunter2") },
    { response: Buffer.from("guest hunter2") },
    { response: Buffer.from("hunter2"), mechanism: "AMQPLAIN" },
    { response: Buffer.from("hunter2"), mechanism: forgery },
  ];
  for (const login of logins) {
    const raw = await RawClient.dial(broker.amqpUrl);
    await raw.logIn(login);
    await raw.expect("connection.close");
    raw.destroy();
  }
  await broker.stop();
  expect(broker.logs).toContainEqual(expect.objectContaining({ msg: "login refused", user: '\n{"msg":…' }));
  expect(broker.logs.filter(({ level }) => level === undefined)).toEqual([]);
  expect(JSON.stringify(broker.logs)).not.toContain("hunter2");
});

test("a log that cannot be written loses its lines, and stops nothing", async () => {
  const file = join(await scratchFolder(), "log");
  const program = `
    import { truncateSync } from "node:fs";
    import { createLogger } from "./dist/server/logging.js";
    const logger = createLogger({});
    for (let count = 0; count < 100; count++) logger.warn({ count }, "more than there is room for");
    truncateSync(process.env.LOG);
    logger.info({}, "there is room again");`;
  const script = 'ulimit -f 1 && exec "$0" --input-type=module --eval "$1" >> "$LOG"';
  await promisify(execFile)("sh", ["-c", script, process.execPath, program], { env: { ...process.env, LOG: file } });
  expect(JSON.parse(await readFile(file, "utf8"))).toMatchObject({ msg: "there is room again" });
});

test("several embedded brokers keep apart, and leave nothing behind when closed", async () => {
  const program = `
    import amqplib from "amqplib";
    import { startBroker } from "leveret";
    const brokers = await Promise.all([1, 2, 3].map(() => startBroker({ httpPort: 0, stompPort: 0 })));
    const counts = await Promise.all(brokers.map(async (broker, index) => {
      const connection = (await amqplib.connect(broker.amqpUrl)).on("error", () => {});
      const channel = await connection.createConfirmChannel();
      await channel.assertQueue("work", { messageTtl: 600000, expires: 600000 });
      for (let count = 0; count <= index; count++) channel.sendToQueue("work", Buffer.from("x"), { persistent: true });
      await channel.waitForConfirms();
      await fetch(broker.httpUrl + "/api/overview");
      return (await channel.checkQueue("work")).messageCount;
    }));
    await Promise.all(brokers.map((broker) => broker.close()));
    console.log(counts.join());`;
  const folder = await scratchFolder();
  const { stdout, stderr } = await promisify(execFile)(process.execPath, ["--input-type=module", "--eval", program], {
    env: { ...process.env, TMPDIR: folder },
    timeout: 25_000,
  });
  expect({ stdout, stderr, left: await readdir(folder) }).toEqual({ stdout: "1,2,3\n", stderr: "", left: [] });
});
