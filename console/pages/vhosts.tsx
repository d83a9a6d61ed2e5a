import type { VhostJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { counted, rate } from "../format.ts";
import { useLive } from "../live.ts";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { Choice, Field } from "../parts/fields.tsx";
import { href } from "../parts/links.tsx";
import { PageLayout } from "../parts/page.tsx";
import { save } from "../parts/saving.ts";
import { buttons, type Column, figure, List } from "../parts/table.tsx";

const COLUMNS: readonly Column<VhostJson>[] = [
  {
    title: "Name",
    value: ({ name }) => name,
    show: ({ name }) => <a href={href("queues", { vhost: name })}>{name}</a>,
  },
  { title: "Description", kind: "wide", value: ({ description }) => description },
  { title: "Default queue type", value: ({ default_queue_type: type }) => (type === "undefined" ? "classic" : type) },
  figure("Messages", ({ messages }) => messages),
  figure("In", (vhost) => vhost.message_stats?.publish_details?.rate, rate),
  figure("Out", (vhost) => vhost.message_stats?.deliver_get_details?.rate, rate),
  buttons((vhost) => (
    <>
      <Action asks={() => editing(vhost)}>Change</Action>
      <Action look="danger" asks={() => removing(vhost)}>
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
        live={useLive<VhostJson[]>("vhosts")}
        columns={COLUMNS}
        noun="vhost"
        empty="There are no vhosts, so no client can connect. Choose New vhost."
      />
    </PageLayout>
  );
}

function removing({ name, messages }: VhostJson): Question {
  const loss = `All its queues, with ${counted(messages, "message")}, and its exchanges, bindings, policies and permissions will be lost. Its connections will close.`;
  return destroying("Delete", `vhost ${name}`, loss, () => request("DELETE", path`vhosts/${name}`));
}

function editing(vhost?: VhostJson): Question {
  return {
    title: vhost ? "Change vhost" : "New vhost",
    verb: "Save",
    body: (
      <>
        <Field label="Name" name="name" initial={vhost?.name} readOnly={Boolean(vhost)} required />
        <Field label="Description" name="description" initial={vhost?.description} />
        <Choice
          label="Default queue type"
          name="type"
          options={["classic", "quorum"]}
          initial={vhost?.default_queue_type}
        />
      </>
    ),
    async run(entries) {
      const body = { description: entries.text("description"), default_queue_type: entries.text("type") };
      await save(path`vhosts/${entries.text("name")}`, body, !vhost);
      return `Saved vhost ${entries.text("name")}.`;
    },
  };
}
