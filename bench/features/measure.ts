import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { Broker } from "../brokers.ts";

export const WARMUP_SECONDS = 0.7;
/** Linux counts a process's time in hundredths of a second. */
const MICROSECONDS_PER_TICK = 10_000;

/** Starts some traffic, calls `count` with each number of messages that it has finished, and returns how to stop it. */
export type StartTraffic = (broker: Broker, count: (messages: number) => void) => Promise<() => Promise<unknown>>;

export interface Measurement {
  rate: number;
  /** The broker's processor time for each message, in all its threads. */
  microseconds: number;
}

export async function measure(traffic: StartTraffic, broker: Broker, seconds: number): Promise<Measurement> {
  let messages = 0;
  const stop = await traffic(broker, (count) => (messages += count));
  const read = async () => ({ used: await processorMicroseconds(broker.pid), messages, at: performance.now() });
  await sleep(WARMUP_SECONDS * 1000);
  const before = await read();
  await sleep(seconds * 1000);
  const after = await read();
  await stop();

  const finished = after.messages - before.messages;
  if (finished === 0) throw new Error(`no message got through ${broker.name} in ${seconds} s`);
  return {
    rate: finished / ((after.at - before.at) / 1000),
    microseconds: (after.used - before.used) / finished,
  };
}

/** Runs `step` again and again. Returns how to stop. */
export function repeat(step: () => Promise<unknown>): () => Promise<void> {
  const stopping = new AbortController();
  const running = (async () => {
    while (!stopping.signal.aborted) await step();
  })();
  return () => {
    stopping.abort();
    return running;
  };
}

export async function processorMicroseconds(pid: number): Promise<number> {
  const fields = (await readFile(`/proc/${pid}/stat`, "utf8")).split(") ")[1]!.split(" ");
  const [user, system] = fields.slice(11, 13);
  return (Number(user) + Number(system)) * MICROSECONDS_PER_TICK;
}
