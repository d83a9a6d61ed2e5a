import { execFile } from "node:child_process";
import { once } from "node:events";
import { stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import amqplib from "amqplib";
import { expect, onTestFinished, test } from "vitest";
import { BAKERY } from "../support/bakery.ts";
import { temporaryFolder } from "../support/operated.ts";
import { MAIN_FILE, serve } from "../support/serve.ts";

async function start(dataDir = "") {
  const served = await serve(dataDir || (await temporaryFolder()));
  onTestFinished(() => served.stop().then(() => {}));
  /** A command given as one text is split at spaces. */
  const attempt = (command: string | string[], { input = "" as string | Buffer, env = {} } = {}) =>
    new Promise<{ status; stdout: Buffer; stderr: string }>((resolve) => {
      const words = typeof command === "string" ? command.split(" ") : command;
      const environment = { ...process.env, LEVERET_URL: `http://127.0.0.1:${served.ready.http}`, ...env };
      execFile(
        process.execPath,
        [MAIN_FILE, ...words],
        { env: environment, encoding: "buffer", maxBuffer: Infinity },
        (error, stdout, stderr) => resolve({ status: error?.code ?? 0, stdout, stderr: stderr.toString() }),
      )
        .stdin!.on("error", () => {})
        .end(input);
    });
  const leveret = async (...call: Parameters<typeof attempt>) => {
    const { status, stdout, stderr } = await attempt(...call);
    expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
    return stdout.toString();
  };
  const json = async (command: string) => JSON.parse(await leveret(`${command} --json`));
  return { ready: served.ready, stop: () => served.stop(), attempt, leveret, json };
}

test("finds, sends back, moves and deletes messages", async () => {
  const { attempt, leveret, json } = await start();
  await Promise.all([
    leveret("queues add dead"),
    leveret("queues add work --arg x-max-length=1 --arg x-dead-letter-exchange=amq.fanout"),
  ]);
  await leveret("bindings add amq.fanout dead");
  for (const body of ["one", "two", "three"]) await leveret(`publish work ${body} --header tag=${body}`);
  const [{ id }] = await json("messages list dead --header tag=two");
  const refused = await attempt(`messages redrive dead --id ${id}`);
  expect(refused).toMatchObject({ status: 1, stderr: expect.stringContaining("it is full") });
  await leveret("messages move work dead");
  expect(await leveret(`messages redrive dead --id ${id}`)).toBe("sent back: 1\n");
  expect(await leveret("messages delete dead --body one")).toBe("deleted: 1\n");
  expect(await leveret("messages move work amq.fanout --to-exchange --header tag")).toBe("moved: 1\n");
  await leveret("messages move dead work --routing-key none");
  const [listed, jobs, path] = await Promise.all(
    ["messages list dead", "jobs list work", "explain key --exchange amq.fanout"].map((command) => leveret(command)),
  );
  expect(listed).toMatch(/^ID .*\n.* three\n.* two\n$/);
  expect(jobs).toMatch(/ move +done +guest /);
  expect(path).toBe("amq.fanout -[]-> dead\nqueues that would get the message: 1\n");
  await leveret("queues add none --arg x-max-length=0");
  await leveret("publish none lost");
  expect(await leveret("drops")).toMatch(/Z +\/ +maxlen +none +"" +none +1\n$/);
});

test("changes a queue in place, and drops messages only with --yes", async () => {
  const { attempt, leveret } = await start();
  await leveret("queues add q --arg x-message-ttl=60000");
  await Promise.all(["one", "two"].map((body) => leveret(`publish q ${body}`)));
  const command = "queues change q --type quorum --arg x-max-length=1 --unset x-message-ttl";
  expect(await attempt(command)).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/drops 1 message\n.*add --yes/),
  });
  expect(await leveret(`${command} --yes`)).toMatch(
    /^queue 'q' is now quorum, with {"x-queue-type":"quorum","x-max-length":1}\nwarning: the new limit drops 1 message\n/,
  );
});

