import { useLocation } from "preact-iso";
import type { Named, QueueJson, ReplicaJson, SettingJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { asText, bytes, count, counted, duration } from "../format.ts";
import { useLive } from "../live.ts";
import { QueueCharts, SpanPicker, useHistory } from "../parts/chart.tsx";
import { Action, destroying } from "../parts/dialog.tsx";
import { href, useQuery } from "../parts/links.tsx";
import { Figures, Loaded, PageLayout, Section } from "../parts/page.tsx";
import { figure, Table } from "../parts/table.tsx";
import { BindingsSection } from "./bindings.tsx";
import { Consumers } from "./connections.tsx";
import { MessageBrowser } from "./messages.tsx";
import { publishing } from "./publish.tsx";
import { Traits } from "./queues.tsx";

export function QueuePage({ vhost, name }: Named) {
  const base = path`queues/${vhost}/${name}`;
  const live = useLive<QueueJson>(`${base}?${useHistory()}`);
  const [{ tab }] = useQuery();
  const { route } = useLocation();
  const { data } = live;
  const aside = data ? lostBesides(data) : "";
  const purged = `Its ready messages, ${count(data?.messages_ready)} now, will be lost.${aside}`;
  const purge = () => destroying("Purge", `queue ${name}`, purged, () => request("DELETE", `${base}/contents`));
  const loss = `Its ${counted(data?.messages, "message")} and its bindings will be lost, and ${counted(data?.consumers, "consumer")} cancelled.${aside}`;
  const remove = () =>
    destroying("Delete", `queue ${name}`, loss, () =>
      request("DELETE", base).then(() => route(href("queues", { vhost }))),
    );
  const actions = (
    <>
      {tab === undefined && <SpanPicker />}
      <Action asks={() => publishing(vhost, "", name)}>Publish</Action>
      <Action look="danger" asks={purge}>
        Purge
      </Action>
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
            <Figures
              of={{
                Ready: count(queue.messages_ready),
                Unacked: count(queue.messages_unacknowledged),
                Consumers: count(queue.consumers),
                Size: bytes(queue.message_bytes),
                "Oldest message": duration(queue.messages_ready ? queue.oldest_message_age : undefined),
                ...(queue.messages_delayed ? { Delayed: count(queue.messages_delayed) } : {}),
                "Held dead letters": count(queue.dead_letters_held),
              }}
            />
            <div class="tabs">
              <a href={href("queue", { vhost, name })} aria-current={tab === undefined || undefined}>
                Activity
              </a>
              <a href={href("queue", { vhost, name, tab: "messages" })} aria-current={tab !== undefined || undefined}>
                Messages
              </a>
            </div>
            {tab === undefined ? <Activity queue={queue} /> : <MessageBrowser queue={queue} />}
          </>
        )}
      </Loaded>
    </PageLayout>
  );
}

/**
 * A warning about held and delayed messages, which a purge or delete also loses, though `messages` does not count them.
 */
function lostBesides({ dead_letters_held: held, messages_delayed: delayed }: QueueJson): string {
  const kinds = [held && counted(held, "held dead letter"), delayed && counted(delayed, "delayed message")];
  return held || delayed ? ` It also loses ${kinds.filter(Boolean).join(" and ")}.` : "";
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
      <div class="columns">
        <Section title="Effective settings">
          <Table
            rows={Object.entries(queue.effective_settings).map(([key, setting]) => ({ key, ...setting }))}
            empty="No argument or policy applies."
            columns={[
              { title: "Setting", value: ({ key }) => key },
              { title: "Value", value: ({ value }) => asText(value) },
              { title: "Comes from", value: (setting) => describeSource(setting, queue) },
            ]}
          />
        </Section>
        <Section title="Replicas">
          <Table
            rows={queue.replicas ?? []}
            empty="This queue has no copy on another node."
            columns={[
              { title: "Node", value: ({ node }) => node },
              { title: "Role", value: ({ role }) => role },
              { title: "State", value: ({ state }) => state },
              figure<ReplicaJson>("Lag", ({ lag }) => lag),
            ]}
          />
        </Section>
      </div>
      <Consumers of={queue.consumer_details ?? []} />
      <BindingsSection
        title="Bindings"
        resource={path`queues/${vhost}/${name}/bindings`}
        preset={{ destination: name }}
      />
    </>
  );
}
