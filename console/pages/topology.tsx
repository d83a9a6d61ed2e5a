import { useErrorBoundary, useMemo } from "preact/hooks";
import type { ArrivalJson, ExplanationJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { count, exchangeLabel, exchangePart, parseJson } from "../format.ts";
import { buildGraph, tracedIds, narrow, type Topology } from "../graph.ts";
import { useLoaded } from "../live.ts";
import { Link, useQuery } from "../parts/links.tsx";
import { Badge, Loaded, PageLayout, Problem } from "../parts/page.tsx";
import { Picture } from "../parts/picture.tsx";
import { vhostNames, VhostPicker } from "../parts/vhost.tsx";

/** More would be slow to lay out, and could not be read. */
const MOST_BOXES = 120;

const QUEUE_FIELDS = "name,state,effective_settings,messages,message_stats.publish_details";

const ARRIVALS: Record<ArrivalJson, readonly [tone: "good" | "warning" | "bad", label: string, note?: string]> = {
  arrives: ["good", "arrives"],
  displaces: ["warning", "full", "takes it, and pushes out its oldest message"],
  refused: ["bad", "full", "refuses it"],
  down: ["bad", "down", "has no leader, and cannot take it"],
};

async function loadTopology(vhost: string): Promise<Topology> {
  const list = <Of extends keyof Topology>(of: Of, query = "") =>
    request<Topology[Of]>("GET", path`${of}/${vhost}` + query);
  const [exchanges, queues, bindings, policies] = await Promise.all([
    list("exchanges"),
    list("queues", `?columns=${QUEUE_FIELDS}`),
    list("bindings"),
    list("policies"),
  ]);
  return { exchanges, queues, bindings, policies };
}

export function TopologyPage() {
  const [query, change] = useQuery();
  const { vhost = vhostNames.value[0], key, headers, search = "" } = query;
  const live = useLoaded(vhost ?? false, () => loadTopology(vhost!), true);
  const names = live.data?.exchanges.filter(({ internal }) => !internal).map(({ name }) => name) ?? [];
  // Chosen once, so that a new binding does not change what is being traced.
  const suggested = useMemo(
    () => names.find((name) => live.data!.bindings.some(({ source }) => source && source === name)) ?? "",
    [vhost, live.data === undefined],
  );
  const exchange = query.exchange ?? exchangePart(suggested);
  const choices = names.map(exchangePart).includes(exchange) ? names : [exchange, ...names];
  /** The address names the exchange as soon as it names a key, so that it always gives the same trace. */
  const retrace = (changes: Record<string, string | undefined>): void =>
    change({ ...(live.data && { vhost, exchange }), ...changes });
  const isTracing = live.data !== undefined && (key !== undefined || headers !== undefined);
  const trace = useLoaded(
    isTracing && JSON.stringify([vhost, exchange, key, headers]),
    async () => {
      const table = parseJson(headers ?? "{}");
      if (typeof table !== "object") throw new Error('Write the headers as JSON, such as {"format": "pdf"}.');
      return request<ExplanationJson>("POST", path`exchanges/${vhost!}/${exchange}/explain`, {
        routing_key: key ?? "",
        headers: table,
      });
    },
    true,
  );
  const typing = (name: string) => ({
    value: query[name] ?? "",
    spellcheck: false,
    onInput: (event: Event) => retrace({ [name]: (event.currentTarget as HTMLInputElement).value || undefined }),
  });
  return (
    <PageLayout
      title="Topology"
      about="Type a routing key to see where it would go. Nothing is published."
      actions={<VhostPicker only={vhost} />}
    >
      <form
        class="trace"
        onSubmit={(event) => {
          event.preventDefault();
          retrace({ key: key ?? "" });
        }}
      >
        <label>
          Exchange
          <select {...typing("exchange")} value={exchange}>
            {choices.map((name) => (
              <option key={name} value={exchangePart(name)}>
                {exchangeLabel(name)}
              </option>
            ))}
          </select>
        </label>
        <label>
          Routing key
          <input {...typing("key")} placeholder="Enter traces an empty one" />
        </label>
        <label>
          Headers
          <input {...typing("headers")} placeholder={'{"format": "pdf"}'} />
        </label>
        <label>
          Show only names with
          <input type="search" {...typing("search")} />
        </label>
        <button hidden>Trace</button>
      </form>
      {isTracing && (
        <div class="card" role="group" aria-label="Trace" aria-live="polite">
          {trace.error ? (
            <Problem>{trace.error.message}</Problem>
          ) : trace.data ? (
            <Verdict vhost={vhost!} of={trace.data} />
          ) : (
            "Tracing…"
          )}
        </div>
      )}
      <Loaded live={live}>
        {(topology) => <Drawing key={search} topology={topology} vhost={vhost!} search={search} trace={trace.data} />}
      </Loaded>
    </PageLayout>
  );
}

function Drawing({
  topology,
  vhost,
  search,
  trace,
}: {
  topology: Topology;
  vhost: string;
  search: string;
  trace?: ExplanationJson;
}) {
  const [failure] = useErrorBoundary();
  const traced = trace ? tracedIds(trace) : new Set<string>();
  const graph = narrow(buildGraph(topology, traced), search, traced, MOST_BOXES);
  if (failure) return <Problem>This could not be drawn. Show fewer names.</Problem>;
  if (graph.boxes.length === 0)
    return <p class="empty">{search ? "No name matches." : "Declare a queue or an exchange, and it appears here."}</p>;
  return (
    <>
      {graph.hidden > 0 && (
        <p class="quiet">{count(graph.hidden)} more are left out. Show only some names to find them.</p>
      )}
      <Picture graph={graph} traced={traced} vhost={vhost} />
    </>
  );
}

function Verdict({ vhost, of: { queues, unmatched, reason, blocked } }: { vhost: string; of: ExplanationJson }) {
  return (
    <ul class="lines">
      {reason !== null && (
        <li>
          <Badge tone="bad">no route</Badge> {reason}
        </li>
      )}
      {blocked !== null && (
        <li>
          <Badge tone="bad">alarm</Badge> The broker is {blocked}, so a publisher would have to wait.
        </li>
      )}
      {queues.slice(0, MOST_BOXES).map(({ name, outcome, path: hops }) => (
        <li>
          <Badge tone={ARRIVALS[outcome][0]}>{ARRIVALS[outcome][1]}</Badge>{" "}
          {hops.map((hop) => (
            <>
              {exchangeLabel(hop.source)}{" "}
              <span class="quiet">
                {hop.via === "alternate-exchange" ? "(unmatched)" : hop.routing_key && `(${hop.routing_key})`} →
              </span>{" "}
            </>
          ))}
          <Link kind="queue" vhost={vhost} name={name} /> <span class="quiet">{ARRIVALS[outcome][2]}</span>
        </li>
      ))}
      {unmatched.map((miss) => !reason?.includes(miss.reason) && <li class="quiet">{miss.reason}</li>)}
    </ul>
  );
}