test("keeps the API's reasons and notices, and finds and follows a message by its properties", async () => {
  const { attempt, leveret, ready } = await start();
  const [misspelt] = await Promise.all([
    attempt("queues add dead --arg x-max-lenght=5"),
    leveret("queues add work --arg x-max-length=0 --arg x-dead-letter-exchange= --arg x-dead-letter-routing-key=dead"),
  ]);
  expect(misspelt).toMatchObject({ status: 0, stderr: expect.stringMatching(/^note: .*'x-max-length'\n$/) });
  const tail = execFile(process.execPath, [
    MAIN_FILE,
    "tail",
    "dead",
    "--count",
    "1",
    "--url",
    `http://127.0.0.1:${ready.http}`,
  ]);
  onTestFinished(() => void tail.kill());
  await once(tail.stderr!, "data");
  const tailed = text(tail.stdout!);
  await leveret("publish work hello --message-id 007 --property app-id=shop --property priority=5");
  expect(await tailed).toMatch(/Z {2}dead-letter {2}amq.default -\[dead\]-> dead {2}id=007 {2}hello\n$/);

  const connection = await amqplib.connect(`amqp://127.0.0.1:${ready.amqp}`);
  await (await connection.createChannel()).consume("work", () => {}, { consumerTag: "worker" });
  const [listed, found, absent, moved, consumers] = await Promise.all([
    leveret("messages list dead --property priority=5"),
    leveret("find --message-id 007 --property app_id=shop"),
    attempt("find --correlation-id 007"),
    attempt("messages move dead absent"),
    leveret("consumers list"),
  ]);
  await connection.close();
  expect(listed).toMatch(/REASON +DIED_IN.*\n.* 007 +maxlen +work .* hello\n$/);
  expect(found).toMatch(/\nready +dead .* 007 +hello\n$/);
  expect(absent.status).toBe(4);
  expect(moved).toMatchObject({ status: 4, stderr: "error: no queue 'absent' in vhost '/'\n" });
  expect(consumers).toMatch(/\n\/ +work +worker +guest /);
});

test("keeps 64-bit integers, and says when a message is dropped as a duplicate", async () => {
  const { attempt, leveret } = await start();
  await leveret("queues add q --arg x-message-deduplication=true");
  await leveret("bindings add amq.headers q --arg ids=[9007199254740993]");
  const command = "publish q body --header x-deduplication-header=a --header ids=[9007199254740993]";
  await leveret(command);
  for (const shown of await Promise.all(
    ["definitions export", "bindings list", "get q --json"].map((each) => leveret(each)),
  ))
    expect(shown).toMatch(/\[\s*9007199254740993\s*]/);
  expect(await attempt(command)).toMatchObject({ status: 0, stderr: "note: dropped as a duplicate by queue 'q'\n" });
});

test("bash completes commands and flags", async () => {
  const script = `leveret() { "$NODE" "$MAIN" "$@"; }; source <(leveret completion bash)
    offer() { COMP_WORDS=(leveret "$@"); COMP_CWORD=$#; _leveret; echo "\${COMPREPLY[*]}"; }
    offer queues p; offer messages list q --cor`;
  const { stdout } = await promisify(execFile)("bash", ["-c", script], {
    env: { NODE: process.execPath, MAIN: MAIN_FILE },
  });
  expect(stdout).toBe("purge\n--correlation-id\n");
});

test("lists, cancels and releases delayed messages", async () => {
  const { leveret, json } = await start();
  await Promise.all([
    leveret("queues add q"),
    leveret("exchanges add later --type x-delayed-message --arg x-delayed-type=fanout"),
  ]);
  await leveret("bindings add later q");
  for (const body of ["one", "two", "three"])
    await leveret(`publish key ${body} --exchange later --header x-delay=3600000`);
  const [{ id }] = await json("delayed list later");
  expect(await leveret(`delayed release later --id ${id}`)).toBe("released: 1\n");
  expect(await leveret("delayed cancel later --body two")).toBe("cancelled: 1\n");
  expect(await leveret("delayed list later")).toMatch(/^ID +DUE.*\n.*Z +later .* three\n$/);
  expect(await leveret("messages list q")).toMatch(/^ID .*\n.* one\n$/);
});

