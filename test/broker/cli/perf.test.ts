import amqplib from "amqplib";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { parseAddress } from "../../../src/cli/perf/address.ts";
import { AmqpDriver } from "../../../src/cli/perf/amqp/amqp-driver.ts";
import { perfCommand } from "../../../src/cli/perf/command.ts";
import { runLoad } from "../../../src/cli/perf/run.ts";
import { startBroker } from "../../../src/index.ts";
import { loadOf } from "../../support/perf.ts";
import { freePorts } from "../../support/rabbitmq.ts";

let broker;
beforeAll(async () => {
  broker = await startBroker();
});
afterAll(() => broker.close());

/** Runs the command in this process, and collects what a user would see. */
async function perf(flags: string) {
  const output = vi.spyOn(console, "log").mockImplementation(() => {});
  const errors = vi.spyOn(console, "error").mockImplementation(() => {});
  try {
    await perfCommand().parseAsync(["--url", broker.amqpUrl, ...flags.split(" ")], { from: "user" });
    return { status: process.exitCode, output: output.mock.calls.join("\n"), errors: errors.mock.calls.join("\n") };
  } finally {
    process.exitCode = undefined;
    vi.restoreAllMocks();
  }
}

async function resultOf(flags: string) {
  const { status, output, errors } = await perf(`--json ${flags}`);
  expect({ status, errors }).toEqual({ status: 0, errors: "" });
  return JSON.parse(output);
}

async function openChannel() {
  const connection = await amqplib.connect(broker.amqpUrl);
  onTestFinished(() => connection.close());
  return (await connection.createConfirmChannel()).on("error", () => {});
}

test.each([
  ["--count 50000", { published: 50_000, consumed: 50_000 }],
  ["--count 3000 --persistent --confirm 100 --ack 7 --prefetch 50", { confirmed: 3000, consumed: 3000 }],
  ["--count 3000 --publishers 3 --queues 4 --consumers 9 --ack 1 --properties", { consumed: 3000 }],
  ["--count 1000 --exchange direct --queues 3 --confirm 10", { confirmed: 1000, consumed: 1000 }],
  ["--count 1000 --exchange topic --queues 3 --bindings 20", { consumed: 1000 }],
  ["--count 1000 --exchange fanout --queues 3 --under-way 10", { published: 1000, consumed: 3000 }],
  ["--count 10 --size 1000000 --ack 1", { consumed: 10 }],
])("perf %s passes its check", async (flags, counts) => {
  const result = await resultOf(flags);
  expect(result).toMatchObject({ ok: true, counts });
  expect(result.latency.samples).toBeGreaterThan(0);
});

test("a timed run shows live rates, and publishes no faster than asked", async () => {
  const startedAt = performance.now();
  const { status, output } = await perf("--rate 200 --duration 1.1");
  expect(status).toBe(0);
  expect(output).toMatch(/^ +\d+ s +published +\d+\/s +consumed +\d+\/s/);
  expect(output).toContain("order and count are right");
  const published = Number(/published .* \(([\d,]+) in all\)/.exec(output)[1].replace(",", ""));
  expect(published).toBeGreaterThan(0);
  expect(published).toBeLessThanOrEqual(Math.ceil((performance.now() - startedAt) * 0.2));
});

test("a named backlog is kept for another run to drain, and every message is acknowledged", async () => {
  await resultOf("--name backlog --consumers 0 --count 1000");
  expect(await resultOf("--name backlog --publishers 0 --ack 300")).toMatchObject({ counts: { consumed: 1000 } });
  expect(await resultOf("--name backlog --publishers 0")).toMatchObject({ counts: { consumed: 0 } });
});

test("an unnamed run deletes its queue, and a named one leaves the user's queue of that name alone", async () => {
  const channel = await openChannel();
  await channel.assertQueue("orders");
  channel.sendToQueue("orders", Buffer.from("mine"));
  await channel.waitForConfirms();
  await resultOf("--name orders --delete --count 10");
  expect(await channel.checkQueue("orders")).toMatchObject({ messageCount: 1 });

  const { load } = await resultOf("--count 10");
  await expect(channel.checkQueue(`leveret-perf.${load.name}.0000`)).rejects.toThrow("NOT_FOUND");
});

test("another client reads the properties, which differ from one message to the next", async () => {
  await resultOf("--name properties --consumers 0 --count 2 --size 100 --properties --persistent");
  const channel = await openChannel();
  const first = await channel.get("leveret-perf.properties.0000");
  const second = await channel.get("leveret-perf.properties.0000");
  expect(first.content).toHaveLength(100);
  expect(first.properties).toMatchObject({ contentType: "application/octet-stream", deliveryMode: 2 });
  const varying = ({ properties }) => [properties.messageId, properties.headers.trace, properties.headers.order];
  expect(new Set([...varying(first), ...varying(second)]).size).toBe(6);
});

test.each([
  ["lost", [0, 2], "1 missing"],
  ["reordered", [0, 2, 1], "1 out of order"],
  ["repeated", [0, 1, 2, 2], "1 duplicated, 1 out of order"],
])("a %s message fails the check", async (name, order, fault) => {
  await resultOf(`--name ${name} --consumers 0 --count 3`);
  const queue = `leveret-perf.${name}.0000`;
  const channel = await openChannel();
  const messages = [];
  while (messages.length < 3) messages.push(await channel.get(queue, { noAck: true }));
  for (const index of order) channel.sendToQueue(queue, messages[index].content);
  await channel.waitForConfirms();

  expect(await perf(`--name ${name} --publishers 0`)).toMatchObject({
    status: 1,
    errors: `error: the check failed: ${fault}`,
  });
});

test.each([1, 0])("with %i consumers, a message that never arrives is reported as missing", async (consumers) => {
  const load = loadOf(`--count 100 --timeout 2 --consumers ${consumers}`);
  class LossyDriver extends AmqpDriver {
    async openPublisher(listener) {
      const link = await super.openPublisher(listener);
      return { ...link, write: (messages) => link.write(messages.subarray(link.template.bytes.length)) };
    }
  }
  const result = await runLoad(load, (onFailure) => new LossyDriver(parseAddress(broker.amqpUrl), load, onFailure));
  expect(result).toMatchObject({ ok: false, faults: { missing: 1 } });
});

test("a queue deleted during a run ends it with one line", async () => {
  await resultOf("--name doomed --count 1");
  const channel = await openChannel();
  const running = perf("--name doomed --rate 100 --duration 50");
  await expect
    .poll(() => channel.checkQueue("leveret-perf.doomed.0000"), { timeout: 30_000 })
    .toMatchObject({ consumerCount: 1 });
  await channel.deleteQueue("leveret-perf.doomed.0000");
  expect(await running).toMatchObject({
    status: 1,
    errors: expect.stringMatching(/^error: .*cancelled a consumer.*$/),
  });
});

test("a refused connection and a wrong password each give one line", async () => {
  const { closed } = await freePorts("closed");
  expect(await perf(`--url amqp://127.0.0.1:${closed}`)).toMatchObject({
    status: 1,
    errors: expect.stringMatching(/^error: 127.0.0.1:\d+: connection refused.*$/),
  });

  vi.stubEnv("LEVERET_PERF_PASSWORD", "wrong");
  onTestFinished(() => vi.unstubAllEnvs());
  expect(await perf(`--url amqp://guest@${new URL(broker.amqpUrl).host}`)).toMatchObject({
    status: 1,
    errors: expect.stringMatching(/^error: .*login refused for "guest".*$/),
  });
});
