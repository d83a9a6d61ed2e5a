import { useState } from "preact/hooks";
import type { ImportReportJson } from "../../src/gateways/http/answers.ts";
import { request, send } from "../api.ts";
import { counted } from "../format.ts";
import { useLoaded } from "../live.ts";
import { Action, type Question, useSubmit } from "../parts/dialog.tsx";
import { Badge, Loaded, PageLayout, Problem, Section } from "../parts/page.tsx";
import { Table } from "../parts/table.tsx";
import { useScope, VhostPicker } from "../parts/vhost.tsx";

export function DefinitionsPage() {
  const scope = useScope();
  const resource = `definitions${scope}`;
  const [chosen, setChosen] = useState<{ file: File; at: number }>();
  const exporting = useSubmit(async () => {
    const url = URL.createObjectURL(await (await send("GET", resource)).blob());
    Object.assign(document.createElement("a"), { href: url, download: "definitions.json" }).click();
    URL.revokeObjectURL(url);
  });
  const choose = ({ files }: HTMLInputElement): void => setChosen(files?.[0] && { file: files[0], at: Date.now() });
  return (
    <PageLayout
      title="Definitions"
      about="Users, vhosts, queues, exchanges, bindings and policies, but no messages."
      actions={<VhostPicker />}
    >
      <Section title="Export">
        <form class="card toolbar" onSubmit={exporting.onSubmit}>
          <button disabled={exporting.isBusy}>Download {scope ? "this vhost" : "everything"}</button>
          <span class="quiet">An export of all vhosts holds password hashes. Keep it private.</span>
          {exporting.error && <Problem>{exporting.error}</Problem>}
        </form>
      </Section>
      <Section title="Import">
        <label class="card">
          A file from Leveret or RabbitMQ. You see what it would change before anything does.
          <input type="file" onChange={({ currentTarget }) => choose(currentTarget)} />
        </label>
      </Section>
      {chosen && <DryRun key={chosen.at} resource={resource} file={chosen.file} />}
    </PageLayout>
  );
}

function DryRun({ resource, file }: { resource: string; file: File }) {
  const live = useLoaded(resource, () => request<ImportReportJson>("POST", `${resource}?dry_run=true`, file));
  const importing = ({ changes }: ImportReportJson): Question => {
    const updates = changes.filter(({ action }) => action === "update").length;
    return {
      title: `Import ${file.name}?`,
      verb: "Import",
      body: (
        <p>
          This creates {counted(changes.length - updates, "definition")} and replaces {updates}. Nothing is deleted.
        </p>
      ),
      run: async () =>
        `Made ${counted((await request<ImportReportJson>("POST", `${resource}?report=true`, file)).changes.length, "change")}.`,
    };
  };
  return (
    <Loaded live={live}>
      {(report) => (
        <Section
          title="What would change"
          actions={
            report.changes.length > 0 && (
              <Action look="primary" asks={() => importing(report)}>
                Import
              </Action>
            )
          }
        >
          {report.notices.length > 0 && (
            <ul class="card lines">
              {report.notices.map((notice) => (
                <li>
                  <Badge tone="warning">notice</Badge> {notice}
                </li>
              ))}
            </ul>
          )}
          <Table
            rows={report.changes}
            empty="Nothing. The broker has all that is in the file."
            columns={[
              {
                title: "Action",
                show: ({ action }) => <Badge tone={action === "create" ? "good" : "warning"}>{action}</Badge>,
              },
              { title: "Definition", value: ({ subject }) => subject },
            ]}
          />
        </Section>
      )}
    </Loaded>
  );
}
