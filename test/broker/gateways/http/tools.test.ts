import { expect } from "vitest";
import { apiAt, test } from "../../../support/http.ts";

const whole = expect.toSatisfy((value) => Number.isSafeInteger(value) && value >= 0);
const text = expect.any(String);
const all = (kind, ...names) => Object.fromEntries(names.map((name) => [name, kind]));

test("answers have the fields without which rabbitmqadmin 2 cannot decode them", async ({ api, client }) => {
  await client.declare("q");
  await client.send("q", ["kept"], { persistent: true });
  await client.send("q", ["transient"]);
  await client.channel.consume("q", () => {}, { arguments: { "x-consumer-timeout": 90_000 } });
  await api("PUT global-parameters/cluster_tags", { value: { region: "north" } });

  const overview = (await api("GET overview")).body;
  expect(overview).toMatchObject({
    ...all(text, "erlang_version", "erlang_full_version"),
    statistics_db_event_queue: whole,
    cluster_tags: { region: "north" },
  });
  expect((await api("GET nodes")).body).toMatchObject([
    {
      ...all(whole, "uptime", "run_queue", "processors", "fd_total", "proc_total", "mem_limit", "disk_free_limit"),
      enabled_plugins: expect.arrayContaining(["rabbitmq_management"]),
    },
  ]);
  expect((await api("GET consumers")).body).toMatchObject([{ consumer_timeout: 90_000 }]);
  expect((await api("GET queues/detailed")).body).toMatchObject([
    { name: "q", messages: 2, messages_persistent: 1, message_bytes_persistent: 4 },
  ]);
  const { memory } = (await api(`GET nodes/${overview.node}/memory`)).body;
  expect(memory).toMatchObject({
    connection_readers: 0,
    strategy: "rss",
    total: all(whole, "rss", "allocated", "erlang"),
  });
  expect(memory.other_proc).toBeGreaterThan(1e6);
  expect((await api("GET nodes/nobody/memory")).status).toBe(404);
});

test("a vhost named detailed keeps its list of queues", async ({ api }) => {
  for (const line of ["vhosts/detailed", "queues/detailed/own", "queues/%2F/other"]) await api(`PUT ${line}`);
  expect((await api("GET queues/detailed?columns=name")).body).toEqual([{ name: "own" }]);
});

test("NServiceBus finds its feature flag, and each queue's delivery limit", async ({ api, client }) => {
  expect((await api("GET feature-flags")).body).toContainEqual(
    expect.objectContaining({ name: "stream_queue", state: "enabled" }),
  );
  expect((await api("PUT feature-flags/quorum_queue/enable")).status).toBe(204);
  expect((await api("PUT feature-flags/constructor/enable")).status).toBe(400);
  await client.declare("free", { "x-queue-type": "quorum" });
  await client.declare("limited", { "x-queue-type": "quorum", "x-delivery-limit": 3 });
  expect((await api("GET queues?columns=delivery_limit")).body).toEqual([
    { delivery_limit: "unlimited" },
    { delivery_limit: 3 },
  ]);
});

test("definitions can be uploaded as a form", async ({ api, broker }) => {
  const upload = (field: string, content: string) => {
    const body = new FormData();
    body.set(field, new Blob([content]), "definitions.json");
    const headers = { authorization: `Basic ${btoa("guest:guest")}` };
    return fetch(`${broker.httpUrl}/api/definitions`, { method: "POST", body, headers });
  };
  expect((await upload("file", '\uFEFF{"vhosts":[{"name":"café"}]}\r\n')).status).toBe(204);
  expect((await api("GET all-configuration")).body.vhosts).toMatchObject([{ name: "/" }, { name: "café" }]);
  expect(await (await upload("other", "{}")).text()).toContain("no field named 'file'");
  expect(await (await upload("file", "")).text()).toContain("it is empty");
  const broken = await api("POST definitions", {}, { "content-type": "multipart/form-data; boundary=x" });
  expect(broken).toMatchObject({ status: 400, body: { reason: expect.stringContaining("multipart") } });
});

