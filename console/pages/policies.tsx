import { useEffect, useRef, useState } from "preact/hooks";
import type { PolicyJson, TaggedJson } from "../../src/gateways/http/answers.ts";
import { may, path, request } from "../api.ts";
import { pairs } from "../format.ts";
import { useLoaded } from "../live.ts";
import { Action, type Question } from "../parts/dialog.tsx";
import { Choice, Field, FormValues, NameField } from "../parts/fields.tsx";
import { Badge, PageLayout } from "../parts/page.tsx";
import { QueueSettings, readQueueSettings } from "../parts/queue-settings.tsx";
import { remove, save } from "../parts/saving.ts";
import { buttons, type Column, figure, List } from "../parts/table.tsx";
import { useScope, VHOST_COLUMN, VhostField, VhostPicker } from "../parts/vhost.tsx";
import { type PolicyBase, PolicyPreview, PreviewNote, type Proposal, requireConsent } from "./policy-preview.tsx";

const SCOPES = {
  queues: "Queues",
  classic_queues: "Classic queues",
  quorum_queues: "Quorum queues",
  streams: "Streams",
  exchanges: "Exchanges",
  all: "Queues and exchanges",
};
const TYPING_MILLISECONDS = 200;

type Row = PolicyJson & TaggedJson & { readonly base: PolicyBase };

const kindOf = (base: PolicyBase) => (base === "policies" ? "policy" : "operator-policy");
const mayChange = (base: PolicyBase): boolean => may(base === "policies" ? "policymaker" : "administrator");
const nounOf = (base: PolicyBase): string => (base === "policies" ? "policy" : "operator policy");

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
          <Action asks={() => editing(row.base, row, row)}>Change</Action>
          <Action look="danger" asks={() => removing(row)}>
            Delete
          </Action>
        </>
      ),
  ),
];

export function PoliciesPage() {
  const scope = useScope();
  const list = async (base: PolicyBase): Promise<Row[]> =>
    (await request<Row[]>("GET", `${base}${scope}?etags=true`)).map((policy) => ({ ...policy, base }));
  const live = useLoaded(scope, async () => [...(await list("policies")), ...(await list("operator-policies"))], true);
  const actions = (
    <>
      <VhostPicker />
      {mayChange("operator-policies") && (
        <Action asks={() => editing("operator-policies", {})}>New operator policy</Action>
      )}
      {mayChange("policies") && (
        <Action look="primary" asks={() => newPolicy({})}>
          New policy
        </Action>
      )}
    </>
  );
  return (
    <PageLayout title="Policies" actions={actions}>
      <List
        keyOf={({ base, vhost, name }) => [base, vhost, name]}
        live={live}
        columns={COLUMNS}
        noun="policy"
        empty="There are no policies. A policy sets limits or dead-lettering on all queues whose names match."
      />
    </PageLayout>
  );
}

function removing(row: Row): Question {
  const { base, vhost, name } = row;
  const proposal = { base, vhost, name, policy: null };
  return {
    title: `Delete ${nounOf(base)} ${name} of vhost ${vhost}?`,
    verb: "Delete",
    isDestructive: true,
    body: <PolicyPreview proposal={proposal} />,
    async run(entries) {
      await requireConsent(proposal, entries);
      await remove(path`${base}/${vhost}/${name}`, row);
      return `Deleted ${nounOf(base)} ${name}.`;
    },
  };
}

export function newPolicy(initial: Partial<PolicyJson>): Question {
  return editing("policies", initial);
}

function editing(base: PolicyBase, initial: Partial<PolicyJson>, stored?: Row): Question {
  return {
    title: `${stored ? "Change" : "New"} ${nounOf(base)}`,
    verb: "Save",
    body: <PolicyForm base={base} initial={initial} isNew={!stored} />,
    async run(entries) {
      const proposal = proposalOf(base, entries);
      const { vhost, name, policy } = proposal;
      if (Object.keys(policy.definition).length === 0) throw new Error("Give the policy at least one setting.");
      await requireConsent(proposal, entries);
      await save(path`${base}/${vhost}/${name}`, policy, stored);
      return `Saved ${nounOf(base)} ${name}.`;
    },
  };
}

/** Throws an error for the user if a setting is wrong. */
function proposalOf(base: PolicyBase, entries: FormValues) {
  const policy = {
    pattern: entries.text("pattern"),
    "apply-to": entries.text("scope"),
    priority: Number(entries.text("priority")),
    definition: readQueueSettings(entries, kindOf(base)),
  };
  return { base, vhost: entries.text("vhost"), name: entries.text("name"), policy } satisfies Proposal;
}

function PolicyForm({ base, initial, isNew }: { base: PolicyBase; initial: Partial<PolicyJson>; isNew: boolean }) {
  const fields = useRef<HTMLFieldSetElement>(null);
  const [edits, setEdits] = useState(0);
  const [draft, setDraft] = useState<Proposal | string>("Asking the broker…");
  useEffect(() => {
    const timer = setTimeout(() => {
      try {
        setDraft(proposalOf(base, new FormValues(fields.current!.form!)));
      } catch (error) {
        setDraft((error as Error).message);
      }
    }, TYPING_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [edits]);
  return (
    <div class="policy-form">
      <fieldset ref={fields} class="spaced" onInput={() => setEdits(edits + 1)}>
        <div class="row">
          {isNew ? <NameField /> : <Field label="Name" name="name" initial={initial.name} readOnly />}
          {isNew ? (
            <VhostField initial={initial.vhost} />
          ) : (
            <Field label="Vhost" name="vhost" initial={initial.vhost} readOnly />
          )}
        </div>
        <Field label="Pattern" name="pattern" initial={initial.pattern} placeholder="^orders\." />
        <div class="row">
          <Choice
            label="Applies to"
            name="scope"
            options={Object.keys(SCOPES)}
            labels={SCOPES}
            initial={initial["apply-to"]}
          />
          <Field label="Priority" name="priority" type="number" initial={String(initial.priority ?? 0)} />
        </div>
        <QueueSettings use={kindOf(base)} initial={initial.definition} />
      </fieldset>
      {typeof draft === "string" ? <PreviewNote>{draft}</PreviewNote> : <PolicyPreview proposal={draft} />}
    </div>
  );
}
