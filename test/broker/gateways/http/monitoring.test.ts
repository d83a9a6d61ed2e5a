import { expect } from "vitest";
import { eventually } from "../../../support/client.ts";
import { apiAt, connect, scrape, test } from "../../../support/http.ts";

test("counts are current, for the queue, its channel, its exchange and the whole", async ({ api, client }) => {
  await client.declareBound("q", "amq.direct");
  for (const body of ["a", "bb", "ccc"]) await client.publish("amq.direct", "", body);
  await client.channel.prefetch(1);
  await new Promise((resolve) => client.channel.consume("q", resolve, { consumerTag: "worker" }));

  const lengths = { messages: 3, messages_ready: 2, messages_unacknowledged: 1 };
  const stats = { publish: 3, deliver: 1, deliver_get: 1, ack: 0 };
  const queue = (await api("GET queues/%2F/q")).body;
  expect(queue).toMatchObject({ ...lengths, consumers: 1, message_bytes_ready: 5, message_stats: stats });
  expect(queue.message_stats.publish_details.rate).toBeGreaterThan(0);
  expect(queue.consumer_details).toMatchObject([{ consumer_tag: "worker", prefetch_count: 1, active: true }]);
  expect((await api("GET exchanges/%2F/amq.direct")).body.message_stats).toMatchObject({
    publish_in: 3,
    publish_out: 3,
  });

  const channel = (await api(`GET channels/${encodeURIComponent(queue.consumer_details[0].channel_details.name)}`))
    .body;
  expect(channel).toMatchObject({ confirm: true, messages_unacknowledged: 1, message_stats: { ...stats, confirm: 3 } });
  const connection = (await api(`GET connections/${encodeURIComponent(channel.connection_details.name)}`)).body;
  expect(connection).toMatchObject({ user: "guest", channels: 1, client_properties: { product: "amqplib" } });
  expect(connection.recv_oct).toBeGreaterThan(100);

  await client.connection.close();
  expect((await api("GET overview")).body).toMatchObject({
    queue_totals: { messages_ready: 3, messages_unacknowledged: 0 },
    message_stats: stats,
    object_totals: { connections: 0, consumers: 0, queues: 1 },
    churn_rates: { connection_created: 1, connection_closed: 1, channel_closed: 1, queue_created: 1 },
  });
});

test("the metrics count messages, drops and syncs, and outlive a vhost", async ({ api, broker, client }) => {
  await client.declare('a"b\\c', { "x-max-length": 2 });
  await client.send('a"b\\c', ["a", "b", "c"], { persistent: true });
  await client.send("nowhere", ["d"]);
  await api("POST definitions/%2F", { queues: [{ name: "two\nlines" }] });
  const counters = {
    rabbitmq_global_messages_received_total: 4,
    rabbitmq_global_messages_confirmed_total: 4,
    rabbitmq_global_messages_routed_total: 3,
    'leveret_messages_dropped_total{reason="maxlen"}': 1,
    'leveret_messages_dropped_total{reason="unroutable"}': 1,
  };
  const metrics = await scrape(broker.metricsUrl!);
  expect(metrics).toMatchObject({ ...counters, rabbitmq_queue_messages_ready: 2, rabbitmq_connections: 1 });
  expect(metrics.leveret_journal_sync_seconds_sum).toBeGreaterThan(0);
  expect(metrics['leveret_journal_sync_seconds_bucket{le="+Inf"}']).toBe(metrics.leveret_journal_sync_seconds_count);
  expect(await scrape(broker.metricsUrl!, "/metrics/per-object")).toMatchObject({
    [String.raw`rabbitmq_queue_messages_ready{vhost="/",queue="a\"b\\c"}`]: 2,
    [String.raw`rabbitmq_queue_messages_ready{vhost="/",queue="two\nlines"}`]: 0,
  });

  await api("DELETE vhosts/%2F");
  expect(await scrape(broker.metricsUrl!)).toMatchObject({ ...counters, rabbitmq_queue_messages_ready: 0 });
});

test("the oldest message keeps its age across a restart, and passes it on when it leaves", async ({
  broker,
  start,
}) => {
  const dataDir = `${broker.dataDir}/second`;
  const first = await start({ dataDir });
  const client = await connect(first.amqpUrl);
  await client.declare("q");
  const before = Date.now();
  await client.send("q", ["old".repeat(100_000)], { persistent: true });
  const after = Date.now();
  await first.close();

  const { httpUrl, amqpUrl } = await start({ dataDir });
  const age = async () => (await apiAt(httpUrl!)("GET queues/%2F/q")).body.oldest_message_age * 1000;
  await eventually(async () => {
    const least = Date.now() - after;
    expect(await age()).toBeGreaterThanOrEqual(least - 1);
  });
  expect(await age()).toBeLessThanOrEqual(Date.now() - before + 1);

  const next = await connect(amqpUrl);
  const beforeNew = Date.now();
  await next.send("q", ["new"]);
  await next.take("q");
  expect(await age()).toBeLessThanOrEqual(Date.now() - beforeNew + 1);
});

test("the description's references and path parameters all resolve", async ({ api }) => {
  const { paths, components } = (await api("GET openapi.json")).body;
  const operations = Object.entries<object>(paths).flatMap(([path, byMethod]) =>
    Object.values(byMethod).map((each) => ({ path, ...each })),
  );
  expect(new Set(operations.map(({ operationId }) => operationId)).size).toBe(operations.length);
  for (const { path, parameters, responses } of operations) {
    const names = parameters.filter((each) => each.in === "path").map(({ name }) => `{${name}}`);
    expect(names).toEqual(path.match(/{\w+}/g) ?? []);
    expect(components.schemas).toHaveProperty(
      responses.default.content["application/json"].schema.$ref.split("/").at(-1),
    );
  }
  const { schema } = paths["/api/permissions/{vhost}/{user}"].put.requestBody.content["application/json"];
  expect(schema.required).toEqual(["configure", "write", "read"]);
});
