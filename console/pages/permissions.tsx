import type { ExchangeJson, PermissionJson, TaggedJson, UserJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { useLive, useLoaded } from "../live.ts";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { Choice, Field, NameField } from "../parts/fields.tsx";
import { useQuery } from "../parts/links.tsx";
import { PageLayout } from "../parts/page.tsx";
import { remove, save } from "../parts/saving.ts";
import { buttons, type Column, List } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostField, VhostPicker } from "../parts/vhost.tsx";

type Permission = PermissionJson & TaggedJson;

const COLUMNS: readonly Column<Permission>[] = [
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
  const list = (base: string) => request<Permission[]>("GET", `${scope && `vhosts${scope}/`}${base}?etags=true`);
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
      <List
        keyOf={({ vhost, user, exchange }) => [vhost, user, exchange]}
        live={live}
        columns={COLUMNS}
        noun="permission"
        empty="Nobody may enter. Choose Grant."
      />
    </PageLayout>
  );
}

function revoking(permission: Permission): Question {
  const { vhost, user, exchange } = permission;
  return exchange === undefined
    ? destroying("Revoke", `the permissions of ${user}`, `They will lose all access to vhost ${vhost}.`, () =>
        remove(path`permissions/${vhost}/${user}`, permission),
      )
    : destroying(
        "Revoke",
        `the topic limits of ${user}`,
        `They will be free to use any routing key on exchange ${exchange}, in vhost ${vhost}.`,
        () => remove(path`topic-permissions/${vhost}/${user}/${exchange}`, permission),
      );
}

/** No user is chosen unless the page has been searched for one, so that rights never go to somebody by default. */
function UserField() {
  const [{ search }] = useQuery();
  const names = useLive<UserJson[]>("users?columns=name").data?.map(({ name }) => name) ?? [];
  return <Choice label="User" name="user" options={["", ...names]} labels={{ "": "Choose…" }} initial={search} />;
}

function ExchangeField() {
  const exchanges = useLive<ExchangeJson[]>(`exchanges${useScope()}?columns=name,type`).data ?? [];
  const names = new Set(exchanges.filter(({ type }) => type === "topic").map(({ name }) => name));
  return <NameField label="Topic exchange" name="exchange" suggestions={[...names]} />;
}

function editing(isTopic: boolean, permission?: Permission): Question {
  const rights = isTopic ? (["write", "read"] as const) : (["configure", "write", "read"] as const);
  return {
    title: isTopic ? "Limit routing keys" : "Grant permissions",
    verb: "Save",
    body: (
      <>
        <div class="row">
          {permission ? (
            <>
              <Field label="User" initial={permission.user} readOnly />
              <Field label="Vhost" initial={permission.vhost} readOnly />
            </>
          ) : (
            <>
              <UserField />
              <VhostField />
            </>
          )}
        </div>
        {isTopic &&
          (permission ? <Field label="Topic exchange" initial={permission.exchange} readOnly /> : <ExchangeField />)}
        {rights.map((right) => (
          <Field label={`May ${right}`} name={right} initial={permission?.[right] ?? ".*"} />
        ))}
      </>
    ),
    async run(entries) {
      const [user, vhost, exchange] = (["user", "vhost", "exchange"] as const).map(
        (name) => permission?.[name] ?? entries.text(name),
      ) as [string, string, string];
      if (user === "") throw new Error("Choose a user.");
      const patterns = Object.fromEntries(rights.map((right) => [right, entries.text(right)]));
      if (isTopic) await save(path`topic-permissions/${vhost}/${user}`, { exchange, ...patterns }, permission);
      else await save(path`permissions/${vhost}/${user}`, patterns, permission);
      return `Saved the permissions of ${user}.`;
    },
  };
}
