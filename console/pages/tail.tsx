import { useEffect, useState } from "preact/hooks";
import type { TailedMessageJson, TailLineJson } from "../../src/gateways/http/answers.ts";
import { send } from "../api.ts";
import { parseExactly } from "../exact-json.ts";
import { count, counted } from "../format.ts";
import { withQuery } from "../message-search.ts";
import { FilterForm, useMessageFilter } from "../parts/message-filter.tsx";
import { Badge, Problem } from "../parts/page.tsx";
import { MessageView } from "./message.tsx";

const MESSAGES_SHOWN = 100;
/** A busy tail gives thousands of messages in a second, so the page is drawn only so often. */
const DRAW_MILLISECONDS = 250;

interface Seen {
  /** Newest first. */
  readonly messages: readonly { number: number; message: TailedMessageJson }[];
  readonly total: number;
  readonly skipped: number;
  readonly hasGap?: boolean;
  readonly isWatching?: boolean;
  readonly error?: string;
}

const NOTHING: Seen = { messages: [], total: 0, skipped: 0 };

/** Shows messages as they pass the queue or exchange at `base`. */
export function Tail({ base }: { base: string }) {
  const resource = withQuery(`${base}/tail`, useMessageFilter());
  return (
    <>
      <FilterForm verb="Filter" />
      <Feed key={resource} resource={resource} />
    </>
  );
}

function Feed({ resource }: { resource: string }) {
  const [seen, setSeen] = useState(NOTHING);
  const [isPaused, setPaused] = useState(false);
  useEffect(() => {
    if (isPaused) return undefined;
    const stopping = new AbortController();
    let latest: Seen = { ...seen, isWatching: false, error: undefined };
    const timer = setInterval(() => setSeen(latest), DRAW_MILLISECONDS);
    const fail = ({ message }: Error): void => {
      if (stopping.signal.aborted) return;
      setSeen((latest = { ...latest, error: latest.error ?? message }));
      setPaused(true);
    };
    follow(resource, stopping.signal, (lines) => {
      latest = lines.reduce(withLine, { ...latest, isWatching: true });
    }).catch(fail);
    return () => {
      stopping.abort();
      clearInterval(timer);
    };
  }, [isPaused]);

  const { messages, total, skipped, hasGap, isWatching, error } = seen;
  const summary = [
    `${isPaused ? "Paused" : isWatching ? "Watching" : "Starting"}: ${counted(total, "message")} seen.`,
    total > messages.length && `The last ${messages.length} are shown.`,
    skipped > 0 && `${count(skipped)} more came too fast: add a filter.`,
    hasGap && "A node was not watched for a while.",
  ];
  return (
    <section aria-label="Tail">
      <div class="heading">
        <span class="quiet">{summary.filter(Boolean).join(" ")}</span>
        <button onClick={() => setPaused(!isPaused)}>{isPaused ? "Resume" : "Pause"}</button>
      </div>
      {error && <Problem>The tail has stopped: {error}</Problem>}
      {messages.length === 0 ? (
        <p class="empty">Messages appear here as they pass. Watching takes none, and holds nobody back.</p>
      ) : (
        <ul class="card messages placed">
          {messages.map(({ number, message }) => (
            <li key={number}>
              <span class="place">
                <span class="quiet">{new Date(message.at).toLocaleTimeString()}</span>
                <Badge>{message.event}</Badge>
              </span>
              <MessageView message={message} />
            </li>
          ))}
        </ul>
      )}
    </section>
  );
}

function withLine(seen: Seen, line: TailLineJson): Seen {
  if (line.event === "error") return { ...seen, error: line.reason };
  if (line.event === "skipped")
    return { ...seen, skipped: seen.skipped + (line.count ?? 0), hasGap: seen.hasGap || line.count === null };
  const messages = [{ number: seen.total, message: line }, ...seen.messages.slice(0, MESSAGES_SHOWN - 1)];
  return { ...seen, messages, total: seen.total + 1 };
}

/** A tail has no end of its own, so this always rejects. */
async function follow(resource: string, signal: AbortSignal, take: (lines: TailLineJson[]) => void): Promise<never> {
  const { body } = await send("GET", resource);
  let rest = "";
  const write = (text: string): void => {
    const lines = (rest + text).split("\n");
    rest = lines.pop()!;
    take(lines.filter(Boolean).map((line) => parseExactly(line) as TailLineJson));
  };
  await body!
    .pipeThrough(new TextDecoderStream())
    .pipeTo(new WritableStream({ write }), { signal })
    .catch(() => {});
  throw new Error("the connection to the broker was lost");
}
