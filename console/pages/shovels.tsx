import { useState } from "preact/hooks";
import type { JsonTable, ShovelJson } from "../../src/gateways/http/answers.ts";
import { may, path, request } from "../api.ts";
import { exchangeLabel } from "../format.ts";
import { useLive } from "../live.ts";
import { BridgeState, BrokerFields, readUri, Reasons } from "../parts/bridges.tsx";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { Check, Choice, Field, type FormValues, NameField, Pairs } from "../parts/fields.tsx";
import { PageLayout } from "../parts/page.tsx";
import { save } from "../parts/saving.ts";
import { buttons, byName, type Column, figure, List } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostField, VhostPicker } from "../parts/vhost.tsx";

const SIDES = { src: "Source", dest: "Destination" };

type Side = keyof typeof SIDES;

const COLUMNS: readonly Column<ShovelJson>[] = [
  { title: "Name", value: ({ name }) => name },
  VHOST_COLUMN,
  { title: "State", value: ({ state }) => state, show: ({ state }) => <BridgeState state={state} /> },
  endColumn("From", "src"),
  endColumn("To", "dest"),
  figure("Moved", ({ forwarded }) => forwarded),
  figure("Pending", ({ pending }) => pending),
  buttons(
    (shovel) =>
      may("policymaker") && (
        <>
          <Action asks={() => restarting(shovel)}>Restart</Action>
          <Action look="danger" asks={() => removing(shovel)}>
            Delete
          </Action>
        </>
      ),
  ),
];

export function ShovelsPage() {
  const live = useLive<ShovelJson[]>(`shovels${useScope()}`);
  const actions = (
    <>
      <VhostPicker />
      {may("policymaker") && (
        <Action look="primary" asks={adding}>
          New shovel
        </Action>
      )}
    </>
  );
  return (
    <PageLayout title="Shovels" actions={actions}>
      <Reasons of={(live.data ?? []).map(({ name, state, reason }) => ({ label: name, state, reason }))} />
      <List
        keyOf={byName}
        live={live}
        columns={COLUMNS}
        noun="shovel"
        empty="There are no shovels. A shovel moves the messages of a queue to another place, in this broker or another."
      />
    </PageLayout>
  );
}

function endColumn(title: string, side: Side): Column<ShovelJson> {
  return {
    title,
    kind: "wide",
    value: (shovel) => describeEnd(shovel, side).join(" "),
    show: (shovel) => (
      <div class="two-lines" title={describeEnd(shovel, side).join("\n")}>
        {describeEnd(shovel, side).map((line) => (
          <span>{line}</span>
        ))}
      </div>
    ),
  };
}

function describeEnd(shovel: ShovelJson, side: Side): [what: string, where: string] {
  const [exchange, key, uri = ""] = [shovel[`${side}_exchange`], shovel[`${side}_exchange_key`], shovel[`${side}_uri`]];
  const routed = exchange === undefined ? "their own exchange" : `exchange ${exchangeLabel(exchange)}`;
  const what = shovel[`${side}_queue`] ?? shovel[`${side}_address`] ?? routed + (key ? ` (${key})` : "");
  const local = /^amqps?:\/\/(?:\/(.*))?$/.exec(uri);
  return [what, local ? `here, in vhost ${decodeURIComponent(local[1] || "/")}` : uri];
}

function restarting({ vhost, name }: ShovelJson): Question {
  return {
    title: `Restart shovel ${name}?`,
    verb: "Restart",
    body: <p>It connects afresh. Messages that are on their way may arrive twice.</p>,
    run: () => request("DELETE", path`shovels/vhost/${vhost}/${name}/restart`).then(() => `Restarted shovel ${name}.`),
  };
}

function removing({ vhost, name, src_exchange: exchange }: ShovelJson): Question {
  const loss =
    exchange === undefined
      ? "What it has not yet moved stays in its source."
      : `The queue through which it reads exchange ${exchange} is deleted too, with the messages that it has not yet moved.`;
  return destroying("Delete", `shovel ${name}`, loss, () => request("DELETE", path`shovels/vhost/${vhost}/${name}`));
}

function adding(): Question {
  return {
    title: "New shovel",
    verb: "Create",
    body: (
      <>
        <div class="row">
          <NameField />
          <VhostField />
        </div>
        <End side="src" />
        <End side="dest" />
        <Check label="Move only what is there now, and then delete the shovel" name="once" />
        <div class="settings">
          <details>
            <summary>Others</summary>
            <Pairs label="Settings" suggestions={["src-prefetch-count", "reconnect-delay", "dest-queue-args"]} />
          </details>
        </div>
      </>
    ),
    async run(entries) {
      const once = entries.has("once") && { "src-delete-after": "queue-length" };
      const value = { ...readEnd(entries, "src"), ...readEnd(entries, "dest"), ...once, ...entries.table() };
      await save(path`parameters/shovel/${entries.text("vhost")}/${entries.text("name")}`, { value }, undefined);
      return `Created shovel ${entries.text("name")}.`;
    },
  };
}

function End({ side }: { side: Side }) {
  const [place, setPlace] = useState("here");
  const [kind, setKind] = useState("queue");
  const label = SIDES[side];
  return (
    <fieldset class="spaced end">
      <div class="row">
        <Choice
          label={label}
          name={`${side}-kind`}
          options={["queue", "exchange"]}
          labels={{ queue: "A queue", exchange: "An exchange" }}
          onChoose={setKind}
        />
        <Choice
          label={`${label} is in`}
          name={`${side}-place`}
          options={["here", "away"]}
          labels={{ here: "This vhost", away: "Another broker or vhost" }}
          onChoose={setPlace}
        />
      </div>
      <div class="row">
        <Field label={`${label} ${kind}`} name={`${side}-name`} required />
        {kind === "exchange" && (
          <Field
            label={side === "src" ? "Binding key" : "Routing key"}
            name={`${side}-key`}
            placeholder={side === "src" ? "# for all of a topic exchange" : "Each message's own"}
          />
        )}
      </div>
      {place === "away" && <BrokerFields name={`${side}-uri`} label={label} />}
    </fieldset>
  );
}

function readEnd(entries: FormValues, side: Side): JsonTable {
  const isHere = entries.text(`${side}-place`) === "here";
  const key = entries.text(`${side}-key`);
  return {
    [`${side}-uri`]: isHere ? path`amqp:///${entries.text("vhost")}` : readUri(entries, `${side}-uri`),
    [`${side}-${entries.text(`${side}-kind`)}`]: entries.text(`${side}-name`),
    ...(key !== "" && { [`${side}-exchange-key`]: key }),
  };
}
