import { useState } from "preact/hooks";
import type { ImportReportJson } from "../../src/gateways/http/answers.ts";
import { path, request, send } from "../api.ts";
import { download } from "../download.ts";
import { counted } from "../format.ts";
import { useLoaded } from "../live.ts";
import { Consent } from "../parts/consent.tsx";
import { Action, type Question, useSubmit } from "../parts/dialog.tsx";
import { Choice } from "../parts/fields.tsx";
import { Badge, Loaded, PageLayout, Problem, Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { vhostNames } from "../parts/vhost.tsx";

const resourceOf = (vhost: string): string => (vhost === "" ? "definitions" : path`definitions/${vhost}`);

/** It ignores the vhost in the address, which the menu carries along from other pages. */
export function DefinitionsPage() {
  return (
    <PageLayout title="Definitions" about="Users, vhosts, queues, exchanges, bindings and policies, but no messages.">
      <Export />
      <Import />
    </PageLayout>
  );
}

function Scope({ label, all, onChoose }: { label: string; all: string; onChoose?: (vhost: string) => void }) {
  const labels = Object.fromEntries([["", all], ...vhostNames.value.map((name) => [name, `Vhost ${name}`])]);
  return <Choice label={label} name="vhost" options={["", ...vhostNames.value]} labels={labels} onChoose={onChoose} />;
}

function Export() {
  const { isBusy, error, onSubmit } = useSubmit(async (entries) => {
    download(await (await send("GET", resourceOf(entries.text("vhost")))).blob(), "definitions.json");
  });
  return (
    <Section title="Export">
      <form class="card" onSubmit={onSubmit}>
        <div class="inline">
          <Scope label="What to export" all="Everything" />
          <button disabled={isBusy}>Download</button>
        </div>
        <p class="quiet">
          An export holds password hashes, and the passwords of shovels and upstreams. Keep it private.
        </p>
        {error && <Problem>{error}</Problem>}
      </form>
    </Section>
  );
}

function Import() {
  const [vhost, setVhost] = useState("");
  const [chosen, setChosen] = useState<{ file: File; turn: number }>();
  const choose = async (input: HTMLInputElement): Promise<void> => {
    const picked = input.files?.[0];
    if (!picked) return;
    // The copy is what is checked and then imported, whatever happens to the file meanwhile.
    const file = new File([await picked.arrayBuffer()], picked.name);
    // Otherwise the browser reports no change when the same file is chosen again.
    input.value = "";
    setChosen((last) => ({ file, turn: (last?.turn ?? 0) + 1 }));
  };
  return (
    <>
      <Section title="Import">
        <div class="card stack">
          <div class="inline">
            <Scope label="Import into" all="The vhosts that the file names" onChoose={setVhost} />
            <label class="file">
              <input type="file" onChange={({ currentTarget }) => void choose(currentTarget)} />
              {chosen ? "Choose another file" : "Choose a file"}
            </label>
            <b>{chosen?.file.name}</b>
          </div>
          <p class="quiet">It may come from Leveret or RabbitMQ. You see what it would change before anything does.</p>
        </div>
      </Section>
      {chosen && <DryRun key={chosen.turn} vhost={vhost} file={chosen.file} />}
    </>
  );
}

function DryRun({ vhost, file }: { vhost: string; file: File }) {
  const resource = `${resourceOf(vhost)}?dry_run=true&warnings=true`;
  return (
    <Loaded live={useLoaded(resource, () => request<ImportReportJson>("POST", resource, file))}>
      {(report) => (
        <Section
          title="What would change"
          actions={
            report.changes.length > 0 && (
              <Action look="primary" asks={() => importing(vhost, file, report)}>
                Import
              </Action>
            )
          }
        >
          <Remarks tone="bad" word="warning" of={report.warnings} />
          <Remarks tone="warning" word="notice" of={report.notices} />
          <Table
            keyOf={({ subject }) => subject}
            rows={report.changes}
            empty="Nothing. The broker has all that is in the file."
            columns={[
              {
                title: "Action",
                show: ({ action }) => <Badge tone={action === "create" ? "good" : "warning"}>{action}</Badge>,
              },
              { title: "Definition", kind: "full", value: ({ subject }) => subject },
            ]}
          />
        </Section>
      )}
    </Loaded>
  );
}

function Remarks({ tone, word, of = [] }: { tone: "bad" | "warning"; word: string; of?: readonly string[] }) {
  if (of.length === 0) return null;
  return (
    <ul class="card lines">
      {of.map((remark) => (
        <li>
          <Badge tone={tone}>{word}</Badge> {remark}
        </li>
      ))}
    </ul>
  );
}

function importing(vhost: string, file: File, { changes, warnings = [] }: ImportReportJson): Question {
  const updates = changes.filter(({ action }) => action === "update").length;
  return {
    title: `Import ${file.name}${vhost && ` into vhost ${vhost}`}?`,
    verb: "Import",
    isDestructive: warnings.length > 0,
    body: (
      <>
        <p>
          This creates {counted(changes.length - updates, "definition")} and replaces {updates}. None is deleted.
        </p>
        <Remarks tone="bad" word="warning" of={warnings} />
        {warnings.length > 0 && <Consent>Go ahead, in spite of this</Consent>}
      </>
    ),
    async run() {
      const report = await request<ImportReportJson>("POST", `${resourceOf(vhost)}?report=true`, file);
      return `Made ${counted(report.changes.length, "change")}.`;
    },
  };
}
