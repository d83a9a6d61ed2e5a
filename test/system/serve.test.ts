import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import amqplib from "amqplib";
import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../support/client.ts";
import { temporaryFolder } from "../support/operated.ts";
import { FREE_PORTS, MAIN_FILE, serve } from "../support/serve.ts";

async function start(options = {}, dataDir = "") {
  const served = await serve(dataDir || (await temporaryFolder()), options);
  onTestFinished(() => served.stop().then(() => {}));
  return served;
}

const env = { ...process.env, ...FREE_PORTS };

test("takes settings from flags, variables and a file, and warns of a key without effect", async () => {
  const config = join(await temporaryFolder(), "rabbitmq.conf");
  await writeFile(config, "channel_max = 7\nnode_name = from-file\nhipe_compile = true\n");
  const { ready, logs } = await start({
    flags: ["--node-name", "from-flag"],
    env: {
      LEVERET_CONFIG: config,
      RABBITMQ_DEFAULT_USER: "app",
      RABBITMQ_DEFAULT_PASS: "pw",
      RABBITMQ_DEFAULT_VHOST: "shop",
    },
  });
  const client = await amqplib.connect(`amqp://app:pw@127.0.0.1:${ready.amqp}/shop`);
  expect(client.connection).toMatchObject({ channelMax: 7, serverProperties: { cluster_name: "from-flag" } });
  await client.close();
  expect(logs[0]).toMatchObject({ level: "warn", key: "hipe_compile", where: `${config}:3` });
});

test.for([
  ["json", /^\{"level":"\w+","time":"[^"]+",.*\}$/],
  ["text", /^\d{4}-\S+Z (debug|info |warn |error) \S/],
] as const)("%s logs keep each entry on a line, and hold no password", async ([format, shape]) => {
  const flags = ["serve", "--data-dir", await temporaryFolder(), "--log-format", format, "--log-level", "debug"];
  const child = spawn(process.execPath, [MAIN_FILE, ...flags], {
    env: { ...env, RABBITMQ_DEFAULT_PASS: "right-hunter" },
  });
  onTestFinished(() => void child.kill());
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding("utf8").on("data", (text) => (output += text));
  const port = await eventually(() => /amqp"?[=:](\d+)/.exec(output)![1]);

  await expect(amqplib.connect(`amqp://two%0Alines:wrong-hunter@127.0.0.1:${port}`)).rejects.toThrow(/403/);
  const client = await amqplib.connect(`amqp://guest:right-hunter@127.0.0.1:${port}`);
  await (await client.createChannel()).assertQueue("clear\u001B[2J", { arguments: { "x-typo": 1 } });
  await client.close();
  child.kill();
  await once(child, "close");

  for (const line of output.trimEnd().split("\n")) expect(line).toMatch(shape);
  expect(output).toContain(String.raw`two\nlines`);
  expect(output).toContain(String.raw`clear\u001b[2J`);
  expect(output).not.toContain("hunter");
});

test.for(["SIGINT", "SIGTERM"] as const)("%s stops it cleanly, and tells clients", async (signal) => {
  const dataDir = await temporaryFolder();
  const first = await start({}, dataDir);
  const client = (await amqplib.connect(first.amqpUrl)).on("error", () => {});
  const closed = new Promise((resolve) => client.once("close", resolve));
  expect(await first.stop(signal)).toEqual({ code: 0, signal: null });
  expect(await closed).toMatchObject({ code: 320 });
  expect((await start({}, dataDir)).logs.map(({ msg }) => msg)).toEqual(["Leveret is ready"]);
});

test("what prevents a start is one line, with cause and cure", async () => {
  const [used, free] = [await temporaryFolder(), await temporaryFolder()];
  const { ready } = await start({}, used);
  await writeFile(join(free, "file"), "");
  for (const [flags, line] of [
    [["--data-dir", used], /is in use by another Leveret: stop that one, or choose another with --data-dir/],
    [["--amqp-port", `${ready.amqp}`], /port \d+ on 127.0.0.1 is in use: .* --amqp-port/],
    [["--data-dir", join(free, "file", "data")], /cannot write to the data folder .*: fix its permissions/],
    [["--amqp-prot", "1"], /unknown option '--amqp-prot' \(Did you mean --amqp-port\?\)/],
    [["--amqp-port", "99999"], /--amqp-port is wrong: use a whole number from 0 to 65535/],
    [["--config", join(free, "absent.conf")], /cannot read .*absent.conf \(ENOENT\): check its name/],
  ] as const) {
    const command = [MAIN_FILE, "serve", "--data-dir", free, "--log-level", "error", ...flags];
    const { status, stdout, stderr } = spawnSync(process.execPath, command, { env, encoding: "utf8", timeout: 30_000 });
    expect({ status, lines: (stdout + stderr).split("\n") }).toEqual({
      status: 1,
      lines: [expect.stringMatching(line), ""],
    });
  }
});
