import { Fragment } from "preact";
import { useState } from "preact/hooks";
import { useLocation } from "preact-iso";
import type { ExchangeJson, Named, OverviewJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { exchangeLabel, exchangePart, pairs, rate } from "../format.ts";
import { useLive } from "../live.ts";
import { Chart, SpanPicker, useHistory } from "../parts/chart.tsx";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { Check, Choice, NameField, Pairs } from "../parts/fields.tsx";
import { href, Link, useQuery } from "../parts/links.tsx";
import { Badge, Loaded, PageLayout } from "../parts/page.tsx";
import { declare } from "../parts/saving.ts";
import { type Control, readControls, textual, time, whole } from "../parts/setting-controls.tsx";
import { byName, type Column, figure, List } from "../parts/table.tsx";
import { Tabs } from "../parts/tabs.tsx";
import { useScope, VHOST_COLUMN, VhostField, VhostPicker } from "../parts/vhost.tsx";
import { BindingsSection } from "./bindings.tsx";
import { describeExchangeDeletion, Losses } from "./deletion.tsx";
import { Jobs, RecentJobs } from "./jobs.tsx";
import { DELAYED_EXCHANGE_STATES } from "./message-actions.tsx";
import { MessageBrowser } from "./messages.tsx";
import { publishing } from "./publish.tsx";
import { Lifetime } from "./queues.tsx";
import { Tail } from "./tail.tsx";

const DELAYED = "x-delayed-message";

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
        keyOf={byName}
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
  const [{ tab }] = useQuery();
  const { data } = live;
  const isDelayed = data?.type === DELAYED;
  const remove = () =>
    destroying(
      "Delete",
      `exchange ${name} in vhost ${vhost}`,
      <Losses resource={base} describe={describeExchangeDeletion} />,
      () => request("DELETE", base).then(() => route(href("exchanges", { vhost }))),
    );
  const actions = (
    <>
      <a href={href("topology", { vhost, exchange: exchangePart(name) })}>Trace a key</a>
      {tab === undefined && <SpanPicker />}
      <Action asks={() => publishing(vhost, name, { isDelayed })}>Publish</Action>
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
        {(exchange) => (
          <>
            <Tabs
              page="exchange"
              vhost={vhost}
              name={name}
              of={{
                Activity: <Activity base={base} exchange={exchange} />,
                Messages: isDelayed && (
                  <>
                    <MessageBrowser base={base} states={DELAYED_EXCHANGE_STATES} />
                    <RecentJobs base={base} />
                  </>
                ),
                Tail: <Tail base={base} />,
              }}
            />
            {isDelayed && <Jobs base={base} />}
          </>
        )}
      </Loaded>
    </PageLayout>
  );
}

function Activity({ base, exchange: { name, message_stats: stats } }: { base: string; exchange: ExchangeJson }) {
  return (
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

/** The arguments that have fields, for each type. */
function controlsFor(type: string): Control[] {
  const ofType: Record<string, Control[]> = {
    "x-message-deduplication": [
      whole("x-cache-size", "Most keys remembered", { least: 1, most: 100_000_000, isRequired: true }),
      time("x-cache-ttl", "Remember each key for", 1),
    ],
    "x-consistent-hash": [textual("hash-header", "Hash this header, instead of the routing key")],
  };
  return [...(ofType[type] ?? []), textual("alternate-exchange", "Send unrouted messages to exchange")];
}

function NewExchangeFields() {
  const overview = useLive<Pick<OverviewJson, "exchange_types">>("overview?columns=exchange_types.name").data;
  const types = overview?.exchange_types.map(({ name }) => name) ?? ["direct"];
  const [type, setType] = useState("direct");
  const routingTypes = types.filter((each) => each !== DELAYED && each !== "x-message-deduplication");
  return (
    <>
      <NameField />
      <div class="row">
        <VhostField />
        <Choice label="Type" name="type" options={types} initial="direct" onChoose={setType} />
      </div>
      {type === DELAYED && <Choice label="When due, route as" name="routing-type" options={routingTypes} />}
      {controlsFor(type).map(({ key, show }) => (
        <Fragment key={key}>{show({})}</Fragment>
      ))}
      <Lifetime />
      <Check label="Internal: only other exchanges send to it" name="internal" />
      <Pairs label="Other arguments" />
    </>
  );
}

function newExchange(): Question {
  return {
    title: "New exchange",
    verb: "Create",
    body: <NewExchangeFields />,
    async run(entries) {
      const type = entries.text("type");
      const flags = Object.fromEntries(["durable", "auto_delete", "internal"].map((flag) => [flag, entries.has(flag)]));
      const table = {
        ...(type === DELAYED && { "x-delayed-type": entries.text("routing-type") }),
        ...readControls(entries, controlsFor(type)),
      };
      return declare("exchange", entries.text("vhost"), entries.text("name"), { type, ...flags, arguments: table });
    },
  };
}
