import type { EventJson } from "../../src/gateways/http/answers.ts";
import { path } from "../api.ts";
import { asText, moment, pairs } from "../format.ts";
import { useLive } from "../live.ts";
import { useQuery } from "../parts/links.tsx";
import { Badge, PageLayout } from "../parts/page.tsx";
import { type Column, List } from "../parts/table.tsx";
import { VhostPicker } from "../parts/vhost.tsx";

const OWN_COLUMNS = new Set(["at", "event", "name", "vhost", "by", "node"]);

const textOf = (field: string) => (entry: EventJson) => asText(entry[field] ?? "");

const COLUMNS: readonly Column<EventJson>[] = [
  { title: "Time", value: ({ at }) => new Date(at).toISOString(), show: ({ at }) => moment(at) },
  { title: "Event", value: ({ event }) => event, show: ({ event }) => <Badge tone={toneOf(event)}>{event}</Badge> },
  { title: "Name", kind: "wide", value: subjectOf },
  { title: "Vhost", value: textOf("vhost") },
  { title: "By", value: textOf("by") },
  { title: "Node", value: textOf("node") },
  {
    title: "Details",
    kind: "full",
    value: (entry) => pairs(Object.fromEntries(Object.entries(entry).filter(([field]) => !OWN_COLUMNS.has(field)))),
  },
];

/** A binding has no name, and the event of a permission or a limit is about its user. */
function subjectOf({ name, user, username, source_name: source, destination_name: destination }: EventJson): string {
  return source === undefined ? asText(username ?? name ?? user ?? "") : `${asText(source)} → ${asText(destination)}`;
}

function toneOf(event: string): "bad" | "warning" | undefined {
  if (event.endsWith("failure")) return "bad";
  return /deleted|purged|cleared|forced|forgotten/.test(event) ? "warning" : undefined;
}

export function EventsPage() {
  const [{ vhost }] = useQuery();
  return (
    <PageLayout
      title="Events"
      about="Who changed what, and the refused logins. Each running node remembers its latest since it started; the log has them all."
      actions={<VhostPicker />}
    >
      <List
        keyOf={(entry) => entry}
        live={useLive<EventJson[]>(vhost === undefined ? "events" : path`events?vhost=${vhost}`)}
        columns={COLUMNS}
        noun="event"
        empty="Nothing has been changed since the broker started."
      />
    </PageLayout>
  );
}
