import { useState } from "preact/hooks";
import type { PermissionJson, TaggedJson, UserJson } from "../../src/gateways/http/answers.ts";
import { path, user as me } from "../api.ts";
import { useLive } from "../live.ts";
import { Consent } from "../parts/consent.tsx";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { Check, Field, FormValues, NameField } from "../parts/fields.tsx";
import { href } from "../parts/links.tsx";
import { Badge, PageLayout } from "../parts/page.tsx";
import { remove, save } from "../parts/saving.ts";
import { buttons, byName, type Column, List } from "../parts/table.tsx";

const TAGS = new Map([
  ["management", "uses the console in their own vhosts"],
  ["policymaker", "also sets policies, shovels and federation"],
  ["monitoring", "sees all vhosts, clients and nodes"],
  ["administrator", "may do everything"],
]);

type User = UserJson & TaggedJson;

const isMe = (user?: User): boolean => user?.name === me.value?.name && me.value?.is_internal_user === true;
/** With `careful`, the broker does not let its last administrator lock themselves out. */
const resourceOf = (name: string): string => path`users/${name}?careful=true`;

export function UsersPage() {
  const permissions = useLive<PermissionJson[]>("permissions").data;
  const vhostsOf = (name: string) =>
    permissions
      ?.filter(({ user }) => user === name)
      .map(({ vhost }) => vhost)
      .join(", ");
  const columns: Column<User>[] = [
    {
      title: "Name",
      kind: "wide",
      value: ({ name }) => name,
      show: (user) => (
        <span title={user.name}>
          {user.name} {isMe(user) && <Badge tone="good">you</Badge>}
        </span>
      ),
    },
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
      <List
        keyOf={byName}
        live={useLive<User[]>("users?etags=true")}
        columns={columns}
        noun="user"
        empty="There are no users."
      />
    </PageLayout>
  );
}

function removing(user: User): Question {
  const loss = (
    <>
      <p>Their permissions will be lost, and their connections and sessions will close.</p>
      {isMe(user) && <Consent>This is my own user. I will be logged out, and cannot log in again.</Consent>}
    </>
  );
  return destroying("Delete", `user ${user.name}`, loss, () => remove(resourceOf(user.name), user));
}

function editing(user?: User): Question {
  return {
    title: user ? "Change user" : "New user",
    verb: "Save",
    body: <UserFields user={user} />,
    async run(entries) {
      const name = user?.name ?? entries.text("name");
      const password = entries.text("password");
      // A PUT without credentials would remove the password.
      const kept = { password_hash: user?.password_hash, hashing_algorithm: user?.hashing_algorithm };
      await save(resourceOf(name), { ...(password ? { password } : kept), tags: entries.all("tags") }, user);
      return `Saved user ${name}.${user ? "" : " Grant permissions to let them into a vhost."}`;
    },
  };
}

function checkUserName(name: string): string | undefined {
  return name.includes(":") ? "A name with a colon cannot log in to the console, the HTTP API or MQTT." : undefined;
}

function UserFields({ user }: { user: User | undefined }) {
  const [entries, setEntries] = useState<FormValues>();
  const isOwn = isMe(user) && entries !== undefined;
  return (
    <fieldset class="spaced" onInput={({ currentTarget }) => setEntries(new FormValues(currentTarget.form!))}>
      {user ? <Field label="Name" initial={user.name} readOnly /> : <NameField check={checkUserName} />}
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
      {isOwn && entries.text("password") && <p class="quiet">You will have to log in again, with the new password.</p>}
      {isOwn && !entries.all("tags").includes("administrator") && (
        <Consent>This is my own user. I will no longer be an administrator, and cannot undo this.</Consent>
      )}
    </fieldset>
  );
}
