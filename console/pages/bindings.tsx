import type { BindingJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { exchangeLabel, pairs } from "../format.ts";
import { useLive } from "../live.ts";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { Choice, Field, Pairs } from "../parts/fields.tsx";
import { Link } from "../parts/links.tsx";
import { Loaded, PageLayout, Section } from "../parts/page.tsx";
import { buttons, type Column, List, Table } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostField, VhostPicker } from "../parts/vhost.tsx";
import { describeEffects, Losses } from "./deletion.tsx";

const COLUMNS: readonly Column<BindingJson>[] = [
  {
    title: "From",
    kind: "wide",
    value: ({ source }) => exchangeLabel(source),
    show: ({ vhost, source }) => <Link kind="exchange" vhost={vhost} name={source} />,
  },
  { title: "Routing key", kind: "wide", value: (binding) => binding.routing_key },
  {
    title: "To",
    kind: "wide",
    value: ({ destination }) => destination,
    show: ({ vhost, destination, destination_type: kind }) => (
      <span class="beside">
        <span class="quiet">{kind}</span> <Link kind={kind} vhost={vhost} name={destination} />
      </span>
    ),
  },
  { title: "Arguments", value: (binding) => pairs(binding.arguments) },
  buttons(
    (binding) =>
      binding.source && (
        <Action look="danger" asks={() => unbinding(binding)}>
          Delete
        </Action>
      ),
  ),
];

export function BindingsPage() {
  const live = useLive<BindingJson[]>(`bindings${useScope()}`);
  return (
    <PageLayout
      title="Bindings"
      about="Besides these, the default exchange reaches each queue by its name."
      actions={
        <>
          <VhostPicker />
          <Action look="primary" asks={() => newBinding({})}>
            New binding
          </Action>
        </>
      }
    >
      <List
        keyOf={(binding) => binding}
        live={{ ...live, data: live.data?.filter(({ source }) => source) }}
        columns={[VHOST_COLUMN, ...COLUMNS]}
        noun="binding"
        empty="There are no bindings. Choose New binding."
      />
    </PageLayout>
  );
}

export function BindingsSection({
  title,
  resource,
  preset,
}: {
  title: string;
  resource: string;
  preset?: Partial<BindingJson>;
}) {
  return (
    <Section title={title} actions={preset && <Action asks={() => newBinding(preset)}>New binding</Action>}>
      <Loaded live={useLive<BindingJson[]>(resource)}>
        {(rows) => <Table keyOf={(binding) => binding} rows={rows} columns={COLUMNS} empty="There are none." />}
      </Loaded>
    </Section>
  );
}

function unbinding(binding: BindingJson): Question {
  const { vhost, source, destination, destination_type: kind, routing_key: key } = binding;
  const loss = `Messages that match “${key}” will no longer reach ${kind} ${destination} by it, and may be dropped.`;
  const resource = path`bindings/${vhost}/e/${source}/${kind[0]!}/${destination}/${binding.properties_key}`;
  return destroying(
    "Delete",
    `the binding from ${source} to ${destination} in vhost ${vhost}`,
    <Losses resource={resource} describe={(deletion) => [loss, ...describeEffects(deletion)]} />,
    () => request("DELETE", resource),
  );
}

function newBinding(preset: Partial<BindingJson>): Question {
  return {
    title: "New binding",
    verb: "Bind",
    body: (
      <>
        <div class="row">
          <Field label="From exchange" name="source" initial={preset.source} required />
          <VhostField />
        </div>
        <div class="row">
          <Choice label="To" name="kind" options={["queue", "exchange"]} initial={preset.destination_type} />
          <Field label="Name" name="destination" initial={preset.destination} required />
        </div>
        <Field label="Routing key" name="key" />
        <Pairs label="Arguments" suggestions={["x-match"]} />
      </>
    ),
    async run(entries) {
      const [source, destination] = [entries.text("source"), entries.text("destination")];
      const resource = path`bindings/${entries.text("vhost")}/e/${source}/${entries.text("kind")[0]!}/${destination}`;
      const list = () => request<BindingJson[]>("GET", resource);
      const before = await list();
      await request("POST", resource, { routing_key: entries.text("key"), arguments: entries.table() });
      if ((await list()).length === before.length) throw new Error("That binding exists already. Nothing was changed.");
      return `Bound ${destination} to ${source}.`;
    },
  };
}
