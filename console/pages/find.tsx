import type { FindingsJson, FoundMessageJson } from "../../src/gateways/http/answers.ts";
import { path } from "../api.ts";
import { counted, exchangeLabel } from "../format.ts";
import { usePage } from "../message-search.ts";
import { href, Name, useQuery } from "../parts/links.tsx";
import { FilterForm, isFiltered, Pager, useMessageFilter } from "../parts/message-filter.tsx";
import { Badge, Loaded, PageLayout, Problem } from "../parts/page.tsx";
import { vhostNames, VhostPicker } from "../parts/vhost.tsx";
import { MessageView } from "./message.tsx";

export function FindPage() {
  const [{ vhost = vhostNames.value[0] ?? "/", after }] = useQuery();
  const filter = useMessageFilter();
  const page = usePage<FindingsJson>(isFiltered(filter) && path`find/${vhost}`, { ...filter, after });
  return (
    <PageLayout
      title="Find messages"
      about="In every queue and delayed exchange of a vhost, and among its recent drops. Looking changes nothing."
      actions={<VhostPicker only={vhost} />}
    >
      <FilterForm verb="Find" />
      {isFiltered(filter) ? (
        <Loaded live={page}>{(parts) => <Findings vhost={vhost} parts={parts} />}</Loaded>
      ) : (
        <p class="empty">Say what to find. A message must match every field that you fill in.</p>
      )}
    </PageLayout>
  );
}

function Findings({ vhost, parts }: { vhost: string; parts: readonly FindingsJson[] }) {
  const filter = useMessageFilter();
  const items = parts.flatMap((part) => part.items);
  const unsearched = new Set(
    parts.flatMap((part) => part.unsearched).map(({ kind, name, reason }) => `${kind} ${name}: ${reason}`),
  );
  const row = (message: FoundMessageJson) => {
    const { state, reason, queue, kept_by: exchange } = message;
    const [kind, name] = queue === null ? ["exchange", exchange ?? message.exchange] : ["queue", queue];
    const isKept = state !== "dropped";
    return (
      <li key={JSON.stringify([kind, name, message.id, message.dropped_at])}>
        <span class="place">
          <a title={name} href={href(kind, { vhost, name, ...(isKept && { tab: "messages", state, ...filter }) })}>
            <Name of={exchangeLabel(name)} />
          </a>
          <Badge tone={isKept ? undefined : "bad"}>{isKept ? state : `dropped: ${reason}`}</Badge>
        </span>
        <MessageView message={message} base={path`${kind}s/${vhost}/${name}`} />
      </li>
    );
  };
  return (
    <>
      {unsearched.size > 0 && <Problem>{["These could not be searched:", ...unsearched].join("\n")}</Problem>}
      {items.length === 0 ? (
        <p class="empty">Nothing matches. A message that a consumer has acked is no longer kept.</p>
      ) : (
        <section aria-label="Messages">
          <span class="quiet">{counted(items.length, "message")} shown</span>
          <ul class="card messages placed">{items.map(row)}</ul>
        </section>
      )}
      <Pager next={parts.at(-1)!.next} />
    </>
  );
}
