import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import amqplib from "amqplib";
import { expect, onTestFinished, test, vi } from "vitest";
import { temporaryFolder } from "../support/operated.ts";
import { RawStomp } from "../support/raw-stomp.ts";
import { serve } from "../support/serve.ts";

const PUBLISHERS = 150;
const BODY = Buffer.alloc(3_000_000, "x");
const WATERMARK_BYTES = 300_000_000;

async function amqpPublisher({ amqpUrl }) {
  const channel = await (await amqplib.connect(amqpUrl)).on("error", () => {}).createChannel();
  return () => channel.sendToQueue("work", BODY);
}

async function stompPublisher(url: string) {
  const stomp = await RawStomp.logIn(url);
  return () => {
    for (const part of ["SEND\ndestination:/amq/queue/work\n\n", BODY, "\0"]) stomp.write(part);
  };
}

const PUBLISHER_OF = {
  AMQP: amqpPublisher,
  STOMP: ({ ready }) => stompPublisher(`stomp://127.0.0.1:${ready.stomp}`),
  WebSocket: ({ ready }) => stompPublisher(`ws://127.0.0.1:${ready.ws}/ws`),
};

test.for([
  ["AMQP", 2],
  ["STOMP", 1],
  ["WebSocket", 1],
] as const)("%s publishers that send more than the watermark at once all get through", async ([protocol, rounds]) => {
  const folder = await temporaryFolder();
  const file = join(folder, "rabbitmq.conf");
  await writeFile(file, `vm_memory_high_watermark.absolute = ${WATERMARK_BYTES}\n`);
  const broker = await serve(join(folder, "data"), { flags: ["--config", file] });
  onTestFinished(() => broker.stop("SIGKILL").then(() => {}));
  const channel = await (await amqplib.connect(broker.amqpUrl)).on("error", () => {}).createChannel();
  await channel.assertQueue("work");
  await channel.prefetch(10);
  let wholeCount = 0;
  await channel.consume("work", (message) => {
    if (message!.content.equals(BODY)) wholeCount++;
    channel.ack(message!);
  });

  const publishers = await Promise.all(Array.from({ length: PUBLISHERS }, () => PUBLISHER_OF[protocol](broker)));
  for (let round = 0; round < rounds; round++) for (const publish of publishers) publish();

  await vi.waitFor(() => expect(wholeCount).toBe(rounds * PUBLISHERS), { timeout: 120_000 });
  const alarms = () => broker.logs.filter(({ alarm }) => alarm === "memory");
  await vi.waitFor(() => expect(alarms().length % 2).toBe(0), { timeout: 30_000 });
  const status = await readFile(`/proc/${broker.child.pid}/status`, "utf8");
  expect(Number(/VmHWM:\s*(\d+)/.exec(status)![1]) * 1024).toBeLessThan(2 * WATERMARK_BYTES);
});
