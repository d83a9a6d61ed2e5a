import { useLocation } from "preact-iso";
import type { Named, QueueJson, ReplicaJson, SettingJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { bytes, count, duration, moment, pairs, sentence } from "../format.ts";
import { useLive } from "../live.ts";
import { QueueCharts, SpanPicker, useHistory } from "../parts/chart.tsx";
import { Action, destroying } from "../parts/dialog.tsx";
import { href, useQuery } from "../parts/links.tsx";
import { Figures, Loaded, PageLayout, Problem, Section } from "../parts/page.tsx";
import { describeSetting } from "../parts/queue-settings.tsx";
import { Transfer } from "../parts/replicas.tsx";
import { figure, Table } from "../parts/table.tsx";
import { Tabs } from "../parts/tabs.tsx";
import { BindingsSection } from "./bindings.tsx";
import { BlockedKeys } from "./blocked-keys.tsx";
import { Consumers } from "./connections.tsx";
import { describePurge, describeQueueDeletion, Losses } from "./deletion.tsx";
import { Jobs, RecentJobs } from "./jobs.tsx";
import { QUEUE_STATES } from "./message-actions.tsx";
import { MessageBrowser } from "./messages.tsx";
import { publishing } from "./publish.tsx";
import { changingQueue } from "./queue-change.tsx";
import { longestWait, Traits } from "./queues.tsx";
import { StreamBrowser, StreamFigures, StreamPublishers, StreamTracking } from "./stream.tsx";
import { Tail } from "./tail.tsx";

export function QueuePage({ vhost, name }: Named) {
  const base = path`queues/${vhost}/${name}`;
  const live = useLive<QueueJson>(`${base}?${useHistory()}`);
  const [{ tab }] = useQuery();
  const { route } = useLocation();
  const { data } = live;
  const isStream = data?.type === "stream";
  const subject = `queue ${name} in vhost ${vhost}`;
  const purge = () =>
    destroying("Purge", subject, <Losses resource={base} describe={describePurge} />, () =>
      request("DELETE", `${base}/contents`),
    );
  const remove = () =>
    destroying("Delete", subject, <Losses resource={base} describe={describeQueueDeletion} />, () =>
      request("DELETE", base).then(() => route(href("queues", { vhost }))),
    );
  const actions = (
    <>
      {tab === undefined && <SpanPicker />}
      <Action asks={() => publishing(vhost, "", { routingKey: name })}>Publish</Action>
      {!data?.exclusive && <Action asks={() => changingQueue(data!)}>Change</Action>}
      {!isStream && (
        <Action look="danger" asks={purge}>
          Purge
        </Action>
      )}
      <Action look="danger" asks={remove}>
        Delete queue
      </Action>
    </>
  );
  return (
    <PageLayout
      title={name}
      about={
        data && (
          <>
            <Traits queue={data} /> in vhost {vhost}
            {data.node && `, on ${data.node}`}
          </>
        )
      }
      actions={data && actions}
    >
      <Loaded live={live}>
        {(queue) => (
          <>
            {isStream ? (
              <StreamFigures stream={queue} />
            ) : (
              <Figures
                of={{
                  Ready: count(queue.messages_ready),
                  Unacked: count(queue.messages_unacknowledged),
                  Consumers: count(queue.consumers),
                  Size: bytes(queue.message_bytes),
                  "Oldest message": duration(longestWait(queue)),
                  ...(queue.messages_delayed ? { Delayed: count(queue.messages_delayed) } : {}),
                  "Held dead letters": count(queue.dead_letters_held),
                }}
              />
            )}
            <Tabs
              page="queue"
              vhost={vhost}
              name={name}
              of={{
                Activity: <Activity queue={queue} />,
                Messages: isStream ? (
                  <StreamBrowser base={base} />
                ) : (
                  <>
                    <MessageBrowser base={base} states={QUEUE_STATES} />
                    <RecentJobs base={base} />
                  </>
                ),
                Tail: <Tail base={base} />,
              }}
            />
            {!queue.exclusive && !isStream && <Jobs base={base} />}
          </>
        )}
      </Loaded>
    </PageLayout>
  );
}

function describeSource({ source, overrides }: SettingJson, queue: QueueJson): string {
  const names = {
    argument: "argument",
    policy: `policy ${queue.policy}`,
    operator_policy: `operator policy ${queue.operator_policy}`,
  };
  if (overrides === undefined) return names[source];
  return `${names[source]}, over ${overrides === "argument" ? "the argument" : names[overrides]}`;
}

function Activity({ queue }: { queue: QueueJson }) {
  const { vhost, name } = queue;
  return (
    <>
      <QueueCharts lengths={queue} traffic={queue} />
      {queue.order && <BlockedKeys queue={queue} order={queue.order} />}
      <Section title="Effective settings">
        {queue.ignored_arguments?.map(({ reason }) => (
          <Problem>{sentence(reason)}</Problem>
        ))}
        <Table
          keyOf={({ key }) => key}
          rows={Object.entries(queue.effective_settings).map(([key, setting]) => ({ key, ...setting }))}
          empty="No argument or policy applies."
          columns={[
            { title: "Setting", value: ({ key }) => key },
            { title: "Value", value: ({ key, value }) => describeSetting(key, value) },
            { title: "Comes from", value: (setting) => describeSource(setting, queue) },
          ]}
        />
      </Section>
      <Section title="Replicas">
        <Table
          keyOf={({ node }) => node}
          rows={queue.replicas ?? []}
          empty="This queue has no copy on another node."
          columns={[
            { title: "Node", value: ({ node }) => node },
            { title: "Role", value: ({ role }) => role },
            {
              title: "State",
              kind: "full",
              show: (replica) => (
                <>
                  {replica.state}
                  <Transfer to={replica} />
                </>
              ),
            },
            figure<ReplicaJson>("Lag", ({ lag }) => lag),
          ]}
        />
      </Section>
      {queue.former_declarations && <FormerDeclarations of={queue.former_declarations} />}
      <Consumers of={queue.consumer_details ?? []} />
      {queue.type === "stream" && <StreamPublishers resource={path`stream/publishers/${vhost}/${name}`} />}
      {queue.type === "stream" && queue.state === "running" && <StreamTracking stream={queue} />}
      <BindingsSection
        title="Bindings"
        resource={path`queues/${vhost}/${name}/bindings`}
        preset={{ destination: name }}
      />
    </>
  );
}

/** A queue that was changed still accepts these, so they tell which clients have yet to be updated. */
function FormerDeclarations({ of }: { of: NonNullable<QueueJson["former_declarations"]> }) {
  return (
    <Section title="Former declarations">
      <Table<(typeof of)[number]>
        keyOf={(former) => [former.type, former.arguments]}
        rows={of}
        empty="There are none."
        columns={[
          { title: "Type", value: ({ type }) => type },
          { title: "Arguments", kind: "wide", value: (former) => pairs(former.arguments) || "none" },
          {
            title: "Last used",
            value: ({ last_declared_at: at, last_declared_by: user }) =>
              at ? `${moment(Date.parse(at))}, by ${user}` : "not since the change, or the last restart",
          },
          figure("Uses", ({ declares }) => declares),
        ]}
      />
    </Section>
  );
}
