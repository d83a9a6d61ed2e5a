import { useLocation } from "preact-iso";
import type { ChannelJson, ConnectionJson, ConsumerJson, Named } from "../../src/gateways/http/answers.ts";
import { may, path, request, user } from "../api.ts";
import { asText, bytes, counted, duration, moment, rate } from "../format.ts";
import { useLive } from "../live.ts";
import { Action, destroying } from "../parts/dialog.tsx";
import { href, Link } from "../parts/links.tsx";
import { Badge, Facts, Loaded, PageLayout, Section } from "../parts/page.tsx";
import { byName, type Column, figure, List, Table } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostPicker } from "../parts/vhost.tsx";
import { StreamPublishers } from "./stream.tsx";

const flow = (value: number | null | undefined): string => (value ? `${bytes(value)}/s` : rate(0));
const labelOf = (connection: ConnectionJson): string => connection.client_name ?? connection.name;
const channelLabel = ({
  client_name: client,
  number,
  name,
}: Pick<ChannelJson, "client_name" | "number" | "name">): string => (client === null ? name : `${client} (${number})`);

const CONNECTION_COLUMNS: readonly Column<ConnectionJson>[] = [
  {
    title: "Name",
    kind: "wide",
    value: (each) => `${labelOf(each)} ${each.name}`,
    show: (each) => (
      <div class="two-lines">
        <Link kind="connection" vhost={each.vhost} name={each.name} label={labelOf(each)} />
        {each.client_name !== null && <span>{`${each.peer_host}:${each.peer_port}, on ${each.node}`}</span>}
      </div>
    ),
  },
  VHOST_COLUMN,
  { title: "User", value: (each) => each.user },
  { title: "Protocol", value: ({ protocol, ssl }) => protocol + (ssl ? ", TLS" : "") },
  {
    title: "State",
    value: ({ state }) => state,
    show: ({ state }) => <Badge tone={state === "running" ? "good" : "warning"}>{state}</Badge>,
  },
  figure("Channels", (each) => each.channels),
  figure("Unacked", (each) => each.messages_unacknowledged),
  figure("From client", (each) => each.recv_oct_details?.rate, flow),
  figure("To client", (each) => each.send_oct_details?.rate, flow),
  figure("Age", (each) => Math.max(0, Date.now() - each.connected_at) / 1000, duration),
];

const CHANNEL_COLUMNS: readonly Column<ChannelJson>[] = [
  {
    title: "Name",
    kind: "wide",
    value: (each) => `${channelLabel(each)} ${each.name}`,
    show: (each) => (
      <Link kind="connection" vhost={each.vhost} name={each.connection_details.name} label={channelLabel(each)} />
    ),
  },
  VHOST_COLUMN,
  { title: "User", value: (each) => each.user },
  { title: "Mode", value: ({ confirm, transactional }) => (confirm ? "confirm" : transactional ? "transaction" : "") },
  figure("Consumers", (each) => each.consumer_count),
  figure("Prefetch", (each) => each.prefetch_count),
  figure("Unacked", (each) => each.messages_unacknowledged),
  figure("Published", (each) => each.message_stats?.publish_details?.rate, rate),
  figure("Delivered", (each) => each.message_stats?.deliver_get_details?.rate, rate),
];

function ClientList<Row extends Named>({
  noun,
  title,
  columns,
}: {
  noun: string;
  title: string;
  columns: readonly Column<Row>[];
}) {
  const scope = useScope();
  return (
    <PageLayout
      title={title}
      about={!may("monitoring") && "Your tags let you see only your own."}
      actions={<VhostPicker />}
    >
      <List
        keyOf={byName}
        live={useLive<Row[]>(scope ? `vhosts${scope}/${noun}s` : `${noun}s`)}
        columns={columns}
        noun={noun}
        empty={`No client has a ${noun} open.`}
      />
    </PageLayout>
  );
}

export const ConnectionsPage = () => <ClientList title="Connections" noun="connection" columns={CONNECTION_COLUMNS} />;
export const ChannelsPage = () => <ClientList title="Channels" noun="channel" columns={CHANNEL_COLUMNS} />;

