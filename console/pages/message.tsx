import { useState } from "preact/hooks";
import type { FoundMessageJson, JsonTable, MessageJson, TailedMessageJson } from "../../src/gateways/http/answers.ts";
import { path } from "../api.ts";
import { asText, bytes, duration, exchangeLabel, moment } from "../format.ts";
import { Name } from "../parts/links.tsx";
import { Badge, Facts } from "../parts/page.tsx";
import { MessageBody } from "./message-body.tsx";

interface Shown {
  /** Browsed, found or tailed. */
  readonly message: MessageJson & Partial<FoundMessageJson & TailedMessageJson>;
  /** The resource of the queue or exchange that keeps it. */
  readonly base?: string;
}

const FATES = new Map([
  ["rejected", "A consumer rejected it"],
  ["expired", "It expired"],
  ["maxlen", "It was pushed out by the length limit"],
  ["delivery_limit", "It reached the delivery limit"],
]);

export function MessageView({ message, base }: Shown) {
  const [isOpen, setOpen] = useState(false);
  const [last] = deathsOf(message);
  const timing = describeTiming(message);
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <b title={message.routing_key}>
          <Name of={message.routing_key || "(no key)"} />
        </b>
        <code class="quiet">{message.payload_encoding === "string" ? message.payload.slice(0, 200) : "binary"}</code>
        {last && <Badge tone="warning">{asText(last.reason).replace("_", " ")}</Badge>}
        <span class="quiet">{bytes(message.payload_bytes)}</span>
        {timing && <span class="quiet">{timing}</span>}
      </summary>
      {isOpen && <Contents message={message} base={base} />}
    </details>
  );
}

function describeTiming({
  due_at: due,
  enqueued_at: arrived,
  dropped_at: dropped,
}: Shown["message"]): string | undefined {
  const span = (milliseconds: number): string => duration(Math.max(0, milliseconds) / 1000);
  const since = arrived ?? dropped;
  if (due) return `due in ${span(due - Date.now())}`;
  return since ? `${span(Date.now() - since)} ago` : undefined;
}

function Contents({ message, base }: Shown) {
  const { id, queues, user, connection } = message;
  const { headers = {}, ...properties } = message.properties;
  const passage = { "Routed to": queues && (queues.join(", ") || "no queue"), User: user, Connection: connection };
  const deaths = deathsOf(message);
  const times = {
    Arrived: message.enqueued_at,
    Expires: message.expires_at,
    Due: message.due_at,
    Dropped: message.dropped_at,
  };
  const asFacts = (table: JsonTable) => Object.entries(table).map(([name, value]) => [name, asText(value)] as const);
  const ownHeaders = asFacts(headers).filter(
    ([name]) => deaths.length === 0 || !/^x-(?:death$|(?:first|last)-death-)/.test(name),
  );
  return (
    <div class="columns">
      {message.state === "dropped" ? (
        <p class="quiet">The body of a dropped message is not kept.</p>
      ) : (
        <MessageBody message={message} resource={base && id && base + path`/messages/${id}/body`} />
      )}
      <section>
        {deaths.length > 0 && (
          <>
            <h3>What happened to it</h3>
            <ol>
              {deaths.toReversed().map((death) => (
                <Death of={death} />
              ))}
            </ol>
          </>
        )}
        <h3>Properties</h3>
        <Facts
          of={[
            ["Exchange", exchangeLabel(message.exchange)],
            ["Routing key", message.routing_key],
            ["Redelivered", message.redelivered ? "yes" : "no"],
            ...Object.entries(times).flatMap(([label, time]) => (time ? [[label, moment(time)] as const] : [])),
            ...Object.entries(passage).filter(([, value]) => value),
            ...asFacts(properties),
          ]}
        />
        {ownHeaders.length > 0 && (
          <>
            <h3>Headers</h3>
            <Facts of={ownHeaders} />
          </>
        )}
      </section>
    </div>
  );
}

/** The entries of the `x-death` header, newest first. A publisher can put anything there, so its shape is checked. */
function deathsOf({ properties }: MessageJson): JsonTable[] {
  const deaths: unknown = properties.headers?.["x-death"];
  const isDeath = (each: JsonTable | null): boolean =>
    typeof each?.reason === "string" && typeof each.queue === "string";
  return Array.isArray(deaths) && deaths.every(isDeath) ? (deaths as JsonTable[]) : [];
}

function Death({ of: { reason, queue, count, time, exchange, "routing-keys": keys } }: { of: JsonTable }) {
  return (
    <li>
      It came to <b>{asText(queue)}</b> from the exchange <b>{exchangeLabel(asText(exchange))}</b> with the key{" "}
      <code>{[keys].flat().map(asText).join(", ")}</code>. {FATES.get(asText(reason)) ?? asText(reason)}
      {typeof count === "number" && count > 1 && ` ${count} times, first`}
      {typeof time === "number" && ` on ${moment(time * 1000)}`}.
    </li>
  );
}
