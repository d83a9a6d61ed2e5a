import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import {
  addShovel,
  collect,
  federate,
  numbers,
  readStream,
  shovelStatus,
  storedOffset,
  withoutRepeats,
} from "../support/bridges.ts";
import { atLength } from "../support/client.ts";
import { apiAt, connect } from "../support/http.ts";
import { FaultyProxy } from "../support/proxy.ts";
import { startRabbitMq } from "../support/rabbitmq.ts";
import { serve } from "../support/serve.ts";

const PLUGINS = ["rabbitmq_management", "rabbitmq_federation", "rabbitmq_federation_management"];
const QUORUM = { "x-queue-type": "quorum" };
const STREAM = { "x-queue-type": "stream" };
const ROUND = 1500;

/** A broker that can be killed, and started again on its data. Bridges reach it through a proxy, whose port stays. */
function killable(launch: (folder: string) => Promise<{ amqpUrl: string; httpPort; kill(): Promise<unknown> }>) {
  let folder, server;
  const side = {
    api: (...request) => apiAt(`http://127.0.0.1:${server.httpPort}`)(...request),
    depth: async (queue) => (await side.client.channel.checkQueue(queue)).messageCount,
    restart: async (meanwhile?: () => Promise<void>) => {
      await server?.kill();
      await meanwhile?.();
      server = await launch(folder);
      side.proxy.targetPort = Number(new URL(server.amqpUrl).port);
      side.client = await connect(server.amqpUrl);
    },
  };
  beforeAll(async () => {
    folder = await mkdtemp(join(tmpdir(), "leveret-bridges-"));
    side.proxy = await FaultyProxy.open(1);
    side.uri = `amqp://guest:guest@${side.proxy.address}`;
    await side.restart();
  });
  afterAll(async () => {
    await server?.kill();
    await side.proxy.close();
    await rm(folder, { recursive: true, force: true });
  });
  return side;
}

const rabbit = killable(async (folder) => {
  const server = await startRabbitMq({ folder, plugins: PLUGINS });
  return { amqpUrl: server.amqpUrl, httpPort: server.managementPort, kill: () => server.stop() };
});
const leveret = killable(async (folder) => {
  const served = await serve(folder);
  return { amqpUrl: served.amqpUrl, httpPort: served.ready.http, kill: () => served.stop("SIGKILL") };
});

const expectLinked = (upstream, exchange) =>
  atLength(async () =>
    expect((await upstream.api(`GET exchanges/%2F/${exchange}/bindings/source`)).body).toHaveLength(1),
  );

test.each([
  ["Leveret", leveret, rabbit],
  ["RabbitMQ", rabbit, leveret],
])("%s federates an exchange and a queue from the other", async (name, down, up) => {
  await down.client.channel.assertExchange(`news${name}`, "topic");
  await down.client.declareBound("inbox", `news${name}`, "sport.#");
  await federate(down.api, `news${name}`, { uri: up.uri, "reconnect-delay": 1 });
  await expectLinked(up, `news${name}`);
  for (const key of ["weather", "sport.golf"]) await up.client.publish(`news${name}`, key, key);
  const inbox = await collect(down.client, "inbox");
  await atLength(() => expect(inbox.bodies).toEqual(["sport.golf"]));
  expect(inbox.messages[0].properties.headers["x-received-from"]).toMatchObject([
    {
      uri: `amqp://${up.proxy.address}`,
      exchange: `news${name}`,
      "cluster-name": (await up.api("GET cluster-name")).body.name,
    },
  ]);
  await down.api(`DELETE policies/%2F/news${name}`);
  await atLength(async () => expect((await up.api("GET queues")).text).not.toContain(`federation: news${name}`));

  const queue = await down.client.declare(`work${name}`);
  await up.client.send(await up.client.declare(queue), numbers(300));
  await federate(down.api, queue, { uri: up.uri, "reconnect-delay": 1 });
  expect(await up.depth(queue)).toBe(300);
  const { bodies } = await collect(down.client, queue, { prefetch: 10 });
  await atLength(() => expect(bodies).toEqual(numbers(300)));
});

