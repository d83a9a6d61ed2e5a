import amqplib from "amqplib";
import { expect, test } from "vitest";
import { exportDefinitions } from "../../../src/management/definitions/export.ts";
import { startBroker } from "../../../src/index.ts";
import { startOperated, temporaryFolder } from "../../support/operated.ts";
import { apiAt } from "../../support/http.ts";
import { BAKERY } from "../../support/bakery.ts";

const problemsOf = (attempt) => attempt.then(() => []).catch((error) => error.problems);

test("imported users, queues, bindings and policies work", async () => {
  const { connect } = await startOperated({ definitions: BAKERY });
  const client = await connect("baker", { vhost: "bakery" });
  for (const body of ["rye", "spelt", "wheat"]) await client.publish("orders", "bread.large", body);
  expect(await client.drain("oven")).toEqual(["spelt", "wheat"]);
  await expect(connect("guest")).rejects.toThrow(/403/);
});

test("an export holds what was imported, and imports to the same again", async () => {
  const [first, second] = [await startOperated({ definitions: BAKERY }), await startOperated({ definitions: BAKERY })];
  const exported = await exportDefinitions(first.broker);
  const { users: _, ...rest } = BAKERY;
  expect(exported).toMatchObject(rest);
  expect((await first.define(BAKERY)).changes).toEqual([]);
  expect((await first.define(exported)).changes).toEqual([]);
  await second.define(exported);
  expect(await exportDefinitions(second.broker)).toEqual(exported);
});

test("one vhost's export names no vhost, leaves out exclusive queues, and imports into another", async () => {
  const { broker, define, connect } = await startOperated();
  await define(BAKERY);
  const client = await connect("baker", { vhost: "bakery" });
  await client.channel.bindQueue(await client.declare("mine", {}, { exclusive: true }), "orders", "#");
  const exported = await exportDefinitions(broker, "bakery");
  expect(JSON.stringify(exported)).not.toMatch(/bakery|mine|baker/);
  await define(exported, { vhost: "/" });
  expect(await exportDefinitions(broker, "/")).toEqual(exported);
});

test("a dry run lists the changes and makes none", async () => {
  const { broker, define } = await startOperated();
  const before = await exportDefinitions(broker);
  const definitions = { users: [{ name: "guest", tags: "monitoring" }], queues: [{ vhost: "/", name: "work" }] };
  expect((await define(definitions, { dryRun: true })).changes).toEqual([
    { action: "update", subject: "user 'guest'" },
    { action: "create", subject: "queue 'work' in vhost '/'" },
  ]);
  expect(await exportDefinitions(broker)).toEqual(before);
});

test("unlike RabbitMQ: every problem and conflict is named, and nothing is applied", async () => {
  const { broker, define, connect } = await startOperated();
  await (await connect()).declare("work", { "x-max-length": 1 });
  const before = await exportDefinitions(broker);
  const vhost = "/";
  const problems = await problemsOf(
    define({
      users: [{ name: "fine" }, { name: "cut", password_hash: "c2hvcnQ=" }, { name: "number", password: 1234 }],
      permissions: [
        { user: "nobody", vhost, configure: "", write: "", read: "" },
        { user: "fine", vhost, configure: "(", write: "", read: "" },
      ],
      policies: [{ vhost, name: "typo", pattern: "", definition: { "max-lenght": 1 } }],
      exchanges: [{ vhost, name: "later", type: "x-random" }],
      queues: [
        { vhost, name: "work" },
        { vhost, name: "log", arguments: { "x-queue-type": "ring" } },
        { name: "lost" },
      ],
      bindings: [{ vhost, source: "", destination: "work", destination_type: "queue" }],
    }),
  );
  expect(problems).toEqual(
    [
      /^user 'cut': 'password_hash' is not a salted sha256 hash$/,
      /^user 'number': 'password' is wrong: it must be text$/,
      /^permission of 'nobody' in vhost '\/': there is no user 'nobody'$/,
      /^permission of 'fine' .*is never closed/,
      /^policy 'typo' .* the nearest is 'max-length'$/,
      /^exchange 'later' .* type 'x-random' are not supported/,
      /^queue 'work' .* inequivalent arg 'x-max-length'/,
      /^queue 'log' .* invalid_queue_type$/,
      /^queue 'lost': 'vhost' is missing$/,
      /^binding from '' to 'work' .* takes no bindings$/,
    ].map((pattern) => expect.stringMatching(pattern)),
  );
  expect(await exportDefinitions(broker)).toEqual(before);
});

