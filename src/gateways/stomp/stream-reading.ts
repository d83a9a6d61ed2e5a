import { quote } from "../../protocols/stomp/errors.ts";
import type { Reading, StreamStart } from "../../stream/reading.ts";
import { parseStart } from "../../vhost/stream-start.ts";
import type { HeadersOf } from "./headers.ts";
import { Refusal } from "./refusal.ts";

/** What a SUBSCRIBE asks of a stream. */
export function readingOf(headers: HeadersOf<"SUBSCRIBE">, now: number): Reading {
  return {
    start: startOf(headers["x-stream-offset"] ?? "next", now),
    filterValues: headers["x-stream-filter"]?.split(","),
    matchesUnfiltered: headers["x-stream-match-unfiltered"],
  };
}

function startOf(text: string, now: number): StreamStart {
  const [, kind, digits] = /^(offset|timestamp)=(\d+)$/.exec(text) ?? [];
  if (kind !== undefined) return kind === "offset" ? { offset: Number(digits) } : { time: Number(digits) * 1000 };
  const start = parseStart(text, now);
  if (start !== undefined) return start;
  const forms = "first, last, next, offset=N, timestamp=SECONDS or an age such as 1h";
  throw new Refusal("Invalid header", `x-stream-offset must be ${forms}, and not ${quote(text)}`);
}
