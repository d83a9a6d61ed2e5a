import type { Broker } from "./brokers.ts";
import type { NamedLoad } from "./named-load.ts";
import { perf, rate } from "./perf.ts";

const SLOWLY_WRITTEN = 200_000;
const LONG_STREAM_BYTES = 20e9;
const KILOBYTE = 1024;

export const STREAM_LOADS: NamedLoad[] = [
  protocolRate("stream-small", "stream protocol, 16 B, frames of 100", 3, 16),
  protocolRate("stream-kilobyte", "stream protocol, 1 KiB, frames of 100", 2, KILOBYTE),
  rate(
    "stream",
    "stream-amqp",
    "a stream over AMQP 0-9-1, confirmed and acked",
    15,
    "--queue-type stream --persistent --confirm 1000 --prefetch 1000 --ack 1",
  ),
  {
    name: "stream-replay",
    group: "stream",
    figures: [{ title: "replaying a stream written one message at a time", unit: "/s", target: { times: 10 } }],
    async measure(broker, _seconds, scale) {
      await run(broker, `--name slow --consumers 0 --confirm 1 --count ${SLOWLY_WRITTEN * scale}`);
      return [(await run(broker, "--name slow --publishers 0")).rates.consumed];
    },
  },
  {
    name: "stream-long",
    group: "stream",
    only: "leveret",
    figures: [
      { title: "peak memory with a stream of 20 GB", unit: "MB", target: { atMost: 200 } },
      { title: "first delivery after kill -9 with that stream", unit: "s", target: { atMost: 2 } },
    ],
    async measure(broker, _seconds, scale) {
      const count = Math.ceil((LONG_STREAM_BYTES * scale) / KILOBYTE);
      await run(broker, `--name long --consumers 0 --size ${KILOBYTE} --confirm 10000 --count ${count}`);
      const peak = await broker.megabytes("peak");
      await broker.kill();
      await broker.start();
      const { firstDeliveryMilliseconds } = await run(broker, "--name long --publishers 0 --count 1");
      return [peak, broker.startSeconds + firstDeliveryMilliseconds! / 1000];
    },
  },
];

function protocolRate(name: string, title: string, times: number, size: number): NamedLoad {
  const flags = `--size ${size} --confirm 10000 --under-way 10000 --warmup 1`;
  return {
    name,
    group: "stream",
    figures: [{ title, unit: "/s", target: { times } }],
    measure: async (broker, seconds) => [(await run(broker, `${flags} --duration ${seconds}`)).rates.consumed],
  };
}

function run(broker: Broker, flags: string): ReturnType<typeof perf> {
  return perf({ url: broker.streamUrl }, flags);
}