test("builds a topology, and sends messages through it", async () => {
  const { leveret, attempt, json } = await start();
  await leveret("queues add --arg x-max-length=5 a/b#c --type quorum");
  await leveret("exchanges add orders --type topic");
  await leveret("bindings add orders a/b#c order.#");
  await leveret("policies set brief ^a message-ttl=600000 --apply-to queues");
  const binary = Buffer.of(0, 255, 10, 128);
  await leveret("publish order.new --exchange orders --header id=12345678901234567890 --header try=2", {
    input: binary,
  });
  expect(await leveret("queues list")).toBe(
    "VHOST  NAME   TYPE    READY  UNACKNOWLEDGED  CONSUMERS  POLICY\n/      a/b#c  quorum  1      0               0          brief\n",
  );
  expect(await json("queues show a/b#c")).toMatchObject({ durable: true, arguments: { "x-max-length": 5 } });
  expect(await json("status")).toMatchObject({ product: "Leveret", queues: 1, ready: 1, alarms: [] });
  expect(await json("get a/b#c")).toMatchObject([
    { properties: { delivery_mode: 2, headers: { id: "12345678901234567890", try: 2 } } },
  ]);
  expect(await attempt("queues delete a/b#c --if-empty")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("not empty"),
  });
  expect((await attempt("get a/b#c --ack --raw")).stdout).toEqual(binary);

  await leveret(["publish", "a/b#c", "two\nlines\u001B[2J"]);
  expect(await leveret("get a/b#c")).toContain(String.raw`two\u000alines\u001b[2J`);
  await leveret("queues purge a/b#c");
  expect(await attempt("get a/b#c")).toMatchObject({ status: 4 });
  await leveret("bindings delete orders a/b#c order.#");
  expect(await attempt("publish order.new lost --exchange orders")).toMatchObject({ status: 4 });
  for (const command of ["policies delete brief", "exchanges delete orders", "queues delete a/b#c"])
    await leveret(command);
  expect([await json("policies list"), await json("bindings list")]).toEqual([[], []]);
  expect(await leveret("exchanges list --vhost /")).not.toContain("orders");
});

test("manages users, vhosts, permissions and connections", async () => {
  const { leveret, attempt, json, ready } = await start();
  const connect = (password) => amqplib.connect(`amqp://app:${password}@127.0.0.1:${ready.amqp}/shop`);
  await leveret("vhosts add shop");
  await leveret("vhosts set shop --max-queues 0");
  expect((await attempt("queues add work --vhost shop")).stderr).toContain("limit");
  await leveret("users add app", { input: "first\r\n" });
  expect(await attempt("users add app", { input: "other" })).toMatchObject({ status: 1 });
  await leveret("permissions set app .* .* .* --vhost shop");
  await leveret("users set app --tags management --max-channels 3");
  expect(await leveret("users list")).toMatch(/^app +management +\{"max-channels":3\}$/m);
  expect(await leveret("permissions list --vhost shop")).toMatch(/^shop +app/m);

  const connection = (await connect("first")).on("error", () => {});
  const closed = new Promise((resolve) => connection.once("close", resolve));
  const [{ name }] = await json("connections list --vhost shop");
  await leveret(["connections", "close", name]);
  expect(await closed).toMatchObject({ code: 320 });

  await leveret("users set app --new-password", { input: "second" });
  const passwordFile = join(await temporaryFolder(), "password");
  await writeFile(passwordFile, "second\n");
  expect(await leveret(["vhosts", "list", "--user", "app", "--password-file", passwordFile])).toMatch(
    /^NAME.*\nshop.*\n$/,
  );
  for (const command of ["permissions delete app --vhost shop", "users delete app", "vhosts delete shop"])
    await leveret(command);
  expect(await json("definitions export")).toMatchObject({ users: [{ name: "guest" }], vhosts: [{ name: "/" }] });
});

