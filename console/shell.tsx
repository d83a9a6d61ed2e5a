import type { FunctionComponent } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { useLocation } from "preact-iso";
import type { Named, VhostJson } from "../src/gateways/http/answers.ts";
import { logOut, may, notices, user } from "./api.ts";
import { lostSince } from "./contact.ts";
import icon from "./icon.svg";
import { useLive } from "./live.ts";
import { BindingsPage } from "./pages/bindings.tsx";
import { ClusterPage } from "./pages/cluster.tsx";
import { ChannelsPage, ConnectionPage, ConnectionsPage } from "./pages/connections.tsx";
import { DefinitionsPage } from "./pages/definitions.tsx";
import { EventsPage } from "./pages/events.tsx";
import { ExchangePage, ExchangesPage } from "./pages/exchanges.tsx";
import { FederationPage } from "./pages/federation.tsx";
import { LimitsPage } from "./pages/limits.tsx";
import { MqttPage } from "./pages/mqtt.tsx";
import { FindPage } from "./pages/find.tsx";
import { OverviewPage } from "./pages/overview.tsx";
import { PermissionsPage } from "./pages/permissions.tsx";
import { PoliciesPage } from "./pages/policies.tsx";
import { QueuePage } from "./pages/queue.tsx";
import { QueuesPage } from "./pages/queues.tsx";
import { ShovelsPage } from "./pages/shovels.tsx";
import { StreamsPage } from "./pages/streams.tsx";
import { TopologyPage } from "./pages/topology.tsx";
import { UsersPage } from "./pages/users.tsx";
import { VhostsPage } from "./pages/vhosts.tsx";
import { Dialog, outcome, question } from "./parts/dialog.tsx";
import { href, useQuery } from "./parts/links.tsx";
import { Loaded, PageLayout, Problem } from "./parts/page.tsx";
import { Banner } from "./parts/troubles.tsx";
import { vhostNames } from "./parts/vhost.tsx";
import { pageAt, ROOT } from "./root.ts";

const OUTCOME_MILLISECONDS = 8000;

type Tag = Parameters<typeof may>[0];

interface NavigationEntry {
  readonly List: FunctionComponent;
  /** The page of one item, whose path is the singular of the list's. */
  readonly Item?: FunctionComponent<Named>;
  /** Of several, any one will do. */
  readonly tag?: Tag | Tag[];
  readonly label?: string;
  readonly group?: string;
}

const PLACES: Record<string, NavigationEntry> = {
  overview: { List: OverviewPage },
  queues: { List: QueuesPage, Item: QueuePage },
  streams: { List: StreamsPage },
  find: { List: FindPage },
  topology: { List: TopologyPage },
  cluster: { List: ClusterPage, tag: "monitoring" },
  events: { List: EventsPage, tag: "administrator" },
  exchanges: { List: ExchangesPage, Item: ExchangePage, group: "Routing" },
  bindings: { List: BindingsPage },
  policies: { List: PoliciesPage },
  shovels: { List: ShovelsPage, tag: ["policymaker", "monitoring"] },
  federation: { List: FederationPage, tag: ["policymaker", "monitoring"] },
  connections: { List: ConnectionsPage, Item: ConnectionPage, group: "Clients" },
  channels: { List: ChannelsPage },
  mqtt: { List: MqttPage, label: "MQTT" },
  users: { List: UsersPage, tag: "administrator", group: "Administration" },
  permissions: { List: PermissionsPage, tag: "administrator" },
  vhosts: { List: VhostsPage, tag: "administrator" },
  limits: { List: LimitsPage, tag: "administrator" },
  definitions: { List: DefinitionsPage, tag: "administrator" },
};

export function Shell() {
  const page = pageAt(useLocation().path) ?? "overview";
  const [{ vhost, name = "" }] = useQuery();
  const seen = useLive<Pick<VhostJson, "name">[]>("vhosts?columns=name");
  const vhosts = seen.data?.map((each) => each.name);
  const cluster = useLive<{ name: string }>("cluster-name").data;
  useLayoutEffect(() => {
    vhostNames.value = vhosts ?? [];
  }, [JSON.stringify(vhosts)]);
  const [isMenuOpen, setMenuOpen] = useState(false);
  useLayoutEffect(() => {
    scrollTo(0, 0);
    return () => void (question.value = undefined);
  }, [page, name]);

  const places = Object.entries(PLACES).filter(([, { tag }]) => !tag || [tag].flat().some(may));
  const [current, { List, Item } = { List: Missing }] =
    places.find(([title, place]) => title === page || (place.Item && title === `${page}s`)) ?? [];
  return (
    <div class="shell">
      <button class="skip" onClick={() => document.querySelector("main")!.focus()}>
        Skip to the page
      </button>
      <aside class={isMenuOpen ? "open" : undefined}>
        <a class="brand" href={`${ROOT}/`}>
          <img src={icon} alt="" />
          <span>
            Leveret<small class="quiet">{cluster?.name}</small>
          </span>
        </a>
        <button class="menu" aria-expanded={isMenuOpen} onClick={() => setMenuOpen(!isMenuOpen)}>
          Menu
        </button>
        <nav onClick={() => setMenuOpen(false)}>
          {places.map(([title, { group, label }]) => (
            <>
              {group && <small class="quiet">{group}</small>}
              <a href={href(title, { vhost })} aria-current={title === current ? "page" : undefined}>
                {label ?? title[0]!.toUpperCase() + title.slice(1)}
              </a>
            </>
          ))}
        </nav>
        <footer>
          <span>{user.value?.name}</span>
          <button onClick={() => void logOut()}>Log out</button>
        </footer>
      </aside>
      <main tabIndex={-1} class={lostSince.value ? "stale" : undefined}>
        <Banner />
        {vhosts?.length === 0 && <Problem>You have no vhost yet. Ask an administrator for permissions in one.</Problem>}
        <Loaded live={{ data: vhosts, error: vhosts ? undefined : seen.error }}>
          {() =>
            Item && page !== current ? (
              <Item key={JSON.stringify([vhost, name])} vhost={vhost ?? "/"} name={name} />
            ) : (
              <List />
            )
          }
        </Loaded>
      </main>
      {question.value && <Dialog key={question.value} asked={question.value} />}
      <Outcome />
    </div>
  );
}

function Missing() {
  return (
    <PageLayout title="No such page">
      <p class="empty">The address is wrong, or your tags do not allow this page. Choose one from the menu.</p>
    </PageLayout>
  );
}

function Outcome() {
  const dismiss = (): void => {
    outcome.value = "";
    notices.value = [];
  };
  useEffect(() => {
    const timer = notices.value.length > 0 ? undefined : setTimeout(dismiss, OUTCOME_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [outcome.value, notices.value.length]);
  return (
    <div role="status">
      {outcome.value && (
        <div class="outcome">
          <span>{[outcome.value, ...notices.value].join("\n")}</span>
          <button onClick={dismiss}>Dismiss</button>
        </div>
      )}
    </div>
  );
}