test.for([
  [[], "definitions must be a JSON object"],
  [{ error: "not_authorised", reason: "Login failed" }, "an error that the HTTP API answered with"],
  [{ name: "orders", messages: 3 }, "these are not definitions"],
  [{ users: [{ name: "app", tags: ["fine", 1] }] }, "it must be a list of words"],
  [{ queues: {} }, "'queues' must be a list of objects"],
  [{ queues: [{ vhost: "/", name: "q", arguments: { ["k".repeat(256)]: 1 } }] }, "names of at most 255 bytes"],
  [{ queues: [{ vhost: "/", name: "q", arguments: null }] }, "'arguments' is wrong"],
  [{ vhosts: [{ name: "v", limits: { "max-queues": 0 } }], queues: [{ vhost: "v", name: "q" }] }, "limit is 0 queues"],
])("refuses malformed definitions (%#)", async ([definitions, problem]) => {
  const { define } = await startOperated();
  expect(await problemsOf(define(definitions))).toEqual([expect.stringContaining(problem as string)]);
});

test("what has no effect is reported", async () => {
  const { notices } = await (
    await startOperated()
  ).define({
    exchange: [],
    parameters: [{ vhost: "/", component: "federation-upstream-set", name: "all", value: [] }],
    queues: [{ vhost: "/", name: "work", auto_delte: true, arguments: { "x-mesage-ttl": 1 } }],
  });
  expect(notices).toEqual([
    "the section 'exchange' has no effect; the nearest known one is 'exchanges'",
    "federation-upstream-set parameter 'all' in vhost '/': it is stored, but the set 'all' always holds every upstream",
    "queue 'work' in vhost '/': the key 'auto_delte' has no effect; the nearest known one is 'auto_delete'",
    "queue 'work' in vhost '/': the argument 'x-mesage-ttl' has no effect; the nearest known one is 'x-message-ttl'",
  ]);
});

test("reads RabbitMQ 4's vhost metadata and queue types", async () => {
  const { broker, define } = await startOperated();
  const { notices } = await define({
    rabbitmq_version: "4.1.0",
    rabbitmq_definition_format: "cluster",
    vhosts: [
      { name: "/", limits: [], metadata: { description: "Main", tags: [], default_queue_type: "undefined" } },
      { name: "safe", limits: [], metadata: { description: "", tags: ["eu"], default_queue_type: "quorum" } },
    ],
    queues: [
      { vhost: "safe", name: "usual", durable: true, auto_delete: false, arguments: { "x-delivery-limit": -1 } },
      { vhost: "safe", name: "plain", type: "classic", durable: true, auto_delete: false, arguments: {} },
    ],
  });
  expect(notices).toEqual([]);
  expect(await exportDefinitions(broker)).toMatchObject({
    vhosts: [{ description: "Main" }, { tags: ["eu"], default_queue_type: "quorum" }],
    queues: [{ arguments: { "x-queue-type": "quorum" } }, { arguments: { "x-queue-type": "classic" } }],
  });
});

test("reads limits as rabbitmqctl writes them", async () => {
  const { broker, define } = await startOperated();
  await define({ vhosts: [{ name: "/", limits: [["max-connections", 200]] }] });
  expect((await exportDefinitions(broker)).parameters).toMatchObject([{ value: { "max-connections": 200 } }]);
});