export function ConnectionPage({ vhost, name }: Named) {
  const base = path`connections/${name}`;
  const live = useLive<ConnectionJson>(base);
  const channels = useLive<ChannelJson[]>(`${base}/channels`).data ?? [];
  const consumers = useLive<ConsumerJson[]>(path`consumers/${vhost}`).data ?? [];
  const { route } = useLocation();
  const { data } = live;
  const loss = `Its ${counted(data?.channels, "channel")} will close and its exclusive queues will be lost. What it has not acknowledged, ${counted(data?.messages_unacknowledged, "message")} now, goes back to its queues.`;
  const close = () =>
    destroying("Close", `connection ${labelOf(data!)}`, loss, () =>
      request("DELETE", base).then(() => route(href("connections"))),
    );
  const mayClose = data && (may("administrator") || data.user === user.value?.name);
  return (
    <PageLayout
      title={data ? labelOf(data) : name}
      about={name}
      actions={
        mayClose && (
          <Action look="danger" asks={close}>
            Close connection
          </Action>
        )
      }
    >
      <Loaded live={live}>
        {(connection) => (
          <>
            <div class="columns">
              <Section title="Connection">
                <div class="card">
                  <Facts
                    of={[
                      ["User", connection.user],
                      ["Vhost", connection.vhost],
                      ["Node", connection.node],
                      ["State", connection.state],
                      ["Unacked", counted(connection.messages_unacknowledged, "message")],
                      ["Protocol", `${connection.protocol}, ${connection.ssl ? "with" : "without"} TLS`],
                      ["Heartbeat", connection.timeout ? duration(connection.timeout) : "off"],
                      ["Connected", moment(connection.connected_at)],
                      ["Traffic", `${bytes(connection.recv_oct)} from the client, ${bytes(connection.send_oct)} to it`],
                    ]}
                  />
                </div>
              </Section>
              <Section title="What the client says of itself">
                <div class="card">
                  <Facts
                    of={Object.entries(connection.client_properties).map(([key, value]) => [
                      key,
                      describeProperty(value),
                    ])}
                  />
                </div>
              </Section>
            </div>
            <Section title="Channels">
              <Table keyOf={byName} rows={channels} columns={CHANNEL_COLUMNS} empty="No channel is open." />
            </Section>
            {connection.protocol === "stream" && (
              <StreamPublishers resource={path`stream/connections/${vhost}/${name}/publishers`} />
            )}
            <Consumers of={consumers.filter(({ channel_details: channel }) => channel.connection_name === name)} />
          </>
        )}
      </Loaded>
    </PageLayout>
  );
}

/** A table of flags, such as the client's capabilities, is shown as the names of those that are set. */
function describeProperty(value: unknown): string {
  const flags = typeof value === "object" && value !== null ? Object.entries(value) : [];
  if (flags.length === 0 || flags.some(([, isSet]) => typeof isSet !== "boolean")) return asText(value);
  return flags.flatMap(([flag, isSet]) => (isSet ? flag : [])).join(", ");
}

export function Consumers({ of }: { of: readonly ConsumerJson[] }) {
  return (
    <Section title="Consumers">
      <Table
        keyOf={(each) => [each.channel_details.name, each.consumer_tag]}
        rows={of}
        empty="Nothing is consuming."
        columns={[
          { title: "Tag", value: (each) => each.consumer_tag },
          { title: "Queue", kind: "wide", show: ({ queue }) => <Link kind="queue" {...queue} /> },
          {
            title: "Client",
            kind: "wide",
            show: ({ queue, channel_details: channel }) => (
              <Link
                kind="connection"
                vhost={queue.vhost}
                name={channel.connection_name}
                label={channelLabel(channel)}
              />
            ),
          },
          { title: "User", value: (each) => each.channel_details.user },
          {
            title: "State",
            value: (each) => `${each.activity_status.replace("_", " ")}${each.ack_required ? "" : ", no acks"}`,
          },
          figure<ConsumerJson>("Prefetch", (each) => each.prefetch_count),
          figure<ConsumerJson>("Unacked", (each) => each.messages_unacknowledged),
          ...(of.some(({ offset }) => offset !== undefined)
            ? [
                figure<ConsumerJson>("Offset", (each) => each.offset),
                figure<ConsumerJson>("Lag", (each) => each.offset_lag),
              ]
            : []),
        ]}
      />
    </Section>
  );
}
