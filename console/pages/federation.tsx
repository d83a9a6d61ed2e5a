import type { FederationLinkJson, UpstreamJson } from "../../src/gateways/http/answers.ts";
import { may, path, request } from "../api.ts";
import { counted } from "../format.ts";
import { useLive } from "../live.ts";
import { BridgeState, BrokerFields, readUri, Reasons } from "../parts/bridges.tsx";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { NameField, Pairs } from "../parts/fields.tsx";
import { Link } from "../parts/links.tsx";
import { Badge, Loaded, PageLayout, Section } from "../parts/page.tsx";
import { save } from "../parts/saving.ts";
import { buttons, byName, type Column, figure, Table } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostField, VhostPicker } from "../parts/vhost.tsx";
import { newPolicy } from "./policies.tsx";

const nameOf = ({ exchange, queue }: FederationLinkJson): string => exchange ?? queue ?? "";
export const labelOf = (link: FederationLinkJson): string => `${link.type} ${nameOf(link)} from ${link.upstream}`;

const LINK_COLUMNS: readonly Column<FederationLinkJson>[] = [
  {
    title: "Feeds",
    kind: "wide",
    show: (link) => (
      <span class="beside">
        <Link kind={link.type === "queue" ? "queue" : "exchange"} vhost={link.vhost} name={nameOf(link)} />{" "}
        <Badge>{link.type}</Badge>
      </span>
    ),
  },
  VHOST_COLUMN,
  { title: "State", show: ({ status }) => <BridgeState state={status} /> },
  { title: "Upstream", value: ({ upstream }) => upstream },
  { title: "Node", value: ({ node }) => node },
  figure("Received", ({ forwarded }) => forwarded),
  buttons((link) => may("policymaker") && <Action asks={() => restarting(link)}>Restart</Action>),
];

export function FederationPage() {
  const scope = useScope();
  const upstreams = useLive<UpstreamJson[]>(`federation-upstreams${scope}`);
  const links = useLive<FederationLinkJson[]>(`federation-links${scope}`);
  const linksOf = ({ vhost, name }: UpstreamJson) =>
    links.data?.filter((link) => link.vhost === vhost && link.upstream === name).length;
  const columns: Column<UpstreamJson>[] = [
    { title: "Name", value: ({ name }) => name },
    VHOST_COLUMN,
    { title: "Address", kind: "wide", value: ({ uris }) => uris.join(", ") },
    figure("Links", linksOf),
    buttons(
      (upstream) =>
        may("policymaker") && (
          <>
            <Action asks={() => federating(upstream)}>Federate</Action>
            <Action look="danger" asks={() => removing(upstream, linksOf(upstream))}>
              Delete
            </Action>
          </>
        ),
    ),
  ];
  const actions = (
    <>
      <VhostPicker />
      {may("policymaker") && (
        <Action look="primary" asks={adding}>
          New upstream
        </Action>
      )}
    </>
  );
  return (
    <PageLayout title="Federation" actions={actions}>
      <Reasons
        of={(links.data ?? []).map((link) => ({ label: labelOf(link), state: link.status, reason: link.error }))}
      />
      <Section title="Upstreams">
        <Loaded live={upstreams}>
          {(rows) => (
            <Table
              keyOf={byName}
              rows={rows}
              columns={columns}
              empty="There are no upstreams. An upstream is another broker, from which exchanges or queues here take messages."
            />
          )}
        </Loaded>
      </Section>
      <Section title="Links">
        <Loaded live={links}>
          {(rows) => (
            <Table
              keyOf={({ vhost, id }) => [vhost, id]}
              rows={rows}
              columns={LINK_COLUMNS}
              empty="Nothing is federated. Beside an upstream, Federate makes a policy that says what it is to feed."
            />
          )}
        </Loaded>
      </Section>
    </PageLayout>
  );
}

function federating({ vhost, name }: UpstreamJson): Question {
  return newPolicy({ vhost, "apply-to": "exchanges", definition: { "federation-upstream": name } });
}

function restarting(link: FederationLinkJson): Question {
  const resource = path`federation-links/vhost/${link.vhost}/${link.id}/${link.node}/restart`;
  return {
    title: `Restart the link of ${labelOf(link)}?`,
    verb: "Restart",
    body: <p>It connects afresh. Messages that are on their way may arrive twice.</p>,
    run: () => request("DELETE", resource).then(() => `Restarted the link of ${labelOf(link)}.`),
  };
}

function removing({ vhost, name, cleans_up: cleansUp }: UpstreamJson, links: number | undefined): Question {
  const queues = cleansUp ? "are deleted, with the messages that wait in them" : "stay, and go on filling";
  const loss = `This stops ${counted(links, "link")}. The queues that exchanges' links have made on the upstream ${queues}.`;
  return destroying("Delete", `upstream ${name}`, loss, () =>
    request("DELETE", path`parameters/federation-upstream/${vhost}/${name}`),
  );
}

function adding(): Question {
  return {
    title: "New upstream",
    verb: "Create",
    body: (
      <>
        <div class="row">
          <NameField />
          <VhostField />
        </div>
        <BrokerFields name="uri" label="Upstream" />
        <div class="settings">
          <details>
            <summary>Others</summary>
            <Pairs label="Settings" suggestions={["exchange", "queue", "max-hops", "expires", "message-ttl"]} />
          </details>
        </div>
      </>
    ),
    async run(entries) {
      const name = entries.text("name");
      const value = { uri: readUri(entries, "uri"), ...entries.table() };
      await save(path`parameters/federation-upstream/${entries.text("vhost")}/${name}`, { value }, undefined);
      return `Created upstream ${name}. Choose Federate to say what it is to feed.`;
    },
  };
}
