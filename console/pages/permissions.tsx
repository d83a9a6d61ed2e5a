import type { PermissionJson, UserJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { useLive, useLoaded } from "../live.ts";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { Choice, Field } from "../parts/fields.tsx";
import { useQuery } from "../parts/links.tsx";
import { PageLayout } from "../parts/page.tsx";
import { save } from "../parts/saving.ts";
import { buttons, type Column, List } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostField, VhostPicker } from "../parts/vhost.tsx";

const COLUMNS: readonly Column<PermissionJson>[] = [
  { title: "User", value: ({ user }) => user },
  VHOST_COLUMN,
  {
    title: "Covers",
    value: ({ exchange }) => (exchange === undefined ? "queues and exchanges" : `topics of ${exchange}`),
  },
  { title: "Configure", value: ({ configure }) => configure },
  { title: "Write", value: ({ write }) => write },
  { title: "Read", value: ({ read }) => read },
  buttons((row) => (
    <>
      <Action asks={() => editing(row.exchange !== undefined, row)}>Change</Action>
      <Action look="danger" asks={() => revoking(row)}>
        Revoke
      </Action>
    </>
  )),
];

export function PermissionsPage() {
  const scope = useScope();
  const list = (base: string) => request<PermissionJson[]>("GET", scope ? `vhosts${scope}/${base}` : base);
  const live = useLoaded(
    scope,
    async () => [...(await list("permissions")), ...(await list("topic-permissions"))],
    true,
  );
  const actions = (
    <>
      <VhostPicker />
      <Action asks={() => editing(true)}>Limit topics</Action>
      <Action look="primary" asks={() => editing(false)}>
        Grant
      </Action>
    </>
  );
  return (
    <PageLayout
      title="Permissions"
      about="Each is a pattern of names: .* allows all, and an empty one allows none."
      actions={actions}
    >
      <List live={live} columns={COLUMNS} noun="permission" empty="Nobody may enter. Choose Grant." />
    </PageLayout>
  );
}

function revoking({ vhost, user, exchange }: PermissionJson): Question {
  return exchange === undefined
    ? destroying("Revoke", `the permissions of ${user}`, `They will lose all access to vhost ${vhost}.`, () =>
        request("DELETE", path`permissions/${vhost}/${user}`),
      )
    : destroying(
        "Revoke",
        `the topic limits of ${user}`,
        `They will be free to use any routing key on exchange ${exchange}.`,
        () => request("DELETE", path`topic-permissions/${vhost}/${user}/${exchange}`),
      );
}

function UserField() {
  const [{ search }] = useQuery();
  const names = useLive<UserJson[]>("users?columns=name").data?.map(({ name }) => name);
  return <Choice label="User" name="user" options={names ?? []} initial={search} />;
}

function editing(isTopic: boolean, permission?: PermissionJson): Question {
  const rights = isTopic ? (["write", "read"] as const) : (["configure", "write", "read"] as const);
  return {
    title: isTopic ? "Limit routing keys" : "Grant permissions",
    verb: "Save",
    body: (
      <>
        <div class="row">
          {permission ? (
            <>
              <Field label="User" name="user" initial={permission.user} readOnly />
              <Field label="Vhost" name="vhost" initial={permission.vhost} readOnly />
            </>
          ) : (
            <>
              <UserField />
              <VhostField />
            </>
          )}
        </div>
        {isTopic && (
          <Field
            label="Topic exchange"
            name="exchange"
            initial={permission?.exchange}
            readOnly={Boolean(permission)}
            required
          />
        )}
        {rights.map((right) => (
          <Field label={`May ${right}`} name={right} initial={permission?.[right] ?? ".*"} />
        ))}
      </>
    ),
    async run(entries) {
      const body = Object.fromEntries(
        [...rights, ...(isTopic ? ["exchange"] : [])].map((name) => [name, entries.text(name)]),
      );
      const resource = path`${isTopic ? "topic-permissions" : "permissions"}/${entries.text("vhost")}/${entries.text("user")}`;
      await save(resource, body, !permission && !isTopic);
      return `Saved the permissions of ${entries.text("user")}.`;
    },
  };
}
