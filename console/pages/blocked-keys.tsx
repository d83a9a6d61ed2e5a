import type { OrderJson, QueueJson } from "../../src/gateways/http/answers.ts";
import { parseOrderBy } from "../../src/protocols/amqp091/order-by.ts";
import { count, counted, duration } from "../format.ts";
import { href } from "../parts/links.tsx";
import type { MessageFilter } from "../parts/message-filter.tsx";
import { Problem, Section } from "../parts/page.tsx";
import { figure, Table } from "../parts/table.tsx";

type Key = OrderJson["blocking_keys"][number];

/** The keys of a queue with `x-order-by` whose first message holds up the most others. */
export function BlockedKeys({ queue, order }: { queue: QueueJson; order: OrderJson }) {
  const { vhost, name, effective_settings: settings } = queue;
  const link = (key: string, state: string): string =>
    href("queue", { vhost, name, tab: "messages", state, ...filterFor(String(settings["order-by"]?.value), key) });
  const summary = `${counted(order.keys_in_flight, "key")} with consumers, ${count(order.keys_retrying)} waiting to retry`;
  return (
    <Section title="Blocked keys" actions={<span class="quiet">{summary}</span>}>
      {order.at_key_limit && <Problem>The queue follows as many keys as it can, so other keys wait for these.</Problem>}
      <Table<Key>
        keyOf={({ key }) => key}
        rows={order.blocking_keys}
        empty="No key holds up another message."
        columns={[
          { title: "Key", kind: "wide", value: ({ key }) => key },
          {
            title: "Its first message",
            show: ({ key, state }) =>
              state === "retrying" ? (
                <a href={link(key, "delayed")}>waits to be retried</a>
              ) : (
                <a href={link(key, "unacked")}>is with a consumer</a>
              ),
          },
          figure("For", ({ seconds }) => seconds, duration),
          {
            title: "Waiting",
            kind: "number",
            show: ({ key, messages_waiting: waiting, more_waiting: hasMore }) => (
              <a href={link(key, "ready")}>{count(waiting) + (hasMore ? " or more" : "")}</a>
            ),
          },
        ]}
      />
    </Section>
  );
}

function filterFor(orderBy: string, key: string): MessageFilter {
  const { source, name = "" } = parseOrderBy(orderBy) ?? {};
  if (source === "header") return { header: `${name}=${key}` };
  if (source === "property") return { property: `${name.replace(/[A-Z]/, "_$&").toLowerCase()}=${key}` };
  return { routing_key: key };
}
