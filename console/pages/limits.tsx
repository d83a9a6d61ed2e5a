import type { LimitsJson } from "../../src/gateways/http/answers.ts";
import { path } from "../api.ts";
import { count } from "../format.ts";
import { useLive } from "../live.ts";
import { Action, type Question } from "../parts/dialog.tsx";
import { Badge, PageLayout } from "../parts/page.tsx";
import { save } from "../parts/saving.ts";
import { whole } from "../parts/setting-controls.tsx";
import { buttons, type Column, List } from "../parts/table.tsx";

const TITLES = { "max-connections": "Connections", "max-channels": "Channels", "max-queues": "Queues" };
const NO_LIMIT = -1;
const NEARLY_FULL = 0.8;

const COLUMNS: readonly Column<LimitsJson>[] = [
  { title: "Name", kind: "wide", value: ({ name }) => name },
  { title: "Kind", value: ({ kind }) => kind },
  ...Object.entries(TITLES).map(([key, title]): Column<LimitsJson> => ({
    title,
    kind: "number",
    value: ({ used }) => used[key],
    show: ({ used, limits }) => key in used && <Usage used={used[key]!} limit={limits[key]} />,
  })),
  buttons((row) => <Action asks={() => editing(row)}>Change</Action>),
];

export function LimitsPage() {
  return (
    <PageLayout
      title="Limits"
      about="A limit refuses what is new, and closes nothing. Each node counts its own connections and channels, and the busiest is shown."
    >
      <List
        keyOf={({ kind, name }) => [kind, name]}
        live={useLive<LimitsJson[]>("limits")}
        columns={COLUMNS}
        noun="entry"
        empty="There is no vhost or user."
      />
    </PageLayout>
  );
}

function Usage({ used, limit }: { used: number; limit: number | undefined }) {
  if (limit === undefined) return <span class="quiet">{count(used)}</span>;
  return (
    <>
      {used >= limit ? (
        <Badge tone="bad">full</Badge>
      ) : (
        used >= limit * NEARLY_FULL && <Badge tone="warning">near</Badge>
      )}
      {count(used)} of {count(limit)}
    </>
  );
}

function editing(row: LimitsJson): Question {
  const { kind, name, limits, used } = row;
  const controls = Object.entries(TITLES).flatMap(([key, title]) =>
    key in used ? whole(key, `Most ${title.toLowerCase()}`) : [],
  );
  return {
    title: `Limits of ${kind} ${name}`,
    verb: "Save",
    body: (
      <>
        <div class="row">{controls.map(({ take, show }) => show(take(limits)))}</div>
        <p class="quiet">Leave a field empty for no limit. With 0, all are refused.</p>
      </>
    ),
    async run(entries) {
      const chosen = controls.map(({ key, read }) => [key, read(entries)[key] ?? NO_LIMIT]);
      await save(path`${kind}s/${name}`, { limits: Object.fromEntries(chosen) }, row);
      return `Saved the limits of ${kind} ${name}.`;
    },
  };
}
