import type { PermissionJson, UserJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { useLive } from "../live.ts";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { Check, Field } from "../parts/fields.tsx";
import { href } from "../parts/links.tsx";
import { Badge, PageLayout } from "../parts/page.tsx";
import { save } from "../parts/saving.ts";
import { buttons, type Column, List } from "../parts/table.tsx";

const TAGS = new Map([
  ["management", "uses the console in their own vhosts"],
  ["policymaker", "also sets policies"],
  ["monitoring", "sees all vhosts, clients and nodes"],
  ["administrator", "may do everything"],
]);

export function UsersPage() {
  const permissions = useLive<PermissionJson[]>("permissions").data;
  const vhostsOf = (name: string) =>
    permissions
      ?.filter(({ user }) => user === name)
      .map(({ vhost }) => vhost)
      .join(", ");
  const columns: Column<UserJson>[] = [
    { title: "Name", kind: "wide", value: ({ name }) => name },
    { title: "Tags", value: ({ tags }) => tags.join(), show: ({ tags }) => tags.map((tag) => <Badge>{tag}</Badge>) },
    {
      title: "Vhosts",
      show: ({ name }) =>
        permissions && <a href={href("permissions", { search: name })}>{vhostsOf(name) || "Grant permissions"}</a>,
    },
    { title: "Password", value: (user) => (user.password_hash ? "set" : "none") },
    buttons((user) => (
      <>
        <Action asks={() => editing(user)}>Change</Action>
        <Action look="danger" asks={() => removing(user)}>
          Delete
        </Action>
      </>
    )),
  ];
  return (
    <PageLayout
      title="Users"
      actions={
        <Action look="primary" asks={() => editing()}>
          New user
        </Action>
      }
    >
      <List live={useLive<UserJson[]>("users")} columns={columns} noun="user" empty="There are no users." />
    </PageLayout>
  );
}

function removing({ name }: UserJson): Question {
  const loss = "Their permissions will be lost, and their connections and sessions will close.";
  return destroying("Delete", `user ${name}`, loss, () => request("DELETE", path`users/${name}`));
}

function editing(user?: UserJson): Question {
  return {
    title: user ? "Change user" : "New user",
    verb: "Save",
    body: (
      <>
        <Field label="Name" name="name" initial={user?.name} readOnly={Boolean(user)} required />
        <Field
          label="Password"
          name="password"
          type="password"
          autocomplete="new-password"
          required={!user}
          placeholder={user && "Leave empty to keep it"}
        />
        <fieldset>
          <legend>Tags. An application needs none</legend>
          {[...new Set([...TAGS.keys(), ...(user?.tags ?? [])])].map((tag) => (
            <Check
              label={TAGS.has(tag) ? `${tag}: ${TAGS.get(tag)}` : tag}
              name="tags"
              value={tag}
              initial={user?.tags.includes(tag)}
            />
          ))}
        </fieldset>
      </>
    ),
    async run(entries) {
      const name = entries.text("name");
      const password = entries.text("password");
      const credentials = password ? { password } : await storedCredentials(name);
      await save(path`users/${name}`, { ...credentials, tags: entries.all("tags") }, !user);
      return `Saved user ${name}.${user ? "" : " Grant permissions to let them into a vhost."}`;
    },
  };
}

/** A PUT without credentials removes the password. They are read afresh, since the list may be older than a change. */
async function storedCredentials(name: string): Promise<object> {
  const { password_hash, hashing_algorithm } = await request<UserJson>("GET", path`users/${name}`);
  return { password_hash, hashing_algorithm };
}
