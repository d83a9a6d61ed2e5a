import type { PeekedMessage, StreamProbe } from "./ends/stream-probe.ts";

/** How far the clocks of a cluster's nodes may differ before a stream is read again for nothing. */
const CLOCK_MARGIN_SECONDS = 2;
/** A stream without a message of some age says nothing, so this much silence means that it has none. */
const SILENCE_MILLISECONDS = 10_000;

/** The oldest message of a stream. It stands in for the id that RabbitMQ does not tell. */
export interface Head extends PeekedMessage {
  readonly seenAt: number;
}

export interface Remembered {
  readonly head: Head | undefined;
  /** Every message below this offset was in the stream at `savedAt`. */
  readonly offset: number;
  readonly savedAt: number;
}

/** Whether a stream that begins with `head` is another than the one remembered. */
export async function isAnotherStream(
  head: Head,
  { head: known, offset, savedAt }: Remembered,
  peek: (start: string, signal: AbortSignal) => ReturnType<StreamProbe["peek"]>,
): Promise<boolean> {
  if (head.offset >= offset) return false;
  if (known && head.offset < known.offset) return true;
  const isInPlace = head.offset === known?.offset;
  if (isInPlace && head.checksum !== known.checksum) return true;
  // It looks the same, or retention has moved it. But it must also be as old as the message that had its offset.
  const seconds = Math.floor((head.seenAt - (isInPlace ? known.seenAt : savedAt)) / 1000) - CLOCK_MARGIN_SECONDS;
  return seconds > 0 && (await peek(`${seconds}s`, AbortSignal.timeout(SILENCE_MILLISECONDS)))?.offset === head.offset;
}
