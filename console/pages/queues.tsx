import { useState } from "preact/hooks";
import type { QueueJson } from "../../src/gateways/http/answers.ts";
import { duration, rate } from "../format.ts";
import { type Live, useLive } from "../live.ts";
import { Action, type Question } from "../parts/dialog.tsx";
import { Check, Choice, NameField } from "../parts/fields.tsx";
import { Link } from "../parts/links.tsx";
import { Badge, PageLayout } from "../parts/page.tsx";
import { QueueSettings, readQueueSettings, type SettingsUse } from "../parts/queue-settings.tsx";
import { declare } from "../parts/saving.ts";
import { byName, type Column, figure, List } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostField, VhostPicker } from "../parts/vhost.tsx";

const QUEUE_TYPES = ["classic", "quorum", "stream"] as const;

// oxfmt-ignore
const FIELDS = [
  "name", "vhost", "type", "state", "node", "durable", "exclusive", "policy", "consumers", "replicas", "messages",
  "messages_details", "messages_ready", "messages_unacknowledged", "oldest_message_age", "dead_letters_held",
  "message_stats.publish_details", "message_stats.deliver_get_details",
];

export const QUEUE_COLUMNS: readonly Column<QueueJson>[] = [
  {
    title: "Name",
    kind: "wide",
    value: ({ name }) => name,
    show: ({ vhost, name }) => <Link kind="queue" vhost={vhost} name={name} />,
  },
  VHOST_COLUMN,
  { title: "Type", value: ({ type }) => type, show: (queue) => <Traits queue={queue} /> },
  figure("Ready", (queue) => queue.messages_ready),
  figure("Unacked", (queue) => queue.messages_unacknowledged),
  figure("Consumers", (queue) => queue.consumers),
  figure("In", (queue) => queue.message_stats?.publish_details?.rate, rate),
  figure("Out", (queue) => queue.message_stats?.deliver_get_details?.rate, rate),
  figure("Oldest", longestWait, duration),
];

/** A stream's messages wait for nobody. */
export function longestWait({ type, messages_ready: ready, oldest_message_age: age }: QueueJson) {
  return ready && type !== "stream" ? age : undefined;
}

export function useQueues(scope: string): Live<QueueJson[]> {
  return useLive(`queues${scope}?columns=${FIELDS.join()}`);
}

export function QueuesPage() {
  return (
    <PageLayout
      title="Queues"
      actions={
        <>
          <VhostPicker />
          <Action look="primary" asks={newQueue}>
            New queue
          </Action>
        </>
      }
    >
      <List
        keyOf={byName}
        live={useQueues(useScope())}
        columns={QUEUE_COLUMNS}
        noun="queue"
        empty="There are no queues. Declare one from a client, or choose New queue."
      />
    </PageLayout>
  );
}

export function Traits({ queue }: { queue: QueueJson }) {
  return (
    <>
      <Badge>{queue.type}</Badge>
      {queue.exclusive ? <Badge>exclusive</Badge> : !queue.durable && <Badge>transient</Badge>}
      {queue.auto_delete && <Badge>auto-delete</Badge>}
      {queue.converting && <Badge tone="warning">converting</Badge>}
      {queue.state !== "running" && <Badge tone="bad">{queue.state}</Badge>}
    </>
  );
}

export function Lifetime() {
  return (
    <>
      <Check label="Durable: it survives a restart" name="durable" initial />
      <Check label="Delete it when it is no longer used" name="auto_delete" />
    </>
  );
}

const mayBeTemporary = (type: string): boolean => type === "default" || type === "classic";

function NewQueueFields() {
  const [type, setType] = useState("default");
  return (
    <>
      <NameField />
      <div class="row">
        <VhostField />
        <Choice
          label="Type"
          name="type"
          options={["default", ...QUEUE_TYPES]}
          labels={{ default: "The vhost's default" }}
          onChoose={setType}
        />
      </div>
      {mayBeTemporary(type) && <Lifetime />}
      <QueueSettings use={settingsUseOf(type)} />
    </>
  );
}

function settingsUseOf(type: string): SettingsUse {
  return QUEUE_TYPES.find((each) => each === type) ?? "classic";
}

function newQueue(): Question {
  return {
    title: "New queue",
    verb: "Create",
    body: <NewQueueFields />,
    async run(entries) {
      const type = entries.text("type");
      return declare("queue", entries.text("vhost"), entries.text("name"), {
        durable: entries.has("durable") || !mayBeTemporary(type),
        auto_delete: entries.has("auto_delete"),
        arguments: {
          ...(type !== "default" && { "x-queue-type": type }),
          ...readQueueSettings(entries, settingsUseOf(type)),
        },
      });
    },
  };
}
