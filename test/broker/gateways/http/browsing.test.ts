import { describe, expect } from "vitest";
import { type Client, deadLettersTo, deaths, eventually, numbers } from "../../../support/client.ts";
import { embeddedCluster } from "../../../support/cluster.ts";
import { scratchFolder } from "../../../support/data-folder.ts";
import { sharedEtcd } from "../../../support/etcd.ts";
import { type Api, apiAt, connect, test } from "../../../support/http.ts";

/** Follows `next` to the end. */
async function browse(api: Api, queue: string, query = "") {
  const items = [];
  for (let after = ""; after !== null;) {
    const { status, body } = await api(`GET queues/%2F/${queue}/messages?after=${after}&${query}`);
    expect([status, body.reason]).toEqual([200, undefined]);
    items.push(...body.items);
    after = body.next;
  }
  return items;
}

const payloads = async (...call: Parameters<typeof browse>) => (await browse(...call)).map(({ payload }) => payload);

/** Starts a job, and follows it to its end. */
async function run(api: Api, queue: string, request: object, route = "redrive") {
  const { status, body } = await api(`POST queues/%2F/${queue}/${route}`, request);
  expect([status, body.reason]).toEqual([200, undefined]);
  return eventually(async () => {
    const job = (await api(`GET queues/%2F/${queue}/jobs/${body.id}`)).body;
    expect(job.finished_at).toEqual(expect.any(Number));
    return job;
  });
}

interface Stage {
  api: Api;
  client: Client;
  /** Declares a queue of the kind under test, and returns its full name. */
  declare: (name: string, queueArguments?: object) => Promise<string>;
}

