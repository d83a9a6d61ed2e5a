import type { MessageListJson, QueueJson, StreamPublisherJson } from "../../src/gateways/http/answers.ts";
import { may, path } from "../api.ts";
import { bytes, count } from "../format.ts";
import { useLive } from "../live.ts";
import { usePage } from "../message-search.ts";
import { Link, useQuery } from "../parts/links.tsx";
import { FilterForm, Pager, useMessageFilter } from "../parts/message-filter.tsx";
import { Figures, Loaded, Section } from "../parts/page.tsx";
import { byName, type Column, figure, Table } from "../parts/table.tsx";
import { MessageView } from "./message.tsx";

type Numbers = Readonly<Record<string, number | bigint>>;

const PUBLISHER_COLUMNS: readonly Column<StreamPublisherJson>[] = [
  { title: "Stream", kind: "wide", show: ({ queue }) => <Link kind="queue" {...queue} /> },
  { title: "Name", value: ({ reference }) => reference },
  {
    title: "Client",
    show: ({ queue, connection_details: { name, peer_host: host, peer_port: port } }) => (
      <Link kind="connection" vhost={queue.vhost} name={name} label={`${host}:${port}`} />
    ),
  },
  { title: "User", value: (each) => each.connection_details.user },
  figure("Published", ({ published }) => published),
  figure("Confirmed", ({ confirmed }) => confirmed),
  figure("Refused", ({ errored }) => errored),
];

export function StreamPublishers({ resource }: { resource: string }) {
  return (
    <Section
      title="Publishers"
      actions={!may("monitoring") && <span class="quiet">Your tags let you see only your own.</span>}
    >
      <Loaded live={useLive<StreamPublisherJson[]>(resource)}>
        {(rows) => (
          <Table
            rows={rows}
            columns={PUBLISHER_COLUMNS}
            keyOf={(each) => [each.connection_details.name, each.publisher_id]}
            empty="There are none that use the stream protocol."
          />
        )}
      </Loaded>
    </Section>
  );
}

export function StreamFigures({ stream }: { stream: QueueJson }) {
  return (
    <Figures
      of={{
        Messages: count(stream.messages),
        Size: bytes(stream.message_bytes),
        "First offset": count(stream.first_offset),
        "Next offset": count(stream.next_offset),
        Consumers: count(stream.consumers),
        "Greatest lag": count(stream.max_offset_lag),
      }}
    />
  );
}

/** Where consumers will go on, whether or not they are connected, and how far named publishers have come. */
export function StreamTracking({ stream }: { stream: QueueJson }) {
  const live = useLive<{ offsets: Numbers; writers: Numbers }>(path`stream/${stream.vhost}/${stream.name}/tracking`);
  const rowsOf = (numbers: Numbers) => Object.entries(numbers).map(([name, number]) => ({ name, number }));
  const lagOf = (offset: number | bigint): number => Math.max(0, (stream.next_offset ?? 0) - 1 - Number(offset));
  return (
    <Loaded live={live}>
      {({ offsets, writers }) => (
        <>
          <Section title="Stored offsets">
            <Table
              keyOf={byName}
              rows={rowsOf(offsets)}
              empty="No consumer has stored an offset."
              columns={[
                { title: "Name", value: ({ name }) => name },
                { title: "Offset", value: ({ number }) => String(number) },
                { title: "Messages after it", value: ({ number }) => count(lagOf(number)) },
              ]}
            />
          </Section>
          <Section title="Named publishers">
            <Table
              keyOf={byName}
              rows={rowsOf(writers)}
              empty="No publisher has asked for deduplication."
              columns={[
                { title: "Name", value: ({ name }) => name },
                { title: "Last publishing id", value: ({ number }) => String(number) },
              ]}
            />
          </Section>
        </>
      )}
    </Loaded>
  );
}

/** Unlike a queue's browser it counts no matches, since a stream may be far too long for that. */
export function StreamBrowser({ base }: { base: string }) {
  const [{ from, after }, change] = useQuery();
  const page = usePage<MessageListJson>(`${base}/messages`, { ...useMessageFilter(), from, after });
  const label = "From: offset, time, or age such as 1h";
  const start = (
    <input
      key={from}
      aria-label={label}
      placeholder={label}
      defaultValue={from}
      onChange={({ currentTarget }) => change({ from: currentTarget.value.trim() || undefined, after: undefined })}
    />
  );
  return (
    <>
      <FilterForm verb="Find" before={start} />
      <Loaded live={page}>
        {(parts) => {
          const items = parts.flatMap((part) => part.items);
          return (
            <>
              {items.length === 0 ? (
                <p class="empty">There are no such messages from here on.</p>
              ) : (
                <ul class="card messages" aria-label="Messages">
                  {items.map((message) => (
                    <li key={message.id}>
                      <code class="quiet">{message.offset}</code>
                      <MessageView message={message} base={base} />
                    </li>
                  ))}
                </ul>
              )}
              <Pager next={parts.at(-1)!.next} />
            </>
          );
        }}
      </Loaded>
    </>
  );
}
