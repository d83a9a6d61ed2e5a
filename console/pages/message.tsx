import { useState } from "preact/hooks";
import type { BrowsedMessageJson, JsonTable } from "../../src/gateways/http/answers.ts";
import { asText, bytes, duration, exchangeLabel, hexDump, indentJson, moment } from "../format.ts";
import { Badge, Facts } from "../parts/page.tsx";

const FATES = new Map([
  ["rejected", "A consumer rejected it"],
  ["expired", "It expired"],
  ["maxlen", "It was pushed out by the length limit"],
  ["delivery_limit", "It reached the delivery limit"],
]);

export function MessageView({ message }: { message: BrowsedMessageJson }) {
  const [isOpen, setOpen] = useState(false);
  const [last] = deathsOf(message);
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <b>{message.routing_key || "(no key)"}</b>
        <code class="quiet">{message.payload_encoding === "string" ? message.payload.slice(0, 200) : "binary"}</code>
        {last && <Badge tone="warning">{asText(last.reason).replace("_", " ")}</Badge>}
        <span class="quiet">{bytes(message.payload_bytes)}</span>
        {message.enqueued_at && (
          <span class="quiet">{duration(Math.max(0, Date.now() - message.enqueued_at) / 1000)} ago</span>
        )}
      </summary>
      {isOpen && <Contents message={message} />}
    </details>
  );
}

function Contents({ message }: { message: BrowsedMessageJson }) {
  const {
    payload,
    payload_bytes: size,
    properties: { headers = {}, ...properties },
  } = message;
  const isText = message.payload_encoding === "string";
  const shownSize = isText ? new Blob([payload]).size : atob(payload).length;
  const deaths = deathsOf(message);
  const times = { Arrived: message.enqueued_at, Expires: message.expires_at, Due: message.due_at };
  const asFacts = (table: JsonTable) => Object.entries(table).map(([name, value]) => [name, asText(value)] as const);
  const ownHeaders = asFacts(headers).filter(
    ([name]) => deaths.length === 0 || !/^x-(?:death$|(?:first|last)-death-)/.test(name),
  );
  return (
    <div class="columns">
      <section>
        <h3>Body{shownSize < size && `: the first ${bytes(shownSize)} of ${bytes(size)}`}</h3>
        <pre tabIndex={0}>{isText ? indentJson(payload) : hexDump(payload)}</pre>
      </section>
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
function deathsOf({ properties }: BrowsedMessageJson): JsonTable[] {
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