/** What must hold for every kind of queue. */
const SCENARIOS: Record<string, (stage: Stage) => Promise<void>> = {
  async "browsing shows ready and unacked messages in pages, and changes nothing"({ api, client, declare }) {
    const queue = await declare("seen");
    for (const body of numbers(7)) await client.publish("", queue, body, { persistent: Number(body) % 3 === 0 });
    await client.take(queue);
    expect(await payloads(api, queue, "limit=2")).toEqual(numbers(7).slice(1));
    expect(await payloads(api, queue, "state=unacked")).toEqual(["0"]);
    expect((await api(`GET queues/%2F/${queue}/messages?limit=6`)).body).toMatchObject({ next: null, total: 6 });
    expect((await client.take(queue)).fields).toMatchObject({ redelivered: false, messageCount: 5 });
  },

  async "matches are counted, and a job with that count's as_of spares later ones"({ api, client, declare }) {
    const queue = await declare("counted");
    await client.send(queue, ['{"order":42}', '{"order":43}', '{ "order" : 42 }', "order 42"]);
    const count = async (query: string) => (await api(`GET queues/%2F/${queue}/messages/count?${query}`)).body;
    const body = '"order": 42';
    const { as_of, ...first } = await count(`body=${encodeURIComponent(body)}`);
    expect(first).toEqual({ count: 2, next: null });
    await client.send(queue, ['{"order":42,"late":true}']);
    expect([(await count("")).count, (await count(`as_of=${as_of}`)).count]).toEqual([5, 4]);
    expect(await run(api, queue, { filter: { body }, as_of }, "messages/delete")).toMatchObject({ processed: 2 });
    expect(await run(api, queue, { as_of }, "messages/delete")).toMatchObject({ processed: 2 });
    expect(await payloads(api, queue)).toEqual(['{"order":42,"late":true}']);
  },

  async "a body of several pieces is downloaded whole, even while a consumer has it"({ api, client, declare }) {
    const queue = await declare("long");
    const body = "0123456789abcdef-".repeat(260_000);
    await client.send(queue, [body]);
    const [{ id }] = await browse(api, queue, "truncate=1");
    const delivery = await client.take(queue);
    const download = () => api(`GET queues/%2F/${queue}/messages/${id}/body`);
    const { text, headers } = await download();
    expect([text === body, headers["content-type"]]).toEqual([true, "application/octet-stream"]);
    client.channel.ack(delivery);
    await eventually(async () => expect((await download()).status).toBe(404));
  },

  async "a publish says that it was dropped as a duplicate"({ api, declare }) {
    const name = await declare("once", { "x-message-deduplication": true });
    const publish = async (key: string) => {
      const properties = { headers: { "x-deduplication-header": key } };
      return (await api("POST exchanges/%2F/amq.default/publish", { routing_key: name, payload: key, properties }))
        .body;
    };
    const duplicate = { dropped_by: [{ kind: "queue", name }], kept_elsewhere: false };
    expect([await publish("a"), await publish("a"), await publish("b")]).toEqual([
      { routed: true },
      { routed: true, duplicate },
      { routed: true },
    ]);
    const { removed } = (await api(`GET queues/%2F/${name}/deletion`)).body;
    expect(removed).toMatchObject([{ name, messages: { ready: 2 } }]);
  },

  async "dead letters go back to the queue that they died in, and to no other"({ api, client, declare }) {
    const dead = await declare("dead");
    const [first, second] = [await declare("first", deadLettersTo(dead)), await declare("second", deadLettersTo(dead))];
    for (const queue of [first, second]) await client.channel.bindQueue(queue, "amq.direct", dead);
    await client.publish("amq.direct", dead, "both");
    await client.rejectNext(first);
    await client.send(dead, ["stray"]);
    await client.untilCount(dead, 2);
    expect(await run(api, dead, {})).toMatchObject({
      action: "redrive",
      status: "done",
      total: 2,
      examined: 2,
      processed: 1,
      skip_reasons: { "it is not a dead letter": 1 },
    });
    const message = await client.take(first);
    expect(message.fields).toMatchObject({ exchange: "amq.direct", routingKey: dead, redelivered: false });
    expect(deaths(message)).toEqual([`${first} rejected 1`]);
    expect([await client.drain(second), await client.drain(dead)]).toEqual([["both"], ["stray"]]);
  },

  async "chosen messages are moved or deleted, and the rest are untouched"({ api, client, declare }) {
    const [from, to] = [await declare("from"), await declare("to")];
    for (const body of numbers(6)) await client.publish("", from, body, { headers: { odd: Number(body) % 2 } });
    const ids = (await browse(api, from)).map(({ id }) => id);
    expect(await run(api, from, { to, filter: { headers: { odd: 1 } } })).toMatchObject({ processed: 3, skipped: 0 });
    const deletion = await run(api, from, { ids: [ids[2], ids[2], ids[3]] }, "messages/delete");
    expect(deletion).toMatchObject({ action: "delete", total: 2, examined: 2, processed: 1, skipped: 1 });
    expect(await browse(api, from)).toMatchObject([0, 4].map((index) => ({ id: ids[index], redelivered: false })));
    expect([await client.drain(from), await client.drain(to)]).toEqual([
      ["0", "4"],
      ["1", "3", "5"],
    ]);
  },

  async "a full destination fails the job, and the rest keep their order"({ api, client, declare }) {
    for (const overflow of ["drop-head", "reject-publish", "reject-publish-dlx"]) {
      const from = await declare(`plenty-${overflow}`);
      const to = await declare(`narrow-${overflow}`, { "x-max-length": 10, "x-overflow": overflow });
      await client.send(from, numbers(50));
      const job = await run(api, from, { to: { queue: to } });
      const error = expect.stringContaining("refused a message");
      expect(job).toMatchObject({ status: "failed", processed: 10, error });
      expect([await client.drain(to), await client.drain(from)]).toEqual([numbers(10), numbers(40, 10)]);
    }
  },

  async "held dead letters can be seen, sent back and deleted"({ api, client, declare }) {
    const queue = await declare("holder", { "x-dead-letter-exchange": "missing" });
    await client.send(queue, ["back", "gone"]);
    for (let count = 0; count < 2; count++) await client.rejectNext(queue);
    await eventually(async () => expect(await payloads(api, queue, "state=held")).toEqual(["back", "gone"]));
    await client.channel.checkQueue(queue);
    await run(api, queue, { state: "held", filter: { body: "gone" } }, "messages/delete");
    await run(api, queue, { state: "held" });
    expect([await payloads(api, queue, "state=held"), await client.drain(queue)]).toEqual([[], ["back"]]);
  },

  async "a queue's drops are listed"({ api, client, declare }) {
    const queue = await declare("short", { "x-max-length": 1 });
    await client.send(queue, numbers(4));
    await client.untilCount(queue, 1);
    expect((await api("GET drops/%2F")).body.filter((drop) => drop.queue === queue)).toMatchObject([
      { vhost: "/", reason: "maxlen", exchange: "", routing_key: queue, count: 3 },
    ]);
  },
};