test("when each federates the other, a message does not come back", async () => {
  const sides = [leveret, rabbit];
  for (const { client } of sides) {
    await client.channel.assertExchange("both", "fanout");
    await client.declareBound("copy", "both");
  }
  for (const [index, { api }] of sides.entries()) {
    await federate(api, "both", { uri: sides[1 - index].uri, "max-hops": 3, "reconnect-delay": 1 });
  }
  const received = await Promise.all(sides.map(({ client }) => collect(client, "copy")));
  for (const [index, { client }] of [...sides, ...sides].entries()) {
    await client.publish("both", "", `${index}`);
    await atLength(() =>
      expect(received.map(({ bodies }) => bodies)).toEqual([numbers(index + 1), numbers(index + 1)]),
    );
  }
});

test("a shovel between streams goes on at its offset after a kill of either broker", async () => {
  for (const [{ client }, name] of [
    [rabbit, "log"],
    [leveret, "log"],
    [rabbit, "log.back"],
  ])
    await client.declare(name, STREAM);
  await rabbit.client.send("log", numbers(100));
  const fromFirst = { "src-queue": "log", "src-consumer-args": { "x-stream-offset": "first" } };
  await addShovel(leveret.api, "in", { ...fromFirst, "src-uri": rabbit.uri, "dest-queue": "log" });
  await addShovel(leveret.api, "out", { ...fromFirst, "dest-uri": rabbit.uri, "dest-queue": "log.back" });
  for (const [round, side] of [leveret, rabbit, leveret].entries()) {
    const sent = 100 * (round + 1);
    for (const name of ["in", "out"])
      await atLength(async () => expect(await storedOffset(leveret.api, name)).toBe(sent));
    await side.restart();
    for (const name of ["log", "log.back"]) await atLength(() => readStream(rabbit.client, name, 1));
    await rabbit.client.send("log", numbers(100, sent));
  }
  expect(await readStream(rabbit.client, "log.back", 400)).toEqual(numbers(400));
});

test("a stream of RabbitMQ is told from a queue whose messages have offsets, and can be an upstream", async () => {
  const queues = { unsaid: STREAM, lookalike: {} };
  for (const [name, table] of Object.entries(queues)) {
    await rabbit.client.declare(name, table);
    await addShovel(leveret.api, name, { "src-uri": rabbit.uri, "src-queue": name, "dest-queue": name });
    await atLength(async () => expect((await shovelStatus(leveret.api, name)).state).toBe("running"));
  }
  const send = async (body) => {
    for (const name of Object.keys(queues))
      await rabbit.client.publish("", name, body, { persistent: true, headers: { "x-stream-offset": 70 } });
  };
  await send("0");
  await atLength(async () => expect(await leveret.depth("lookalike")).toBe(1));
  expect(await storedOffset(leveret.api, "lookalike")).toBeUndefined();
  await atLength(async () => expect(await storedOffset(leveret.api, "unsaid")).toBe(1));
  await Promise.all([leveret.restart(), send("1")]);
  await send("2");
  for (const name of Object.keys(queues)) {
    const { bodies } = await collect(leveret.client, name);
    await atLength(() => expect(withoutRepeats(bodies)).toEqual(numbers(3)));
  }

  await rabbit.client.declare("upstream", STREAM);
  await federate(leveret.api, await leveret.client.declare("upstream"), { uri: rabbit.uri });
  for (const first of [0, 2]) {
    await rabbit.client.send("upstream", numbers(2, first));
    const { bodies, stop } = await collect(leveret.client, "upstream");
    await atLength(() => expect(bodies).toEqual(numbers(2, first)));
    await stop();
  }
});

const fromRabbit = (name, more = {}) =>
  addShovel(leveret.api, name, { "src-uri": rabbit.uri, "src-queue": name, "dest-queue": name, ...more });

