import type { RetainedJson, RetainedPayloadJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { bytes, count, counted, hexDump, indentJson, moment, payloadBytes } from "../format.ts";
import { type Live, useLive } from "../live.ts";
import { Action, type Question, useHeldDialog } from "../parts/dialog.tsx";
import { href, useQuery } from "../parts/links.tsx";
import { Loaded, Section } from "../parts/page.tsx";
import { buttons, type Column, figure, Table } from "../parts/table.tsx";

const SHOWN = 500;

interface Page {
  readonly items: readonly RetainedJson[];
  readonly filtered_count: number;
}

const resourceOf = (vhost: string, filter: string): string => path`mqtt/retained/${vhost}?filter=${filter}`;

function usePage(vhost: string, filter: string, size: number): Live<Page> {
  return useLive(`${resourceOf(vhost, filter)}&sort=name&page=1&page_size=${size}`);
}

export function RetainedMessages({ vhost }: { vhost: string }) {
  const [{ search, topic: opened }, change] = useQuery();
  const filter = search ?? "#";
  const live = usePage(vhost, filter, SHOWN);
  const { items = [], filtered_count: total = 0 } = live.data ?? {};
  const columns: Column<RetainedJson>[] = [
    {
      title: "Topic",
      kind: "full",
      show: ({ topic }) => <a href={href("mqtt", { vhost, tab: "retained", search, topic })}>{topic}</a>,
    },
    figure("QoS", ({ qos }) => qos),
    figure("Size", (message) => message.bytes, bytes),
    { title: "Stored", value: ({ stored_at: at }) => moment(at) },
    { title: "Expires", value: ({ expires_at: at }) => (at === null ? "never" : moment(at)) },
    buttons(({ topic }) => (
      <Action look="danger" asks={() => removing(vhost, topic, `the retained message of ${topic}`)}>
        Delete
      </Action>
    )),
  ];
  return (
    <>
      {opened !== undefined && <Payload vhost={vhost} topic={opened} onClose={() => change({ topic: undefined })} />}
      <div class="toolbar">
        <input
          type="search"
          aria-label="Topic filter"
          placeholder="Topic filter, such as sensors/+/heat"
          value={search ?? ""}
          onInput={({ currentTarget }) => change({ search: currentTarget.value || undefined })}
        />
        <span class="quiet">
          {total > items.length && `${count(items.length)} shown, of `}
          {live.data && counted(total, "message")}
        </span>
        <Action
          look="danger"
          disabled={total === 0}
          asks={() => removing(vhost, filter, `the retained messages that match ${filter}`)}
        >
          Delete all matches
        </Action>
      </div>
      <Loaded live={live}>
        {() => (
          <Table
            keyOf={({ topic }) => topic}
            key={filter}
            rows={items}
            columns={columns}
            empty={
              search ? "Nothing matches. End the filter with /# for all below a topic." : "No message is retained."
            }
          />
        )}
      </Loaded>
    </>
  );
}

function Payload({ vhost, topic, onClose }: { vhost: string; topic: string; onClose: () => void }) {
  return (
    <Section title={topic} actions={<button onClick={onClose}>Close</button>}>
      <Loaded live={useLive<RetainedPayloadJson>(path`mqtt/retained/${vhost}/payload?topic=${topic}`)}>
        {({ payload, payload_encoding: encoding, payload_bytes: size }) => {
          const content = payloadBytes({ payload, payload_encoding: encoding });
          const shown = content.length;
          return (
            <>
              <pre class="card retained" tabIndex={0}>
                {encoding === "string" ? indentJson(payload) : hexDump(content)}
              </pre>
              {shown < size && <p class="quiet">{`The first ${bytes(shown)} of ${bytes(size)}.`}</p>}
            </>
          );
        }}
      </Loaded>
    </Section>
  );
}

function removing(vhost: string, filter: string, subject: string): Question {
  return {
    title: `Delete ${subject}?`,
    verb: "Delete",
    isDestructive: true,
    body: <Matches vhost={vhost} filter={filter} />,
    async run() {
      const { deleted } = await request<{ deleted: number }>("DELETE", resourceOf(vhost, filter));
      return `Deleted ${counted(deleted, "retained message")}.`;
    },
  };
}

function Matches({ vhost, filter }: { vhost: string; filter: string }) {
  const live = usePage(vhost, filter, 1);
  useHeldDialog(!live.data && !live.error);
  return (
    <Loaded live={live}>
      {({ filtered_count: total }) => (
        <p>
          {counted(total, "message")} in vhost {vhost} will be lost, and not sent to new subscribers.
        </p>
      )}
    </Loaded>
  );
}