test("looking at a message neither uses up its deliveries nor starts a retry", async ({ api, client }) => {
  const retry = { "x-delayed-retry-type": "all", "x-delayed-retry-min": 60_000 };
  await client.declare("q", { "x-queue-type": "quorum", "x-delivery-limit": 1, ...retry });
  await client.send("q", ["a"]);
  for (const ackmode of ["ack_requeue_true", "reject_requeue_true", "ack_requeue_true", "reject_requeue_true"]) {
    expect((await api("POST queues/%2F/q/get", { ackmode })).body).toMatchObject([{ payload: "a" }]);
  }
  expect((await client.channel.get("q")).fields.redelivered).toBe(true);
});

test("the check of listeners takes several protocols", async ({ api }) => {
  expect((await api("GET health/checks/protocol-listener/amqp,http")).status).toBe(200);
  expect(await api("GET health/checks/protocol-listener/amqp,mqtt")).toMatchObject({
    status: 503,
    body: { missing: ["mqtt"] },
  });
});

test("a hash from the API lets its user log in, and the node counts the logins", async ({ api, broker }) => {
  const { ok: hash } = (await api("GET auth/hash_password/p%C3%A4ss%2Fword")).body;
  await api("PUT users/ann", { password_hash: hash, tags: "monitoring" });
  expect((await apiAt(broker.httpUrl!, "ann:wrong")("GET whoami")).status).toBe(401);
  const ann = apiAt(broker.httpUrl!, "ann:päss/word");
  const { node } = (await ann("GET overview")).body;
  expect((await ann(`GET auth/attempts/${node}`)).body).toContainEqual(
    expect.objectContaining({ protocol: "http", auth_attempts_failed: 1 }),
  );
});

test("NServiceBus can start, and delay a message through its 28 levels of queues", async ({ api, client }) => {
  const { channel } = client;
  const nameOf = (level) => (level < 0 ? "nsb.v2.delay-delivery" : `nsb.v2.delay-level-${level}`);
  await channel.assertExchange(nameOf(-1), "topic");
  for (let level = 0; level < 28; level++) {
    const [name, next, higherBits] = [nameOf(level), nameOf(level - 1), "*.".repeat(27 - level)];
    await channel.assertExchange(name, "topic");
    await client.declare(name, {
      "x-queue-type": "quorum",
      "x-dead-letter-strategy": "at-least-once",
      "x-overflow": "reject-publish",
      // Its unit is a second.
      "x-message-ttl": { "!": "long", value: 2 ** level * (level < 4 ? 1 : 1000) },
      "x-dead-letter-exchange": next,
    });
    await channel.bindQueue(name, name, `${higherBits}1.#`);
    await channel.bindExchange(next, name, `${higherBits}0.#`);
  }
  await channel.bindQueue(await client.declare("sales", { "x-queue-type": "quorum" }), nameOf(-1), "#.sales");
  expect((await api("GET overview")).body).toMatchObject({ rabbitmq_version: "3.13.0", disable_stats: false });
  expect((await api("GET queues/%2F/sales")).body).toMatchObject({ effective_policy_definition: {} });

  await client.publish(nameOf(3), `${"0.".repeat(24)}1.0.1.1.sales`, "late");
  const { headers } = (await client.take("sales")).properties;
  expect(headers["x-death"].map(({ queue }) => queue)).toEqual([0, 1, 3].map(nameOf));
});

test("a topic permission can be read by its exchange", async ({ api }) => {
  for (const exchange of ["a", "b"]) await api("PUT topic-permissions/%2F/guest", { exchange, write: "", read: "" });
  expect((await api("GET topic-permissions/%2F/guest/b")).body).toMatchObject([{ exchange: "b" }]);
  expect((await api("GET topic-permissions/%2F/guest/c")).status).toBe(404);
});