test("a shovel misses nothing of RabbitMQ's stream if it is killed before its first message", async () => {
  const sources = { silent: STREAM, "silent.quorum": QUORUM, "silent.classic": {} };
  for (const [name, table] of Object.entries(sources)) {
    await fromRabbit(await rabbit.client.declare(name, table));
    await atLength(async () => expect((await shovelStatus(leveret.api, name)).state).toBe("running"));
  }
  await leveret.restart(async () => {
    for (const name of Object.keys(sources)) await rabbit.client.send(name, numbers(5));
  });
  for (const name of Object.keys(sources)) {
    const { bodies } = await collect(leveret.client, name);
    await atLength(() => expect(bodies).toEqual(numbers(5)));
    expect((await leveret.api("GET queues")).text.includes(`position: ${name} `)).toBe(name === "silent");
  }
});

test("a stream that is made again on RabbitMQ is read from its start, and an unchanged one is not", async () => {
  const cases = { shorter: ["a"], longer: numbers(9, 10), alike: numbers(2), kept: numbers(2, 3) };
  for (const name of Object.keys(cases)) {
    await rabbit.client.send(await rabbit.client.declare(name, STREAM), numbers(3));
    await fromRabbit(name, { "src-consumer-args": { "x-stream-offset": "first" }, "dest-queue-args": QUORUM });
    await atLength(async () => expect(await storedOffset(leveret.api, name)).toBe(3));
  }
  // Only its age tells a stream that begins with the same message, and ages are whole seconds.
  const distinctAt = Date.now() + 3000;
  await atLength(() => expect(Date.now()).toBeGreaterThan(distinctAt));
  const write = async (name) => {
    if (name !== "kept") await rabbit.client.channel.deleteQueue(name);
    await rabbit.client.send(await rabbit.client.declare(name, STREAM), cases[name]);
  };
  await write("shorter");
  await atLength(async () => expect(await storedOffset(leveret.api, "shorter")).toBe(1));
  await leveret.restart(async () => {
    for (const name of ["longer", "alike", "kept"]) await write(name);
  });
  for (const [name, later] of Object.entries(cases)) {
    const { bodies } = await collect(leveret.client, name);
    await atLength(() => expect(bodies).toEqual([...numbers(3), ...later]));
  }
});

test("a shovel holds what RabbitMQ cannot route or has no room for", async () => {
  await leveret.client.send(await leveret.client.declare("held"), numbers(200));
  await addShovel(leveret.api, "held", { "src-queue": "held", "dest-uri": rabbit.uri, "dest-exchange": "amq.direct" });
  const expectStatus = (status) =>
    atLength(async () => expect(await shovelStatus(leveret.api, "held")).toMatchObject(status));
  await expectStatus({ state: "blocked", forwarded: 0, reason: expect.stringContaining("no queue takes it") });
  await rabbit.client.declare("held", { "x-max-length": 20, "x-overflow": "reject-publish" });
  await rabbit.client.channel.bindQueue("held", "amq.direct", "held");
  await expectStatus({ state: "blocked", forwarded: 20, reason: expect.stringContaining("full") });
  const { bodies } = await collect(rabbit.client, "held", { prefetch: 1, pause: 3 });
  await atLength(() => expect(bodies).toEqual(numbers(200)));
});

test("small messages do not overtake large ones that a queue of RabbitMQ has no room for", async () => {
  const wanted = numbers(400).map((body, index) => (index % 100 === 99 ? body.padEnd(20_000) : body));
  await leveret.client.send(await leveret.client.declare("uneven"), wanted);
  await rabbit.client.declare("uneven", { "x-max-length-bytes": 20_100, "x-overflow": "reject-publish" });
  await addShovel(leveret.api, "uneven", { "src-queue": "uneven", "dest-uri": rabbit.uri, "dest-queue": "uneven" });
  await atLength(async () => expect(await shovelStatus(leveret.api, "uneven")).toMatchObject({ state: "blocked" }));
  const { bodies } = await collect(rabbit.client, "uneven", { prefetch: 1 });
  await atLength(() => expect(bodies.map(Number)).toEqual(wanted.map(Number)));
});

