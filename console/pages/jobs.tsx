import { signal } from "@preact/signals";
import { useEffect, useRef } from "preact/hooks";
import type { JobJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { count, counted, moment } from "../format.ts";
import { refresh, useLive } from "../live.ts";
import { Action, type Question } from "../parts/dialog.tsx";
import { Section } from "../parts/page.tsx";

const PAST = { redrive: "Redrove", move: "Moved", release: "Released", delete: "Deleted" };
const FORGOTTEN = "its queue was restarted or got another leader. More may have been done; start it again for the rest";

/** The ids of the jobs that were begun here, and had not ended by the first answer. */
const begun = new Set<string>();
/** The ids of the jobs whose end the user has been told of. */
const dismissed = signal<readonly string[]>([]);

function dismiss({ id }: JobJson): void {
  dismissed.value = [...dismissed.value, id];
}

export async function startJob(resource: string, body: object): Promise<string> {
  const job = await request<JobJson>("POST", resource, body);
  if (job.status === "running") {
    begun.add(job.id);
    return `The ${job.action} has begun.`;
  }
  dismiss(job);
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

/** Running jobs stay in view however far the page is scrolled. So do their ends, until they are dismissed. */
export function Jobs({ base }: { base: string }) {
  const { data } = useLive<JobJson[]>(`${base}/jobs`);
  const watched = useRef(new Map<string, JobJson>()).current;
  for (const job of data ?? []) {
    const isNews = job.status === "running" || job.status === "failed" || begun.has(job.id);
    if (isNews || watched.has(job.id)) watched.set(job.id, job);
  }
  // Only a queue's leader knows its jobs, so one that is no longer listed has stopped.
  const jobs = [...watched.values()].map((job): JobJson =>
    job.status === "running" && data && !data.includes(job) ? { ...job, status: "failed", error: FORGOTTEN } : job,
  );

  const ended = data?.flatMap(({ id, status }) => (status === "running" ? [] : id)).join();
  const endedBefore = useRef(ended);
  // A job changes the queue's messages, so load them again when one ends.
  useEffect(() => {
    if (endedBefore.current !== undefined) refresh();
    endedBefore.current = ended;
  }, [ended]);

  const shown = jobs.filter(({ id }) => !dismissed.value.includes(id));
  if (shown.length === 0) return null;
  return (
    <section aria-label="Jobs" class="card jobs">
      {shown.map((job) => (
        <div key={job.id} class="toolbar">
          <span class={job.status} role={job.status === "failed" ? "alert" : undefined}>
            {describe(job)} <Origin of={job} />
          </span>
          {job.status === "running" ? (
            <>
              <progress max={job.total} value={job.examined} aria-label="Progress" />
              <Action asks={() => stopping(base, job)}>Stop</Action>
            </>
          ) : (
            <button onClick={() => dismiss(job)}>Dismiss</button>
          )}
        </div>
      ))}
    </section>
  );
}

export function RecentJobs({ base }: { base: string }) {
  const ended = useLive<JobJson[]>(`${base}/jobs`).data?.filter(({ status }) => status !== "running");
  if (!ended?.length) return null;
  return (
    <Section title="Recent jobs">
      <ul class="card lines">
        {ended.map((job) => (
          <li key={job.id}>
            {describe(job)} <Origin of={job} />
          </li>
        ))}
      </ul>
    </Section>
  );
}

function Origin({ of: job }: { of: JobJson }) {
  return (
    <span class="quiet">
      Begun by {job.user}, {moment(job.started_at)}
    </span>
  );
}

function stopping(base: string, { id, action }: JobJson): Question {
  return {
    title: `Stop this ${action}?`,
    verb: "Stop",
    body: <p>What is done stays done. The other messages keep their places.</p>,
    run: async () => describe(await request<JobJson>("DELETE", base + path`/jobs/${id}`)),
  };
}