test.for(Object.keys(SCENARIOS))("%s", async (name, { api, client }) => {
  expect.hasAssertions();
  await SCENARIOS[name]({ api, client, declare: (queue, queueArguments) => client.declare(queue, queueArguments) });
});

describe("in a cluster", () => {
  const etcd = sharedEtcd();

  test("all of that holds from another node, and ids outlast a leader", async () => {
    const { nodes } = await embeddedCluster(etcd, 3, { httpPort: 0 });
    const api = apiAt(nodes.c.httpUrl);
    const [client, other] = [await connect(nodes.a.amqpUrl), await connect(nodes.b.amqpUrl)];
    await api("PUT policies/%2F/mirror", { pattern: "^mirrored", definition: { "ha-mode": "all" } });
    const declareAs = (kind: string, name: string, queueArguments = {}) =>
      // Destinations are led by another node than their sources.
      (["to", "narrow", "dead"].includes(name) ? other : client).declare(`${kind}-${name}`, {
        "x-queue-type": kind === "quorum" ? kind : "classic",
        ...queueArguments,
      });
    const kept = await declareAs("quorum", "kept");
    await client.send(kept, numbers(3));
    for (const kind of ["remote", "mirrored", "quorum"]) {
      const declare = (name, queueArguments) => declareAs(kind, name, queueArguments);
      for (const scenario of Object.values(SCENARIOS)) await scenario({ api, client, declare });
    }

    const [, { id }] = await browse(api, kept);
    await nodes.a.close();
    await eventually(async () => expect(await payloads(api, kept)).toEqual(numbers(3)));
    expect(await run(api, kept, { ids: [id] }, "messages/delete")).toMatchObject({ processed: 1 });
    expect(await other.drain(kept)).toEqual(["0", "2"]);
    expect((await api("GET queues/%2F/remote-seen/messages")).body.reason).toContain("is down");
  });
});

test("an item has the fields of a get, and text that is cut short stays text", async ({ api, client }) => {
  await client.declare("q");
  await client.send("q", ["aé", Buffer.of(255, 254, 253)], { expiration: "600000", headers: { a: [1] } });
  const items = await browse(api, "q");
  const [got] = (await api("POST queues/%2F/q/get", { ackmode: "ack_requeue_true" })).body;
  const { enqueued_at } = items[0];
  expect(items[0]).toEqual({
    ...got,
    id: expect.any(String),
    enqueued_at,
    expires_at: enqueued_at + 600_000,
    due_at: null,
  });
  expect(await browse(api, "q", "truncate=2")).toMatchObject([
    { payload: "a", payload_encoding: "string", payload_bytes: 3, redelivered: true },
    { payload: "//4=", payload_encoding: "base64", payload_bytes: 3, redelivered: false },
  ]);
});

test("pages follow priorities, and filters combine", async ({ api, client }) => {
  await client.declare("q", { "x-max-priority": 9 });
  await client.channel.bindQueue("q", "amq.topic", "#");
  await client.publish("amq.topic", "a", "low pear", { headers: { id: 7, tag: "x=y" } });
  await client.publish("amq.topic", "b", "high pear", { priority: 9, headers: { id: "7" } });
  await client.publish("amq.topic", "a", "middle plum", { priority: 4, persistent: true });
  expect(await payloads(api, "q", "limit=1")).toEqual(["high pear", "middle plum", "low pear"]);
  expect(await payloads(api, "q", "routing_key=a")).toEqual(["middle plum", "low pear"]);
  expect(await payloads(api, "q", "header=id=7")).toEqual(["high pear", "low pear"]);
  expect(await payloads(api, "q", "header=id&header=tag=x=y")).toEqual(["low pear"]);
  expect(await payloads(api, "q", "body=pear&routing_key=b")).toEqual(["high pear"]);
  expect(await payloads(api, "q", "state=delayed")).toEqual([]);
});

