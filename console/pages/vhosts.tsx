import type { TaggedJson, VhostJson } from "../../src/gateways/http/answers.ts";
import { path } from "../api.ts";
import { counted, rate } from "../format.ts";
import { useLive } from "../live.ts";
import { Action, destroying, type Question, useHeldDialog } from "../parts/dialog.tsx";
import { Check, Choice, Field, NameField } from "../parts/fields.tsx";
import { href } from "../parts/links.tsx";
import { Badge, Loaded, PageLayout } from "../parts/page.tsx";
import { remove, save } from "../parts/saving.ts";
import { buttons, byName, type Column, figure, List } from "../parts/table.tsx";

/** As in RabbitMQ, this text stands for a vhost that leaves the type to the broker's configuration. */
const NO_TYPE = "undefined";

type Vhost = VhostJson & TaggedJson;

const COLUMNS: readonly Column<Vhost>[] = [
  {
    title: "Name",
    value: ({ name }) => name,
    show: ({ name, protected_from_deletion: isProtected, tracing }) => (
      <>
        <a href={href("queues", { vhost: name })}>{name}</a> {isProtected && <Badge>protected</Badge>}
        {tracing && <Badge tone="warning">traced</Badge>}
      </>
    ),
  },
  { title: "Description", kind: "wide", value: ({ description }) => description },
  { title: "Default queue type", value: ({ default_queue_type: type }) => (type === NO_TYPE ? "the broker's" : type) },
  figure("Messages", ({ messages }) => messages),
  figure("In", (vhost) => vhost.message_stats?.publish_details?.rate, rate),
  figure("Out", (vhost) => vhost.message_stats?.deliver_get_details?.rate, rate),
  buttons((vhost) => (
    <>
      <Action asks={() => editing(vhost)}>Change</Action>
      <Action look="danger" disabled={vhost.protected_from_deletion} asks={() => removing(vhost)}>
        Delete
      </Action>
    </>
  )),
];

export function VhostsPage() {
  return (
    <PageLayout
      title="Vhosts"
      actions={
        <Action look="primary" asks={() => editing()}>
          New vhost
        </Action>
      }
    >
      <List
        keyOf={byName}
        live={useLive<Vhost[]>("vhosts?etags=true")}
        columns={COLUMNS}
        noun="vhost"
        empty="There are no vhosts, so no client can connect. Choose New vhost."
      />
    </PageLayout>
  );
}

function removing(vhost: Vhost): Question {
  const loss = <Contents name={vhost.name} />;
  return destroying("Delete", `vhost ${vhost.name}`, loss, () => remove(path`vhosts/${vhost.name}`, vhost));
}

function Contents({ name }: { name: string }) {
  const live = useLive<VhostJson>(path`vhosts/${name}`);
  useHeldDialog(!live.data && !live.error);
  return (
    <Loaded live={live}>
      {({ messages }) => (
        <p>
          All its queues will be lost, with {counted(messages, "message")} and any that are delayed, held or retained.
          So will its exchanges, bindings, policies, shovels, upstreams and permissions. Its connections will close.
        </p>
      )}
    </Loaded>
  );
}

function editing(vhost?: Vhost): Question {
  const type = vhost?.default_queue_type ?? NO_TYPE;
  return {
    title: vhost ? "Change vhost" : "New vhost",
    verb: "Save",
    body: (
      <>
        {vhost ? <Field label="Name" initial={vhost.name} readOnly /> : <NameField />}
        <Field label="Description" name="description" initial={vhost?.description} />
        <Choice
          label="Default queue type"
          name="type"
          options={[...new Set([NO_TYPE, "classic", "quorum", "stream", type])]}
          labels={{ [NO_TYPE]: "The broker's default" }}
          initial={type}
        />
        <Check label="Protect it from deletion" name="protected" initial={vhost?.protected_from_deletion} />
      </>
    ),
    async run(entries) {
      const name = vhost?.name ?? entries.text("name");
      const body = {
        description: entries.text("description"),
        default_queue_type: entries.text("type"),
        protected_from_deletion: entries.has("protected"),
      };
      await save(path`vhosts/${name}`, body, vhost);
      return `Saved vhost ${name}.`;
    },
  };
}
