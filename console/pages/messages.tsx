import { useState } from "preact/hooks";
import type { MessageListJson, QueueJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { count, counted } from "../format.ts";
import { refresh, useLoaded } from "../live.ts";
import { Action, type Question } from "../parts/dialog.tsx";
import { Choice, FormValues, Field } from "../parts/fields.tsx";
import { useQuery } from "../parts/links.tsx";
import { Loaded } from "../parts/page.tsx";
import { Jobs, startJob } from "./jobs.tsx";
import { MessageView } from "./message.tsx";

const STATES = ["ready", "unacked", "delayed", "held"];
const FILTERS = { body: "Body contains", routing_key: "Routing key", header: "Header, as name=value" };

/** Unlike other lists, this one reloads only on request, so that rows do not move while the user selects them. */
export function MessageBrowser({ queue }: { queue: QueueJson }) {
  const [query, change] = useQuery();
  const base = path`queues/${queue.vhost}/${queue.name}`;
  const { state = "ready" } = query;
  const given = [...Object.keys(FILTERS), "after"].flatMap((name) => (query[name] ? [[name, query[name]]] : []));
  const resource = `${base}/messages?${new URLSearchParams([["state", state], ...given]).toString()}`;
  const live = useLoaded(resource, () => request<MessageListJson>("GET", resource));
  const search = (event: SubmitEvent): void => {
    event.preventDefault();
    const entries = new FormValues(event.currentTarget as HTMLFormElement);
    const names = ["state", ...Object.keys(FILTERS)];
    change({ ...Object.fromEntries(names.map((name) => [name, entries.text(name) || undefined])), after: undefined });
    refresh();
  };
  return (
    <>
      <form class="toolbar" onSubmit={search}>
        <select name="state" aria-label="State" onChange={({ currentTarget }) => currentTarget.form!.requestSubmit()}>
          {STATES.map((each) => (
            <option selected={each === state}>{each}</option>
          ))}
        </select>
        {Object.entries(FILTERS).map(([name, label]) => (
          <input name={name} aria-label={label} placeholder={label} defaultValue={query[name]} />
        ))}
        <button>Find</button>
        <span class="quiet">Looking changes nothing.</span>
      </form>
      <Loaded live={live}>
        {(listing) => (
          <>
            <Selection key={resource} base={base} state={state} listing={listing} />
            <div class="actions">
              {query.after && <button onClick={() => change({ after: undefined })}>First page</button>}
              {listing.next !== null && <button onClick={() => change({ after: listing.next! })}>Next page</button>}
            </div>
          </>
        )}
      </Loaded>
      <Jobs base={base} />
    </>
  );
}

function Selection({
  base,
  state,
  listing: { items, next, total },
}: {
  base: string;
  state: string;
  listing: MessageListJson;
}) {
  const [chosen, setChosen] = useState<readonly string[]>([]);
  if (items.length === 0) {
    const advice =
      next !== null
        ? "Nothing matches so far. Go on to the next page."
        : total > 0
          ? "Nothing matches. Try a wider search."
          : `There are no ${state} messages.`;
    return <p class="empty">{advice}</p>;
  }
  const shown = items.map(({ id }) => id);
  const ids = shown.filter((id) => chosen.includes(id));
  const isLocked = state === "unacked";
  const disabled = isLocked || ids.length === 0;
  const subject = counted(ids.length, "message");
  const toggle = (id: string): void => setChosen(ids.includes(id) ? ids.filter((each) => each !== id) : [...ids, id]);
  return (
    <section aria-label="Messages">
      <div class="heading">
        <label class="check all">
          <input
            type="checkbox"
            aria-label="Select all shown"
            checked={ids.length === shown.length}
            disabled={isLocked}
            onChange={() => setChosen(ids.length === shown.length ? [] : shown)}
          />
          {ids.length > 0 ? `${ids.length} selected` : `${items.length} shown, of ${count(total)} ${state}`}
        </label>
        <div class="actions">
          <Action disabled={disabled} asks={() => redriving(base, subject, { ids, state })}>
            Redrive
          </Action>
          <Action disabled={disabled} asks={() => moving(base, subject, { ids, state })}>
            Move
          </Action>
          <Action disabled={disabled} look="danger" asks={() => deleting(base, subject, { ids, state })}>
            Delete
          </Action>
          <Action
            disabled={isLocked}
            asks={() => redriving(base, `all ${counted(total, `${state} message`)}, shown or not`, { state })}
          >
            Redrive all
          </Action>
        </div>
      </div>
      <ul class="card messages">
        {items.map((message, index) => (
          <li key={message.id}>
            <input
              type="checkbox"
              aria-label={`Select message ${index + 1}`}
              disabled={isLocked}
              checked={ids.includes(message.id)}
              onChange={() => toggle(message.id)}
            />
            <MessageView message={message} />
          </li>
        ))}
      </ul>
    </section>
  );
}

function redriving(base: string, subject: string, selection: object): Question {
  return {
    title: `Redrive ${subject}?`,
    verb: "Redrive",
    body: <p>Each dead letter goes back to the queue that it last died in. Other messages stay here.</p>,
    run: () => startJob(`${base}/redrive`, selection),
  };
}

function moving(base: string, subject: string, selection: object): Question {
  return {
    title: `Move ${subject}`,
    verb: "Move",
    body: (
      <>
        <div class="row">
          <Choice label="To" name="kind" options={["queue", "exchange"]} />
          <Field label="Name" name="name" required />
        </div>
        <Field label="Routing key, for an exchange" name="key" placeholder="Each message's own" />
      </>
    ),
    run(entries) {
      const name = entries.text("name");
      const to =
        entries.text("kind") === "queue"
          ? { queue: name }
          : { exchange: name, routing_key: entries.text("key") || undefined };
      return startJob(`${base}/redrive`, { ...selection, to });
    },
  };
}

function deleting(base: string, subject: string, selection: object): Question {
  return {
    title: `Delete ${subject}?`,
    verb: "Delete",
    isDestructive: true,
    body: <p>What you selected will be lost. A deleted message does not become a dead letter.</p>,
    run: () => startJob(`${base}/messages/delete`, selection),
  };
}
