import { useLocation } from "preact-iso";
import type { ExchangeJson, Named, OverviewJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { exchangeLabel, exchangePart, pairs, rate } from "../format.ts";
import { useLive } from "../live.ts";
import { Chart, SpanPicker, useHistory } from "../parts/chart.tsx";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { Check, Choice, Field, Pairs } from "../parts/fields.tsx";
import { href, Link } from "../parts/links.tsx";
import { Badge, Loaded, PageLayout } from "../parts/page.tsx";
import { type Column, figure, List } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostField, VhostPicker } from "../parts/vhost.tsx";
import { BindingsSection } from "./bindings.tsx";
import { publishing } from "./publish.tsx";
import { Lifetime } from "./queues.tsx";

const COLUMNS: readonly Column<ExchangeJson>[] = [
  {
    title: "Name",
    kind: "wide",
    value: ({ name }) => exchangeLabel(name),
    show: ({ vhost, name }) => <Link kind="exchange" vhost={vhost} name={name} />,
  },
  VHOST_COLUMN,
  { title: "Type", value: ({ type }) => type, show: (exchange) => <Traits exchange={exchange} /> },
  { title: "Policy", value: ({ policy }) => policy },
  figure("In", (exchange) => exchange.message_stats?.publish_in_details?.rate, rate),
  figure("Out", (exchange) => exchange.message_stats?.publish_out_details?.rate, rate),
];

export function ExchangesPage() {
  return (
    <PageLayout
      title="Exchanges"
      actions={
        <>
          <VhostPicker />
          <Action look="primary" asks={newExchange}>
            New exchange
          </Action>
        </>
      }
    >
      <List
        live={useLive<ExchangeJson[]>(`exchanges${useScope()}`)}
        columns={COLUMNS}
        noun="exchange"
        empty="You see no vhost, and so no exchanges."
      />
    </PageLayout>
  );
}

export function ExchangePage({ vhost, name }: Named) {
  const base = path`exchanges/${vhost}/${exchangePart(name)}`;
  const live = useLive<ExchangeJson>(`${base}?${useHistory()}`);
  const { route } = useLocation();
  const { data } = live;
  const remove = () =>
    destroying(
      "Delete",
      `exchange ${name}`,
      "Every binding from it and to it will be lost, and publishing to it will fail.",
      () => request("DELETE", base).then(() => route(href("exchanges", { vhost }))),
    );
  const actions = (
    <>
      <a href={href("topology", { vhost, exchange: exchangePart(name) })}>Trace a key</a>
      <SpanPicker />
      <Action asks={() => publishing(vhost, name)}>Publish</Action>
      {name !== "" && !name.startsWith("amq.") && (
        <Action look="danger" asks={remove}>
          Delete exchange
        </Action>
      )}
    </>
  );
  const about = data && (
    <>
      <Traits exchange={data} />{" "}
      {[`in vhost ${vhost}`, data.policy && `policy: ${data.policy}`, pairs(data.arguments)].filter(Boolean).join(", ")}
    </>
  );
  return (
    <PageLayout title={exchangeLabel(name)} about={about} actions={data && actions}>
      <Loaded live={live}>
        {({ message_stats: stats }) => (
          <>
            <Chart
              title="Messages per second"
              isRate
              lines={{ In: stats?.publish_in_details, Out: stats?.publish_out_details }}
            />
            <BindingsSection
              title="Bindings from it"
              resource={`${base}/bindings/source`}
              preset={name ? { source: name } : undefined}
            />
            {name && (
              <BindingsSection
                title="Bindings to it"
                resource={`${base}/bindings/destination`}
                preset={{ destination: name, destination_type: "exchange" }}
              />
            )}
          </>
        )}
      </Loaded>
    </PageLayout>
  );
}

function Traits({ exchange }: { exchange: ExchangeJson }) {
  const traits = [
    exchange.type,
    !exchange.durable && "transient",
    exchange.auto_delete && "auto-delete",
    exchange.internal && "internal",
  ];
  return traits.map((trait) => trait && <Badge>{trait}</Badge>);
}

function TypeField() {
  const overview = useLive<Pick<OverviewJson, "exchange_types">>("overview?columns=exchange_types.name").data;
  return <Choice label="Type" name="type" options={overview?.exchange_types.map(({ name }) => name) ?? ["direct"]} />;
}

function newExchange(): Question {
  return {
    title: "New exchange",
    verb: "Create",
    body: (
      <>
        <Field label="Name" name="name" required />
        <div class="row">
          <VhostField />
          <TypeField />
        </div>
        <Lifetime />
        <Check label="Internal: only other exchanges send to it" name="internal" />
        <Pairs
          label="Arguments"
          suggestions={["alternate-exchange", "x-delayed-type", "x-cache-size", "x-cache-ttl"]}
        />
      </>
    ),
    async run(entries) {
      const flags = Object.fromEntries(["durable", "auto_delete", "internal"].map((flag) => [flag, entries.has(flag)]));
      const body = { type: entries.text("type"), ...flags, arguments: entries.table() };
      await request("PUT", path`exchanges/${entries.text("vhost")}/${entries.text("name")}`, body);
      return `Declared exchange ${entries.text("name")}.`;
    },
  };
}
