import { once } from "node:events";
import { connect as dial, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { atLength, text } from "../../support/client.ts";
import { depth, fill, numbers, useBrokers } from "./fixture.ts";

const { api, connect, migrate, kill, start, amqpUrl } = useBrokers();
const BACKLOG = 30_000;
const QUEUES = { classic: {}, quorum: { "x-queue-type": "quorum" } };

/** Publishes numbered messages until stopped, and connects again when its broker comes back. */
function keepPublishing(vhost: string, queue: string, first: number) {
  const traffic = { side: "rabbitmq", isRunning: true, confirmed: [], next: first };
  const ended = (async () => {
    while (traffic.isRunning) {
      const { side } = traffic;
      try {
        const client = await connect(side as never, vhost);
        while (traffic.isRunning && traffic.side === side) {
          const body = `${traffic.next++}`;
          if ((await client.publish("", queue, body, { persistent: true })) === "ack") traffic.confirmed.push(body);
          await sleep(5);
        }
        await client.connection.close();
      } catch {
        await sleep(100);
      }
    }
  })();
  return Object.assign(traffic, { stop: () => ((traffic.isRunning = false), ended) });
}

test("kills of the command, of Leveret and of RabbitMQ lose nothing and reorder nothing", async () => {
  await api("rabbitmq", "PUT", "vhosts/kills");
  const old = await connect("rabbitmq", "kills");
  for (const [name, table] of Object.entries(QUEUES)) await fill(old, await old.declare(name, table), numbers(BACKLOG));
  await old.connection.close();
  const publishers = Object.keys(QUEUES).map((name) => keepPublishing("kills", name, BACKLOG));
  const arrived = async () =>
    (await api("leveret", "GET", "queues/kills")).reduce((sum, queue) => sum + queue.messages, 0);
  const untilMoreArrive = async () => {
    const before = await arrived().catch(() => 0);
    await vi.waitFor(async () => expect(await arrived()).toBeGreaterThan(before + 1000), {
      timeout: 60_000,
      interval: 5,
    });
  };

  for (const signal of ["SIGKILL", "SIGINT", "SIGKILL"] as const) {
    const doomed = migrate(["--vhost", "kills", "--yes"]);
    await untilMoreArrive();
    doomed.child.kill(signal);
    expect((await doomed.ended).code).toBe(signal === "SIGINT" ? 1 : null);
  }
  const run = migrate(["--vhost", "kills", "--yes", "--follow"]);
  for (const side of ["leveret", "rabbitmq"] as const) {
    await untilMoreArrive();
    expect(await arrived()).toBeLessThan(2 * BACKLOG);
    await kill(side);
    await start(side);
  }
  await untilMoreArrive();
  await Promise.all(publishers.map(({ stop }) => stop()));
  expect(await run.ended).toMatchObject({ code: 0, output: expect.stringContaining("RabbitMQ has 0,") });

  const here = await connect("leveret", "kills");
  for (const [index, name] of Object.keys(QUEUES).entries()) {
    const [total, messages] = [await depth(here, name), []];
    await here.channel.consume(name, (message) => messages.push(message), { noAck: true });
    await atLength(() => expect(messages.length).toBe(total));
    const seen = new Set<string>();
    const unmarked = messages.filter(
      (message) => seen.size === seen.add(text(message)).size && !message.fields.redelivered,
    );
    expect(unmarked.map(text)).toEqual([]);
    expect([...numbers(BACKLOG), ...publishers[index].confirmed].filter((body) => !seen.has(body))).toEqual([]);
    const steps = [...seen].map((body, at, all) => [name, all[at - 1], body]);
    expect(steps.filter(([, before, body]) => Number(body) < Number(before))).toEqual([]);
    // Each of the four kills can repeat one window.
    expect(total - seen.size).toBeLessThanOrEqual(4000);
  }
});

test("a link that fails on the command's side first reorders nothing", async () => {
  await api("rabbitmq", "PUT", "vhosts/link");
  const old = await connect("rabbitmq", "link");
  await fill(old, await old.declare("q"), numbers(3000));
  let hasFailed = false;
  const relay = createServer((near) => {
    const far = dial(Number(new URL(amqpUrl("rabbitmq", "link")).port), "127.0.0.1");
    for (const socket of [near, far]) socket.on("error", () => {});
    near.pipe(far);
    far.on("data", (bytes) => {
      if (hasFailed || far.bytesRead < 5000) return void near.write(bytes);
      hasFailed = true;
      near.destroy();
      // RabbitMQ learns of the failure this much later.
      setTimeout(() => far.destroy(), 4000);
    });
  });
  onTestFinished(() => void relay.close());
  await once(relay.listen(0, "127.0.0.1"), "listening");
  const words = ["--vhost", "link", "--yes", "--from-amqp", `amqp://127.0.0.1:${relay.address().port}`];
  expect(await migrate(words).ended).toMatchObject({ code: 0 });
  expect(hasFailed).toBe(true);
  expect([...new Set(await (await connect("leveret", "link")).drain("q"))]).toEqual(numbers(3000));
});

test("clients switch one by one while a retry loop runs, and following ends after the last publisher", async () => {
  await api("rabbitmq", "PUT", "vhosts/live");
  const old = await connect("rabbitmq", "live");
  const to = (queue) => ({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue });
  await old.declare("work", to("wait"));
  await old.declare("wait", { "x-message-ttl": 1500, ...to("work") });
  const done = new Set<string>();
  /** Every third message fails twice. */
  const work = async ({ channel }) => {
    await channel.prefetch(20);
    await channel.consume("work", (message) => {
      const failures = message.properties.headers?.["x-death"]?.find(({ reason }) => reason === "rejected")?.count ?? 0;
      if (Number(text(message)) % 3 === 0 && failures < 2) return channel.reject(message, false);
      done.add(text(message));
      channel.ack(message);
    });
  };
  await work(old);
  const publisher = keepPublishing("live", "work", 0);
  await atLength(() => expect(done.size).toBeGreaterThan(50));

  const run = migrate(["--vhost", "live", "--yes", "--follow"]);
  await atLength(() => expect(run.output).toContain("Following what arrives"));
  // As Symfony does, this queue expires soon after its message.
  await old.declare("late", { "x-message-ttl": 15_000, "x-expires": 17_000, ...to("work") });
  await fill(old, "late", ["-1"]);
  await work(await connect("leveret", "live"));
  await old.connection.close();
  await atLength(() => expect(run.output).toMatch(/Copied queue 'late'/));
  await atLength(() => expect(run.output).toMatch(/Waiting for: user 'guest'/));
  expect(run.child.exitCode).toBe(null);
  publisher.side = "leveret";
  expect(await run.ended).toMatchObject({ code: 0, output: expect.stringContaining("RabbitMQ has 0,") });
  await publisher.stop();
  await atLength(() => expect(["-1", ...publisher.confirmed].filter((body) => !done.has(body))).toEqual([]));
});
