import { Command, InvalidArgumentError, Option } from "commander";
import { positiveNumber, wholeNumber } from "./flag-values.ts";
import { EXCHANGE_TYPES, type Flags, MAX_ROUTES, MIN_BODY_BYTES } from "./load.ts";

const MAX_BODY_BYTES = 128 * 2 ** 20;
const MAX_CONNECTIONS = 10_000;

/** Only the flags are defined here. The generator is loaded when it runs, so other commands do not pay for it. */
export function perfCommand(): Command {
  return new Command("perf")
    .description("measure the rate and latency of any broker, and check order and count")
    .addOption(
      new Option(
        "--url <url>",
        "amqp://, stomp://, ws://, mqtt:// or rabbitmq-stream://, or the same with TLS; LEVERET_PERF_PASSWORD can hold the password",
      )
        .env("LEVERET_PERF_URL")
        .default("amqp://127.0.0.1:5672"),
    )
    .option("--amqp10", "publish and consume in AMQP 1.0")
    .option("--consumer-url <url>", "another node for the consumers (default: the same)")
    .optionsGroup("Shape:")
    .option("--publishers <number>", "0 drains a backlog", wholeNumber(0, MAX_CONNECTIONS), 1)
    .option("--consumers <number>", "0 fills a backlog (default: one per queue)", wholeNumber(0, MAX_CONNECTIONS))
    .option("--queues <number>", "publishers send to each in turn", wholeNumber(1, MAX_ROUTES), 1)
    .addOption(new Option("--queue-type <type>").choices(["classic", "quorum", "stream"]).default("classic"))
    .addOption(new Option("--exchange <type>").choices(EXCHANGE_TYPES).default("default"))
    .option("--bindings <number>", "of a direct or topic exchange (default: one per queue)", wholeNumber(1, MAX_ROUTES))
    .option("--name <name>", "use the queues leveret-perf.NAME.*, and keep them for a later run", runName)
    .option("--delete", "delete the queues of --name afterwards", false)
    .optionsGroup("Messages:")
    .option("--size <bytes>", "of each body", wholeNumber(MIN_BODY_BYTES, MAX_BODY_BYTES), MIN_BODY_BYTES)
    .option("--persistent", "ask the broker to store messages", false)
    .option("--properties", "add a content type, a timestamp, and an id and two headers that vary", false)
    .optionsGroup("Flow:")
    .option("--rate <number>", "messages a second from all publishers (default: no limit)", positiveNumber)
    .option("--confirm <number>", "use confirms, with at most this many unconfirmed per publisher", wholeNumber(1))
    .option("--ack <number>", "send one ack per this many messages (default: automatic ack)", wholeNumber(1))
    .option("--prefetch <number>", "unacked messages per consumer (default: no limit)", wholeNumber(1, 65_535))
    .option("--under-way <number>", "most messages published and not yet consumed", wholeNumber(1), 20_000)
    .option("--batch <number>", "most messages in a frame of the stream protocol (default: 100)", wholeNumber(1))
    .optionsGroup("Run:")
    .option("--duration <seconds>", "how long to measure (default: 10)", positiveNumber)
    .option("--warmup <seconds>", "run this long before measuring", positiveNumber)
    .addOption(
      new Option("--count <number>", "stop after this many messages")
        .argParser(wholeNumber(1))
        .conflicts(["duration", "warmup"]),
    )
    .option("--timeout <seconds>", "give up when the broker does nothing for this long", positiveNumber, 30)
    .option("--json", "print only the result, as JSON", false)
    .action(async (flags: Flags) => {
      const { perf } = await import("./perf.ts");
      process.exitCode = await perf(flags);
    });
}

function runName(text: string): string {
  if (/^[\w-]{1,100}$/.test(text)) return text;
  throw new InvalidArgumentError("Use up to 100 ASCII letters, digits, hyphens and underscores.");
}
