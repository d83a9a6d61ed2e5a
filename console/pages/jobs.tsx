import { useEffect, useRef } from "preact/hooks";
import type { JobJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { count, counted, moment } from "../format.ts";
import { refresh, useLive } from "../live.ts";
import { Action, type Question } from "../parts/dialog.tsx";
import { Section } from "../parts/page.tsx";

const PAST = { redrive: "Redrove", move: "Moved", release: "Released", delete: "Deleted" };

export async function startJob(resource: string, body: object): Promise<string> {
  const job = await request<JobJson>("POST", resource, body);
  if (job.status === "failed") throw new Error(describe(job));
  return describe(job);
}

function describe({ action, status, processed, skip_reasons: skips, error }: JobJson): string {
  const endings = {
    running: " so far.",
    done: ".",
    cancelled: ", then was stopped.",
    failed: `, then failed: ${error}.`,
  };
  const skipped = Object.entries(skips).map(([reason, total]) => ` Left ${count(total)}: ${reason}.`);
  return `${PAST[action]} ${counted(processed, "message")}${endings[status]}${skipped.join("")}`;
}

export function Jobs({ base }: { base: string }) {
  const { data } = useLive<JobJson[]>(`${base}/jobs`);
  const jobs = data ?? [];
  const ended = data?.flatMap(({ id, status }) => (status === "running" ? [] : id)).join();
  const endedBefore = useRef(ended);
  // A job changes the queue's messages, so load them again when one ends.
  useEffect(() => {
    if (endedBefore.current !== undefined) refresh();
    endedBefore.current = ended;
  }, [ended]);
  const stopping = ({ id, action }: JobJson): Question => ({
    title: `Stop this ${action}?`,
    verb: "Stop",
    body: <p>What is done stays done. The other messages keep their places.</p>,
    run: async () => describe(await request<JobJson>("DELETE", base + path`/jobs/${id}`)),
  });
  if (jobs.length === 0) return null;
  return (
    <Section title="Recent jobs">
      <ul class="card lines">
        {jobs.map((job) => (
          <li key={job.id} class="toolbar">
            <span class="quiet">
              {moment(job.started_at)}, {job.user}
            </span>
            {describe(job)}
            {job.status === "running" && (
              <>
                <progress max={job.total} value={job.examined} />
                <Action asks={() => stopping(job)}>Stop</Action>
              </>
            )}
          </li>
        ))}
      </ul>
    </Section>
  );
}
