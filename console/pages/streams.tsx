import { useState } from "preact/hooks";
import type { Named, QueueJson, SuperStreamJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { bytes, counted, rate } from "../format.ts";
import { useLive } from "../live.ts";
import { Action, destroying, type Question, useHeldDialog } from "../parts/dialog.tsx";
import { Choice, Field, NameField } from "../parts/fields.tsx";
import { Link } from "../parts/links.tsx";
import { Badge, Loaded, PageLayout, Section } from "../parts/page.tsx";
import { QueueSettings, readQueueSettings } from "../parts/queue-settings.tsx";
import { buttons, byName, type Column, figure, Table } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostField, VhostPicker } from "../parts/vhost.tsx";
import { listed } from "./deletion.tsx";
import { StreamPublishers } from "./stream.tsx";

const FIELDS =
  "name,vhost,type,state,node,consumers,messages,message_bytes,max_offset_lag,message_stats.publish_details";

/** One stream, or the partitions of a super stream. */
interface Row extends Named {
  readonly streams: readonly QueueJson[];
}

/** Unknown while one of the streams has no leader. */
function combine(streams: Row["streams"], read: (stream: QueueJson) => number | undefined, join = add) {
  return streams.some(({ state }) => state === "down")
    ? undefined
    : streams.map((each) => read(each) ?? 0).reduce((left, right) => join(left, right), 0);
}

const add = (left: number, right: number): number => left + right;

const FIGURES: readonly Column<Row>[] = [
  figure("Messages", ({ streams }) => combine(streams, (each) => each.messages)),
  figure("Size", ({ streams }) => combine(streams, (each) => each.message_bytes), bytes),
  figure("In", ({ streams }) => combine(streams, (each) => each.message_stats?.publish_details?.rate), rate),
  figure("Consumers", ({ streams }) => combine(streams, (each) => each.consumers)),
  figure("Greatest lag", ({ streams }) => combine(streams, (each) => each.max_offset_lag, Math.max)),
];

const STREAM_COLUMNS: readonly Column<Row>[] = [
  { title: "Name", kind: "wide", show: ({ vhost, name }) => <Link kind="queue" vhost={vhost} name={name} /> },
  VHOST_COLUMN,
  {
    title: "Leader",
    show: ({ streams: [stream] }) => (stream!.state === "down" ? <Badge tone="bad">none</Badge> : stream!.node),
  },
  ...FIGURES,
];

const SUPER_STREAM_COLUMNS: readonly Column<Row>[] = [
  { title: "Name", kind: "wide", show: ({ vhost, name }) => <Link kind="exchange" vhost={vhost} name={name} /> },
  VHOST_COLUMN,
  figure("Partitions", ({ streams }) => streams.length),
  ...FIGURES,
  buttons((row) => (
    <Action look="danger" asks={() => removing(row)}>
      Delete
    </Action>
  )),
];

function useStreams(scope: string) {
  const queues = useLive<QueueJson[]>(`queues${scope}?columns=${FIELDS}`);
  const parents = useLive<SuperStreamJson[]>(`stream/super-streams${scope}`);
  const error = queues.error ?? parents.error;
  if (!queues.data || !parents.data) return { error };
  const streams = queues.data.filter(({ type }) => type === "stream");
  const found = new Map(streams.map((stream) => [JSON.stringify(byName(stream)), stream]));
  const superStreams = parents.data.map(({ vhost, name, partitions }): Row => ({
    vhost,
    name,
    streams: [...new Set(partitions)].flatMap((each) => found.get(JSON.stringify(byName({ vhost, name: each }))) ?? []),
  }));
  return { error, data: { superStreams, streams: streams.map((stream): Row => ({ ...stream, streams: [stream] })) } };
}

export function StreamsPage() {
  const scope = useScope();
  const actions = (
    <>
      <VhostPicker />
      <Action look="primary" asks={adding}>
        New super stream
      </Action>
    </>
  );
  return (
    <PageLayout title="Streams" actions={actions}>
      <Loaded live={useStreams(scope)}>
        {({ streams, superStreams }) => (
          <>
            <Section title="Super streams">
              <Table
                rows={superStreams}
                columns={SUPER_STREAM_COLUMNS}
                keyOf={byName}
                empty="There are none. A super stream spreads its messages over several streams."
              />
            </Section>
            <Section title="All streams">
              <Table
                rows={streams}
                columns={STREAM_COLUMNS}
                keyOf={byName}
                empty="There are none. To make one, choose New queue under Queues."
              />
            </Section>
          </>
        )}
      </Loaded>
      <StreamPublishers resource={`stream/publishers${scope}`} />
    </PageLayout>
  );
}

function removing({ vhost, name }: Named): Question {
  return destroying("Delete", `super stream ${name} in vhost ${vhost}`, <Partitions vhost={vhost} name={name} />, () =>
    request("DELETE", path`stream/super-streams/${vhost}/${name}`),
  );
}

function Partitions({ vhost, name }: Named) {
  const live = useStreams(path`/${vhost}`);
  useHeldDialog(!live.data);
  return (
    <Loaded live={live}>
      {({ superStreams }) => {
        const streams = superStreams.find((each) => each.name === name)?.streams ?? [];
        if (streams.length === 0) return <p>It has no partitions.</p>;
        const messages = combine(streams, (each) => each.messages);
        const names = streams.map((each) => each.name);
        return (
          <p>
            This deletes {listed(names, "stream")}, with{" "}
            {messages === undefined ? "all messages" : counted(messages, "message")} and all stored offsets.
          </p>
        );
      }}
    </Loaded>
  );
}

function PartitionFields() {
  const [kind, setKind] = useState("count");
  return (
    <div class="row">
      <Choice
        label="Partitions"
        name="kind"
        options={["count", "keys"]}
        labels={{ count: "Numbered from 0", keys: "One for each key" }}
        onChoose={setKind}
      />
      {kind === "count" ? (
        <Field key={kind} label="How many" name="count" type="number" initial="3" required />
      ) : (
        <Field key={kind} label="Keys" name="keys" placeholder="east, west" required />
      )}
    </div>
  );
}

function adding(): Question {
  return {
    title: "New super stream",
    verb: "Create",
    body: (
      <>
        <div class="row">
          <NameField />
          <VhostField />
        </div>
        <PartitionFields />
        <QueueSettings use="stream" />
      </>
    ),
    async run(entries) {
      const [vhost, name] = [entries.text("vhost"), entries.text("name")];
      await request("PUT", path`stream/super-streams/${vhost}/${name}`, {
        ...(entries.has("count") ? { partitions: entries.text("count") } : { "binding-keys": entries.text("keys") }),
        arguments: readQueueSettings(entries, "stream"),
      });
      return `Created super stream ${name} in vhost ${vhost}.`;
    },
  };
}
