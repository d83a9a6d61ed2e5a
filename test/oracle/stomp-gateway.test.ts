import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startBroker } from "../../src/index.ts";
import { startRabbitMq } from "../support/rabbitmq.ts";
import { type Frame, RawStomp } from "../support/raw-stomp.ts";
import { SCRIPTS } from "./stomp-scripts.ts";

/** Nothing marks the end of a broker's answers to a frame but silence. */
const QUIET_MILLISECONDS = 150;

let rabbit;
let leveret;
beforeAll(async () => {
  [rabbit, leveret] = await Promise.all([
    startRabbitMq({ plugins: ["rabbitmq_stomp"] }),
    startBroker({ stompPort: 0 }),
  ]);
}, 120_000);
afterAll(() => Promise.all([rabbit?.stop(), leveret?.close()]));

/** Leaves out what is made up anew each time, and the wording of errors other than AMQP's. */
function normalise({ command, headers, body }: Frame) {
  const { "content-length": _, ...kept } = headers;
  for (const name of ["server", "session", "message-id", "ack"]) if (name in kept) kept[name] = "*";
  const isOwnWording = command === "ERROR" && !/^[a-z_]+$/.test(headers.message!);
  return JSON.parse(
    JSON.stringify({ command, headers: kept, body: isOwnWording ? "*" : body }).replaceAll(/amq\.gen-[\w-]+/g, "*"),
  );
}

async function play(address: string, script: string[]) {
  const client = await RawStomp.dial(address);
  const transcript: unknown[] = [];
  let latest: Record<string, string> = {};
  for (const frame of script) {
    client.send(
      frame.replace("$ack", latest.ack!).replace("$id", latest["message-id"]!).replace("$reply", latest["reply-to"]!),
    );
    await sleep(QUIET_MILLISECONDS);
    const answers = client.frames.splice(0);
    latest = answers.findLast(({ command }) => command === "MESSAGE")?.headers ?? latest;
    transcript.push({ frame, answers: answers.map(normalise), isClosed: client.isClosed });
  }
  return transcript;
}

test.for(Object.entries(SCRIPTS))("Leveret answers as RabbitMQ does: %s", async ([, script]) => {
  const [ours, theirs] = await Promise.all(
    [leveret.stompUrl, `stomp://127.0.0.1:${rabbit.stompPort}`].map((address) => play(address, script)),
  );
  expect(ours).toEqual(theirs);
});
