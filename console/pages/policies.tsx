import { toByteString } from "../../src/catalog/pcre/byte-sets.ts";
import { translate } from "../../src/catalog/pcre/translate.ts";
import { useState } from "preact/hooks";
import type { PolicyJson, QueueJson } from "../../src/gateways/http/answers.ts";
import { may, path, request } from "../api.ts";
import { counted, pairs } from "../format.ts";
import { useLive, useLoaded } from "../live.ts";
import { Action, destroying, type Question } from "../parts/dialog.tsx";
import { Choice, FormValues, Field, Pairs } from "../parts/fields.tsx";
import { useQuery } from "../parts/links.tsx";
import { Badge, PageLayout } from "../parts/page.tsx";
import { save } from "../parts/saving.ts";
import { buttons, type Column, figure, List } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostField, vhostNames, VhostPicker } from "../parts/vhost.tsx";
import { QUEUE_SETTINGS } from "./queues.tsx";

const SCOPES = ["queues", "exchanges", "all", "classic_queues", "quorum_queues"];
const MATCHES_SHOWN = 100;

type Base = "policies" | "operator-policies";
type Row = PolicyJson & { readonly base: Base };
type Draft = Omit<PolicyJson, "definition">;

const mayChange = (base: Base): boolean => may(base === "policies" ? "policymaker" : "administrator");
const nounOf = (base: Base): string => (base === "policies" ? "policy" : "operator policy");

const COLUMNS: readonly Column<Row>[] = [
  {
    title: "Name",
    value: ({ name }) => name,
    show: ({ name, base }) => (
      <>
        {name} {base !== "policies" && <Badge>operator</Badge>}
      </>
    ),
  },
  VHOST_COLUMN,
  { title: "Pattern", value: ({ pattern }) => pattern },
  { title: "Applies to", value: (policy) => policy["apply-to"] },
  figure("Priority", ({ priority }) => priority),
  { title: "Settings", kind: "wide", value: ({ definition }) => pairs(definition) },
  buttons(
    (row) =>
      mayChange(row.base) && (
        <>
          <Action asks={() => editing(row.base, row)}>Change</Action>
          <Action look="danger" asks={() => removing(row)}>
            Delete
          </Action>
        </>
      ),
  ),
];

export function PoliciesPage() {
  const scope = useScope();
  const list = async (base: Base): Promise<Row[]> =>
    (await request<PolicyJson[]>("GET", base + scope)).map((policy) => ({ ...policy, base }));
  const live = useLoaded(scope, async () => [...(await list("policies")), ...(await list("operator-policies"))], true);
  const actions = (
    <>
      <VhostPicker />
      {mayChange("operator-policies") && <Action asks={() => editing("operator-policies")}>New operator policy</Action>}
      {mayChange("policies") && (
        <Action look="primary" asks={() => editing("policies")}>
          New policy
        </Action>
      )}
    </>
  );
  return (
    <PageLayout title="Policies" actions={actions}>
      <List
        live={live}
        columns={COLUMNS}
        noun="policy"
        empty="There are no policies. A policy sets limits or dead-lettering on all queues whose names match."
      />
    </PageLayout>
  );
}

function removing({ base, vhost, name, definition }: Row): Question {
  const loss = `What it applies to will lose these settings: ${pairs(definition)}.`;
  return destroying("Delete", `${nounOf(base)} ${name}`, loss, () => request("DELETE", path`${base}/${vhost}/${name}`));
}

function editing(base: Base, policy?: PolicyJson): Question {
  return {
    title: `${policy ? "Change" : "New"} ${nounOf(base)}`,
    verb: "Save",
    body: <PolicyFields base={base} policy={policy} />,
    async run(entries) {
      const { vhost, name, ...rest } = draftOf(entries);
      await save(path`${base}/${vhost}/${name}`, { ...rest, definition: entries.table() }, !policy);
      return `Saved ${nounOf(base)} ${name}.`;
    },
  };
}

function draftOf(entries: FormValues): Draft {
  return {
    vhost: entries.text("vhost"),
    name: entries.text("name"),
    pattern: entries.text("pattern"),
    "apply-to": entries.text("scope"),
    priority: Number(entries.text("priority")),
  };
}

function PolicyFields({ base, policy }: { base: Base; policy?: PolicyJson }) {
  const [{ vhost = vhostNames.value[0] ?? "/" }] = useQuery();
  const [draft, setDraft] = useState<Draft>(
    policy ?? { vhost, name: "", pattern: "", "apply-to": "queues", priority: 0 },
  );
  return (
    <fieldset class="spaced" onInput={({ currentTarget }) => setDraft(draftOf(new FormValues(currentTarget.form!)))}>
      <div class="row">
        <Field label="Name" name="name" initial={policy?.name} readOnly={Boolean(policy)} required />
        {policy ? <Field label="Vhost" name="vhost" initial={policy.vhost} readOnly /> : <VhostField />}
      </div>
      <Field label="Pattern" name="pattern" initial={policy?.pattern} placeholder="^orders\." />
      <div class="row">
        <Choice label="Applies to" name="scope" options={[...new Set([policy?.["apply-to"] ?? "queues", ...SCOPES])]} />
        <Field label="Priority" name="priority" type="number" initial={String(policy?.priority ?? 0)} />
      </div>
      <Matches base={base} draft={draft} />
      <Pairs
        label="Settings"
        initial={policy?.definition}
        suggestions={[...QUEUE_SETTINGS, "alternate-exchange", "ha-mode", "ha-params"]}
      />
    </fieldset>
  );
}

function Matches({ base, draft }: { base: Base; draft: Draft }) {
  type Subject = Pick<QueueJson, "name" | "type"> & Partial<Pick<QueueJson, "policy" | "operator_policy">>;
  const { vhost, "apply-to": scope } = draft;
  const columns = "?columns=name,type,policy,operator_policy";
  const queues = useLive<Subject[]>(path`queues/${vhost}` + columns).data;
  const exchanges = useLive<Subject[]>(path`exchanges/${vhost}` + columns).data;
  const rivals = useLive<PolicyJson[]>(path`${base}/${vhost}`).data;
  if (!queues || !exchanges || !rivals) return <p class="preview quiet">Looking for matches…</p>;
  let pattern: RegExp;
  try {
    pattern = new RegExp(translate(draft.pattern).exact);
  } catch (error) {
    return <p class="preview quiet">This pattern is refused: {(error as Error).message}.</p>;
  }
  const matches = [
    ...queues.filter(({ type }) => ["all", "queues", `${type}_queues`].includes(scope)),
    ...(base === "policies" && ["all", "exchanges"].includes(scope) ? exchanges.filter(({ name }) => name) : []),
  ].filter(({ name }) => pattern.test(toByteString(name)));
  const note = (subject: Subject): string | undefined => {
    const rival = rivals.find(({ name }) => name === (base === "policies" ? subject.policy : subject.operator_policy));
    if (!rival || rival.name === draft.name) return undefined;
    const stays = rival.priority === draft.priority ? rival.name < draft.name : rival.priority > draft.priority;
    return stays ? `stays under ${rival.name}` : `leaves ${rival.name}`;
  };
  return (
    <div class="preview" role="group" aria-label="Matches" tabIndex={0}>
      <b>Matches {counted(matches.length, "name")}</b>
      {matches.slice(0, MATCHES_SHOWN).map((subject) => (
        <p>
          {subject.name} <span class="quiet">{note(subject)}</span>
        </p>
      ))}
    </div>
  );
}