test.each([1, 3])("restarts and kills of a blocked shovel lose nothing to a delivery limit of %i", async (limit) => {
  const name = `limited${limit}`;
  await rabbit.client.send(await rabbit.client.declare(name, { ...QUORUM, "x-delivery-limit": limit }), numbers(50));
  await leveret.client.channel.assertExchange(name, "fanout");
  await addShovel(leveret.api, name, { "src-uri": rabbit.uri, "src-queue": name, "dest-exchange": name });
  const restart = () => leveret.api(`DELETE shovels/vhost/%2F/${name}/restart`);
  const copies = async () =>
    (await leveret.api("GET queues")).body.find((each) => each.name.startsWith(`held: ${name}`));
  for (const [index, fault] of [leveret.restart, leveret.restart, restart, restart, restart].entries()) {
    await atLength(async () =>
      expect(await shovelStatus(leveret.api, name)).toMatchObject({ state: "blocked", pending: 50 }),
    );
    await atLength(async () => expect((await copies())?.messages).toBe(index > 0 ? 50 : undefined));
    // A confirm shows that all before it has been synced.
    await leveret.client.publish("", await leveret.client.declare("synced"), "", { persistent: true });
    await fault();
  }
  await rabbit.client.send(name, ["50"]);
  await leveret.client.declareBound(name, name);
  const { bodies } = await collect(leveret.client, name);
  await atLength(() => expect(withoutRepeats(bodies)).toEqual(numbers(51)));
  await atLength(async () => expect(await copies()).toBeUndefined());
});

test("nothing is lost or reordered when the link is cut, and each broker is killed, under numbered traffic", async () => {
  const flows = [
    { name: "shovel-in", from: rabbit, to: leveret },
    { name: "shovel-out", from: leveret, to: rabbit },
    { name: "federation-in", from: rabbit, to: leveret },
    { name: "federation-out", from: leveret, to: rabbit },
  ];
  for (const { name, from, to } of flows) {
    for (const side of [from, to]) await side.client.channel.assertExchange(name, "fanout");
    await to.client.channel.bindQueue(await to.client.declare(`${name}.to`, QUORUM), name, "");
    if (name.startsWith("federation")) {
      await federate(to.api, name, { uri: from.uri, "reconnect-delay": 1, "prefetch-count": 100 });
      await expectLinked(from, name);
      continue;
    }
    await from.client.channel.bindQueue(await from.client.declare(`${name}.from`, QUORUM), name, "");
    const remote = { [from === rabbit ? "src-uri" : "dest-uri"]: rabbit.uri };
    await addShovel(leveret.api, name, {
      ...remote,
      "src-queue": `${name}.from`,
      "dest-exchange": name,
      "src-prefetch-count": 100,
    });
  }
  const proxies = [rabbit.proxy, leveret.proxy];
  const throttle = (bytesPerSecond) => proxies.forEach((proxy) => proxy.throttle(bytesPerSecond));
  onTestFinished(() => throttle(Infinity));
  const cutLinks = async () => proxies.forEach((proxy) => [proxy.cut(), proxy.pass()]);

  for (const [round, fault] of [cutLinks, leveret.restart, rabbit.restart].entries()) {
    const wanted = numbers(ROUND, round * ROUND);
    for (const proxy of proxies) proxy.drop();
    for (const { name, from } of flows) {
      const verdicts = await Promise.all(
        wanted.map((body) => from.client.publish(name, "", body, { persistent: true })),
      );
      expect(verdicts).not.toContain("nack");
    }
    throttle(10_000);
    for (const proxy of proxies) proxy.pass();
    const depths = () => Promise.all(flows.map(({ name, to }) => to.depth(`${name}.to`)));
    await atLength(async () => expect(Math.min(...(await depths()))).toBeGreaterThan(20));
    expect(Math.max(...(await depths())), "the fault must come while all are under way").toBeLessThan(ROUND);
    await fault();
    throttle(Infinity);

    for (const { name, to } of flows) {
      const { bodies, stop } = await collect(to.client, `${name}.to`);
      const ofThisRound = () => withoutRepeats(bodies).filter((body) => Number(body) >= round * ROUND);
      await atLength(() => expect(bodies, `flow ${name}`).toContain(wanted.at(-1)));
      expect(ofThisRound(), `flow ${name}`).toEqual(wanted);
      await stop();
    }
  }
});