test("large messages are read back from disk, and an id never names a later message", async ({ start }) => {
  const dataDir = await scratchFolder();
  const first = await start({ dataDir });
  const early = await connect(first.amqpUrl);
  const bodies = numbers(6).map((digit) => digit.repeat(1_500_000));
  for (const queue of ["q", "to", "brief"]) await early.declare(queue);
  await early.send("brief", ["old"]);
  const [{ id: staleId }] = await browse(apiAt(first.httpUrl!), "brief");
  await early.send("q", bodies, { persistent: true });
  const ids = (await browse(apiAt(first.httpUrl!), "q")).map(({ id }) => id);
  await first.close();

  const second = await start({ dataDir });
  const [api, client] = [apiAt(second.httpUrl!), await connect(second.amqpUrl)];
  const { items, next } = (await api("GET queues/%2F/q/messages?truncate=2000000")).body;
  expect([items.length, next]).toEqual([2, expect.any(String)]);
  expect(await run(api, "q", { ids, to: "to" })).toMatchObject({ processed: 6 });
  expect((await client.drain("to")).join() === bodies.join()).toBe(true);
  await client.send("brief", ["new"]);
  expect(await run(api, "brief", { ids: [staleId] }, "messages/delete")).toMatchObject({ processed: 0, skipped: 1 });
});

test("a job ends even if its messages come straight back", async ({ api, client }) => {
  await client.declare("dead");
  await client.declare("brief", { ...deadLettersTo("dead"), "x-message-ttl": 0 });
  await client.send("brief", numbers(2500));
  await client.untilCount("dead", 2500);
  expect(await run(api, "dead", {})).toMatchObject({ status: "done", processed: 2500 });
  await client.untilCount("dead", 2500);
  expect(await run(api, "dead", { to: "dead" })).toMatchObject({ status: "done", processed: 2500 });
  expect(await payloads(api, "dead", "limit=1000")).toEqual(numbers(2500));
});

test("a move to an exchange leaves behind what no queue would take", async ({ api, client }) => {
  await client.declareBound("from", "amq.fanout");
  await client.declareBound("to", "amq.direct", "known");
  for (const key of ["known", "unknown"]) await client.publish("amq.fanout", key, key);
  expect(await run(api, "from", { to: { exchange: "amq.direct" } })).toMatchObject({ processed: 1, skipped: 1 });
  await run(api, "from", { to: { exchange: "amq.direct", routing_key: "known" } });
  expect(await browse(api, "to")).toMatchObject(
    ["known", "unknown"].map((payload) => ({ payload, exchange: "amq.direct", routing_key: "known" })),
  );
});

test("jobs wait during an alarm, are limited in number, and can be cancelled", async ({ start }) => {
  const dataDir = await scratchFolder();
  const first = await start({ dataDir });
  const client = await connect(first.amqpUrl);
  for (const queue of ["q", "to"]) await client.declare(queue);
  await client.send("q", ["a"], { persistent: true });
  await first.close();

  const api = apiAt((await start({ dataDir, diskFreeLimit: Number.MAX_SAFE_INTEGER })).httpUrl!);
  const replies = await Promise.all(numbers(5).map(() => api("POST queues/%2F/q/redrive", { to: "to" })));
  expect(replies.map(({ status }) => status).sort((left, right) => left - right)).toEqual([200, 200, 200, 200, 400]);
  const jobs = (await api("GET queues/%2F/q/jobs")).body;
  expect(jobs).toMatchObject(Array(4).fill({ status: "running", user: "guest", total: 1, processed: 0 }));
  for (const { id } of jobs) expect((await api(`DELETE queues/%2F/q/jobs/${id}`)).body.status).toBe("cancelled");
  expect(await payloads(api, "q")).toEqual(["a"]);
});

test("a request that is not understood touches nothing", async ({ api, client }) => {
  await client.declare("q");
  await client.send("q", ["a"]);
  for (const [line, body, status, reason] of [
    ["GET messages?state=gone", undefined, 400, "'state' is wrong"],
    ["GET messages?after=x", undefined, 400, "earlier page"],
    ["GET messages?limit=1001", undefined, 400, "'limit' is wrong"],
    ["GET jobs/none", undefined, 404, "Not Found"],
    ["POST messages/delete", {}, 400, "purge"],
    ["POST messages/delete", { filter: { headers: {} } }, 400, "purge"],
    ["POST messages/delete", { filter: { body: "" } }, 400, "may not be empty"],
    ["POST messages/delete", { filter: { key: "a" } }, 400, "'filter.key' is not a known key"],
    ["POST redrive", { id: "1-1-1" }, 400, "'id' is not a known key"],
    ["POST redrive", { ids: ["first"] }, 400, "not a message's id"],
    ["POST redrive", { state: "unacked" }, 400, "'state' is wrong"],
    ["POST redrive", { to: "none" }, 404, "no queue 'none'"],
    ["POST redrive", { to: { exchange: "none" } }, 404, "no exchange 'none'"],
  ] as const) {
    const reply = await api(line.replace(" ", " queues/%2F/q/"), body);
    expect([line, reply.status, reply.body.reason]).toEqual([line, status, expect.stringContaining(reason)]);
  }
  expect(await run(api, "q", { ids: [] }, "messages/delete")).toMatchObject({ processed: 0 });
  expect(await client.drain("q")).toEqual(["a"]);
});