test("an import larger than one transaction is whole after a restart, beside the default user", async () => {
  const dataDir = await temporaryFolder();
  const queues = Array.from({ length: 300 }, (_, index) => ({ vhost: "/", name: `q${index}` }));
  const bindings = queues.map(({ name }) => ({
    vhost: "/",
    source: "amq.fanout",
    destination: name,
    destination_type: "queue",
  }));
  await (await startBroker({ dataDir, definitions: { queues, bindings } })).close();
  const { broker, connect } = await startOperated({ dataDir });
  const client = await connect();
  await client.publish("amq.fanout", "", "to all");
  expect(await client.drain("q299")).toEqual(["to all"]);
  expect((await exportDefinitions(broker)).bindings).toHaveLength(300);
});

test("wrong definitions stop the start, and leave the folder fit for the next", async () => {
  const dataDir = await temporaryFolder();
  const definitions = { users: [{ name: "app" }], queues: [{ vhost: "absent", name: "work" }] };
  await expect(startBroker({ dataDir, definitions })).rejects.toThrow(
    "the definitions cannot be loaded: queue 'work' in vhost 'absent': there is no vhost 'absent'",
  );
  const broker = await startBroker({ dataDir });
  await (await amqplib.connect(broker.amqpUrl)).close();
  await broker.close();
});

test("checking stops after a hundred problems, and long input is not repeated", async () => {
  const { define } = await startOperated();
  const problems = await problemsOf(define({ queues: Array.from({ length: 100_000 }, () => ({})) }));
  expect(problems.slice(99)).toEqual([expect.stringContaining("is missing"), "checking stopped after 100 problems"]);
  const long = "x".repeat(1_000_000);
  expect((await problemsOf(define({ policies: [{ name: long, priority: long }] }))).join().length).toBeLessThan(2000);
  const keys = Object.fromEntries(Array.from({ length: 1000 }, (_, index) => [`key${index}`, 1]));
  const { notices } = await define({ queues: [{ vhost: "/", name: "q", ...keys }] });
  expect(notices.slice(20)).toEqual(["queue 'q' in vhost '/': 980 more keys have no effect"]);
});

test("the HTTP API refuses an empty file of definitions", async () => {
  const api = apiAt(`http://127.0.0.1:${(await startOperated({ httpPort: 0 })).ports.get("http")}`);
  expect(await api("POST definitions", Buffer.from("\n"))).toMatchObject({
    status: 400,
    text: expect.stringContaining("empty"),
  });
  expect((await api("POST definitions", {})).status).toBe(204);
});

test("definitions that are unchanged can be skipped, so that a restart keeps later changes", async () => {
  const dataDir = await temporaryFolder();
  const admin = { name: "admin", password: "secret", tags: "administrator" };
  const first = { users: [admin, { ...admin, name: "leaver" }] };
  const second = { ...first, vhosts: [{ name: "new" }] };
  const startBringsBackLeaver = async (definitions, options = {}) => {
    const broker = await startBroker({ dataDir, httpPort: 0, definitions, skipUnchangedDefinitions: true, ...options });
    const { status } = await apiAt(broker.httpUrl!, "admin:secret")("DELETE users/leaver");
    await broker.close();
    return status === 204;
  };
  expect(await startBringsBackLeaver(first)).toBe(true);
  expect(await startBringsBackLeaver(first, { clusterName: "renamed" })).toBe(false);
  expect(await startBringsBackLeaver(second)).toBe(true);
  expect(await startBringsBackLeaver(second)).toBe(false);
  expect(await startBringsBackLeaver(second, { skipUnchangedDefinitions: false })).toBe(true);
});

test("the cluster's name from the settings replaces the one in definitions", async () => {
  const definitions = { global_parameters: [{ name: "cluster_name", value: "old" }] };
  expect((await startOperated({ definitions, clusterName: "shop" })).broker.clusterName).toBe("shop");
});
