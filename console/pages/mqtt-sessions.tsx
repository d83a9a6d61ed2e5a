import type { MqttSessionJson, MqttSessionListJson } from "../../src/gateways/http/answers.ts";
import { may, path, request, user } from "../api.ts";
import { count, counted, duration } from "../format.ts";
import { useLive } from "../live.ts";
import { Action, type Question } from "../parts/dialog.tsx";
import { href, useQuery } from "../parts/links.tsx";
import { Badge, Loaded } from "../parts/page.tsx";
import { buttons, type Column, figure, Table } from "../parts/table.tsx";

const resourceOf = (vhost: string, search: string): string => path`mqtt/sessions/${vhost}?client_id=${search}`;
const secondsBetween = (from: number, to: number): number => Math.max(0, to - from) / 1000;

export function MqttSessions({ vhost }: { vhost: string }) {
  const [{ search = "" }, change] = useQuery();
  const live = useLive<MqttSessionListJson>(resourceOf(vhost, search));
  const { items = [], filtered_count: total = 0 } = live.data ?? {};
  return (
    <>
      <div class="toolbar">
        <input
          type="search"
          aria-label="Search"
          placeholder="Client id (press /)"
          value={search}
          onInput={({ currentTarget }) => change({ search: currentTarget.value || undefined })}
        />
        <span class="quiet">
          {total > items.length && `${count(items.length)} shown, of `}
          {live.data && counted(total, "session")}
          {!may("monitoring") && " Your tags let you see only your own."}
        </span>
      </div>
      <Loaded live={live}>
        {() => (
          <Table
            keyOf={(session) => session.client_id}
            rows={items}
            columns={columnsFor(vhost)}
            empty={search ? "No client id contains this." : "No MQTT client is connected, and none has left a session."}
          />
        )}
      </Loaded>
    </>
  );
}

function columnsFor(vhost: string): Column<MqttSessionJson>[] {
  return [
    { title: "Client id", value: (session) => session.client_id },
    { title: "User", value: (session) => session.user },
    { title: "State", show: (session) => <State session={session} /> },
    {
      title: "Subscriptions",
      kind: "wide",
      value: ({ subscriptions: shown, subscription_count: all }) =>
        shown.join(", ") + (all > shown.length ? ` and ${count(all - shown.length)} more` : ""),
    },
    {
      title: "Messages",
      kind: "number",
      show: ({ messages, queues }) =>
        queues.length === 0 ? (
          count(messages)
        ) : (
          <a href={href("queue", { vhost, name: queues.at(-1), tab: "messages" })}>{count(messages)}</a>
        ),
    },
    figure("Expires in", ({ expires_at: at }) => at && secondsBetween(Date.now(), at), duration),
    buttons(
      (session) =>
        (may("administrator") || session.user === user.value?.name) && (
          <Action look="danger" asks={() => ending(vhost, session.client_id)}>
            End
          </Action>
        ),
    ),
  ];
}

function State({ session: { node, persistent, disconnected_at: since } }: { session: MqttSessionJson }) {
  return (
    <>
      {node === null ? (
        <Badge tone="warning">away for {duration(secondsBetween(since ?? 0, Date.now()))}</Badge>
      ) : (
        <Badge tone="good">connected</Badge>
      )}
      <Badge>{persistent ? "persistent" : "clean"}</Badge>
    </>
  );
}

function ending(vhost: string, clientId: string): Question {
  return {
    title: `End the session of ${clientId}?`,
    verb: "End",
    isDestructive: true,
    body: <Losses vhost={vhost} clientId={clientId} />,
    run: () =>
      request("DELETE", path`mqtt/sessions/${vhost}/${clientId}`).then(() => `Ended the session of ${clientId}.`),
  };
}

function Losses({ vhost, clientId }: { vhost: string; clientId: string }) {
  const { data } = useLive<MqttSessionListJson>(resourceOf(vhost, clientId));
  const messages = data?.items.find((session) => session.client_id === clientId)?.messages;
  return (
    <p>
      Its subscriptions will be lost, and {typeof messages === "number" ? counted(messages, "message") : "any messages"}{" "}
      waiting for it. Its client is disconnected, and its will is sent if it has one. The client may connect again.
    </p>
  );
}
