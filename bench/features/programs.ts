import { spawn } from "node:child_process";
import { once } from "node:events";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { connect } from "amqplib";
import type * as Leveret from "../../src/index.ts";
import { exited } from "../../test/support/rabbitmq.ts";
import { requirePackages } from "../../test/support/system-packages.ts";
import { repeat, type StartTraffic } from "./measure.ts";

/** A work queue as the tutorials write it: JSON, persistent, confirms awaited in batches, and each job acked. */
async function workQueue(url: string, count: (messages: number) => void): Promise<() => Promise<void>> {
  const [producer, worker] = [await connect(url, { noDelay: true }), await connect(url, { noDelay: true })];
  const [sending, receiving] = [await producer.createConfirmChannel(), await worker.createChannel()];
  const { queue } = await sending.assertQueue("amqplib-jobs");
  await receiving.prefetch(200);
  const { consumerTag } = await receiving.consume(queue, (message) => {
    JSON.parse(message!.content.toString());
    receiving.ack(message!);
    count(1);
  });
  let order = 0;
  const stop = repeat(() => {
    for (let left = 150; left > 0; left--) {
      const job = JSON.stringify({ order: order++, customer: "Ann Example", items: ["tea", "scones"] });
      sending.sendToQueue(queue, Buffer.from(job), { persistent: true, contentType: "application/json" });
    }
    return sending.waitForConfirms();
  });
  return async () => {
    await stop();
    await receiving.cancel(consumerTag);
    await sending.deleteQueue(queue);
    await Promise.all([producer.close(), worker.close()]);
  };
}

export const amqplib: StartTraffic = ({ url }, count) => workQueue(url, count);

/** RabbitMQ cannot be embedded, so it stays in a process of its own. */
export const embedded: StartTraffic = async (broker, count) => {
  if (broker.name === "rabbitmq") return amqplib(broker, count);
  const { startBroker } = (await import(resolve("dist/index.js"))) as typeof Leveret;
  const inner = await startBroker({ dataDir: join(broker.folder, "embedded") });
  const stop = await workQueue(inner.amqpUrl, count);
  return () => stop().then(() => inner.close());
};

export const pika: StartTraffic = async ({ url }, count) => {
  requirePackages("python3-pika");
  const child = spawn("/usr/bin/python3", ["bench/features/work_queue.py", url], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const lines = createInterface(child.stdout).on("line", (line) => count(Number(line)));
  await Promise.race([once(lines, "line"), exited(child)]);
  return () => {
    child.kill();
    return exited(child);
  };
};