test("permissions hold as for a get and a publish", async ({ api, broker, client }) => {
  for (const queue of ["own", "other"]) await client.declare(queue, { "x-max-length": 0 });
  await client.declare("own-exclusive", {}, { exclusive: true });
  for (const key of ["own", "other", "nowhere"]) await client.send(key, ["a"]);
  await api("PUT users/ann", { password: "secret", tags: "administrator" });
  await api("PUT permissions/%2F/ann", { configure: "", write: "^amq.topic$", read: "^own" });
  await api("PUT topic-permissions/%2F/ann", { exchange: "amq.topic", write: "^own", read: "" });
  const ann = apiAt(broker.httpUrl!, "ann:secret");
  for (const [line, body, status] of [
    ["GET queues/%2F/own/messages", undefined, 200],
    ["GET queues/%2F/own-exclusive/messages", undefined, 400],
    ["GET queues/%2F/other/messages", undefined, 401],
    ["GET queues/%2F/other/jobs", undefined, 401],
    ["POST queues/%2F/other/messages/delete", { ids: [] }, 401],
    ["POST queues/%2F/own/redrive", {}, 401],
    ["POST queues/%2F/own/redrive", { to: "other" }, 401],
    ["POST queues/%2F/own/redrive", { to: { exchange: "amq.topic", routing_key: "other" } }, 401],
    ["POST queues/%2F/own/redrive", { to: { exchange: "amq.topic", routing_key: "own" } }, 200],
    ["POST exchanges/%2F/amq.direct/explain", {}, 401],
  ] as const) {
    expect([line, body, (await ann(line, body)).status]).toEqual([line, body, status]);
  }
  expect((await api("GET drops")).body).toHaveLength(3);
  expect((await ann("GET drops")).body).toMatchObject([{ queue: "own" }]);
});

test("a long list of wrong items is refused for its first", async ({ api }) => {
  const wrong = Array(10_000).fill(1);
  await api("PUT queues/%2F/work", {});
  const users = await api("POST users/bulk-delete", { users: wrong });
  expect(users.body.reason).toMatch(/^'users\.0' is wrong[^;]*$/);
  const ids = await api("POST queues/%2F/work/messages/delete", { ids: wrong });
  expect(ids.body.reason).toMatch(/^'ids\.0' is wrong[^;]*$/);
});

test("a stream is browsed from an offset or a time, shows its consumers' lag, and takes no job", async ({
  api,
  client,
}) => {
  await client.declare("s", { "x-queue-type": "stream" });
  await client.send("s", numbers(12));
  expect(await payloads(api, "s", "limit=5")).toEqual(numbers(12));
  expect(await browse(api, "s", "from=10")).toMatchObject([{ offset: 10 }, { offset: 11, payload: "11" }]);
  expect(await payloads(api, "s", "from=1h&body=1")).toEqual(["1", "10", "11"]);
  expect(await payloads(api, "s", "from=2999-01-01")).toEqual([]);
  expect((await api("GET queues/%2F/s/messages?from=soon")).status).toBe(400);
  expect((await api("GET queues/%2F/s/messages/count?body=1")).body.count).toBe(3);
  expect((await api("GET find/%2F?body=11")).body.items).toMatchObject([{ queue: "s", offset: 11 }]);
  expect((await api("POST queues/%2F/s/messages/delete", { filter: { body: "1" } })).body.reason).toContain(
    "is a stream",
  );

  await client.channel.prefetch(3);
  await (await client.consume("s", { arguments: { "x-stream-offset": 2 } })).received(3);
  expect((await api("GET queues/%2F/s")).body).toMatchObject({
    messages: 12,
    first_offset: 0,
    next_offset: 12,
    max_offset_lag: 7,
    consumer_details: [{ offset: 5, offset_lag: 7 }],
  });
});
