import { createHistogram } from "node:perf_hooks";
import { microseconds } from "./stamp.ts";

/** In milliseconds. */
export interface Percentiles {
  samples: number;
  p50: number;
  p95: number;
  p99: number;
  p999: number;
  max: number;
}

const SAMPLES_PER_SECOND = 20_000;

/** Times every message at low rates and an even sample at high ones, where timing all would slow the run. */
export class Latency {
  readonly #whole = createHistogram();
  readonly #recent = createHistogram();
  #stride = 1;
  #countdown = 1;

  offer(sentAt: number): void {
    if (--this.#countdown > 0) return;
    this.#countdown = this.#stride;
    this.#recent.record(Math.max(1, (microseconds() - sentAt) >>> 0));
  }

  adaptTo(messagesPerSecond: number): void {
    // Batches tend to have round sizes. An odd stride keeps the samples from always falling on the same place in one.
    this.#stride = Math.floor(messagesPerSecond / SAMPLES_PER_SECOND) | 1;
  }

  /** The latencies since the last call. */
  takeRecent(): Percentiles | undefined {
    const recent = summarize(this.#recent);
    this.#whole.add(this.#recent);
    this.#recent.reset();
    return recent;
  }

  whole(): Percentiles | undefined {
    this.takeRecent();
    return summarize(this.#whole);
  }

  reset(): void {
    this.#whole.reset();
    this.#recent.reset();
  }
}

function summarize(histogram: ReturnType<typeof createHistogram>): Percentiles | undefined {
  if (histogram.count === 0) return undefined;
  const at = (percentile: number): number => histogram.percentile(percentile) / 1000;
  return { samples: histogram.count, p50: at(50), p95: at(95), p99: at(99), p999: at(99.9), max: at(100) };
}