test("imports definitions, after a dry run, and exports them for the owner's eyes only", async () => {
  const { leveret, attempt } = await start();
  const folder = await temporaryFolder();
  const [given, exported] = [join(folder, "given.json"), join(folder, "exported.json")];
  await writeFile(given, JSON.stringify(BAKERY));
  expect(await leveret(["definitions", "import", given, "--dry-run"])).toContain(
    "create queue 'oven' in vhost 'bakery'\n",
  );
  expect(await leveret(["definitions", "import", given])).toContain("changes made: 11\n");
  await writeFile(exported, "an older and longer export ".repeat(1000), { mode: 0o644 });
  await leveret(["definitions", "export", exported]);
  expect((await stat(exported)).mode & 0o777).toBe(0o600);
  expect(await leveret(["definitions", "import", exported])).toBe("changes made: 0\n");

  await writeFile(given, JSON.stringify({ queues: [{ vhost: "bakery", name: "oven" }, { name: "lost" }] }));
  expect((await attempt(["definitions", "import", given])).stderr).toMatch(
    /^error: queue 'oven'.*\nerror: queue 'lost'.*\n$/,
  );
});

test("each kind of failure has its exit code and one line", async () => {
  const { attempt, stop } = await start();
  const fails = async (status, line, ...call: Parameters<typeof attempt>) =>
    expect(await attempt(...call)).toMatchObject({
      status,
      stderr: expect.stringMatching(new RegExp(`^error: .*${line}.*\n$`)),
    });
  await fails(1, "see leveret queues add --help", "queues add");
  await fails(1, "may not be empty", ["queues", "list", "--vhost", ""]);
  await fails(1, "cannot address", "queues delete ..");
  await fails(3, "refused user 'guest'", "status", { env: { LEVERET_PASSWORD: "wrong" } });
  await fails(3, "LEVERET_PASSWORD", "status --user app");
  await fails(4, "not found: queues / absent", "queues show absent");
  await stop();
  await fails(2, "ECONNREFUSED", "status");
});

test("a locked-out administrator resets a password in the stopped broker's folder", async () => {
  const dataDir = await temporaryFolder();
  const { leveret, attempt, stop } = await start(dataDir);
  await leveret("users delete guest");
  const reset = ["users", "reset-password", "rescuer", "--data-dir", dataDir];
  expect((await attempt(reset, { input: "new" })).stderr).toContain("is in use by another Leveret");
  await stop();
  expect((await attempt(reset, { input: "new" })).stderr).toContain("add one with --administrator");
  await leveret([...reset, "--administrator"], { input: "forgotten" });
  await leveret(reset, { input: "new" });
  const restarted = await start(dataDir);
  const asRescuer = (words: string) =>
    restarted.leveret(`${words} --user rescuer`, { env: { LEVERET_PASSWORD: "new" } });
  expect(await asRescuer("users list")).toMatch(/^NAME.*\nrescuer +administrator.*\n$/);
  expect(JSON.parse(await asRescuer("events --json"))).toMatchObject([
    { event: "user.password.changed", name: "rescuer", via: "users reset-password" },
    { event: "user.created", name: "rescuer", tags: ["administrator"], via: "users reset-password" },
  ]);
});

test("get without --ack changes nothing, and shows whole bodies over several pages", async () => {
  const { leveret, attempt, json } = await start();
  await leveret("queues add work --type quorum --arg x-delivery-limit=0");
  const large = "0123456789".repeat(500_000);
  await leveret("publish work first");
  await leveret("publish work", { input: large });
  expect(await json("get work")).toMatchObject([{ payload: "first", redelivered: false }]);
  expect((await leveret("get work --count 5 --raw")) === `first${large}`).toBe(true);
  expect(await json("get work --ack")).toMatchObject([{ payload: "first", redelivered: false }]);
  expect(await attempt("get nowhere")).toMatchObject({ status: 4, stderr: expect.stringContaining("nowhere") });
});

test("a policy that some queues pass over says so when it is set", async () => {
  const { attempt } = await start();
  expect(await attempt("policies set limit .* delivery-limit=3")).toMatchObject({
    status: 0,
    stderr: expect.stringMatching(/^note: .*classic queues pass over this policy.*apply-to classic_queues.*\n$/),
  });
});
