import { useState } from "preact/hooks";
import type { BrowsedMessageJson, MessageCountJson, MessageListJson } from "../../src/gateways/http/answers.ts";
import { count, counted } from "../format.ts";
import { useCount, usePage } from "../message-search.ts";
import { Action } from "../parts/dialog.tsx";
import { useQuery } from "../parts/links.tsx";
import { FilterForm, filterToJson, isFiltered, Pager, useMessageFilter } from "../parts/message-filter.tsx";
import { Loaded, Problem } from "../parts/page.tsx";
import type { Chosen, MessageActions } from "./message-actions.tsx";
import { MessageView } from "./message.tsx";

interface Source {
  /** The resource of the queue or exchange. */
  readonly base: string;
  /** The states that its messages can have, the usual one first, and what can be done to those in each. */
  readonly states: Readonly<Record<string, MessageActions>>;
}

/** Unlike other lists, this one reloads only on request, so that rows do not move while the user selects them. */
export function MessageBrowser({ base, states }: Source) {
  const [query, change] = useQuery();
  const names = Object.keys(states);
  const state = names.find((name) => name === query.state) ?? names[0]!;
  const filter = useMessageFilter();
  const parameters = { state, ...filter };
  const page = usePage<MessageListJson>(`${base}/messages`, { ...parameters, after: query.after });
  const matches = useCount(`${base}/messages/count`, parameters);
  const picker = (
    <select
      aria-label="State"
      value={state}
      onInput={({ currentTarget }) => change({ state: currentTarget.value, after: undefined })}
    >
      {names.map((name) => (
        <option value={name}>{name}</option>
      ))}
    </select>
  );
  return (
    <>
      <FilterForm verb="Find" before={picker} />
      <Loaded live={page}>
        {(parts) => {
          const items = parts.flatMap((part) => part.items);
          const { next, total } = parts.at(-1)!;
          const absence = query.after
            ? "There are no more messages."
            : total > 0 && isFiltered(filter)
              ? `Nothing matches among ${counted(total, `${state} message`)}.`
              : `There are no ${state} messages.`;
          return (
            <>
              {matches.error && !page.error && <Problem>They could not be counted: {matches.error.message}</Problem>}
              {items.length === 0 ? (
                <p class="empty">{absence}</p>
              ) : (
                <Selection
                  key={JSON.stringify([parameters, query.after])}
                  base={base}
                  state={state}
                  actions={states[state]!}
                  items={items}
                  total={total}
                  matches={matches.data}
                />
              )}
              <Pager next={next} />
            </>
          );
        }}
      </Loaded>
    </>
  );
}

function Selection({
  base,
  state,
  actions,
  items,
  total,
  matches,
}: {
  base: string;
  state: string;
  actions: MessageActions;
  items: readonly BrowsedMessageJson[];
  total: number;
  /** Unset while they are being counted. */
  matches: MessageCountJson | undefined;
}) {
  const [ticked, setTicked] = useState<readonly string[]>([]);
  const filter = useMessageFilter();
  const shown = items.map(({ id }) => id);
  const ids = shown.filter((id) => ticked.includes(id));
  const isLocked = Object.keys(actions).length === 0;
  const toggle = (id: string): void => setTicked(ids.includes(id) ? ids.filter((each) => each !== id) : [...ids, id]);
  const extent = isFiltered(filter)
    ? `${matches ? count(matches.count) : "…"} matching among ${count(total)}`
    : count(matches?.count ?? total);
  const chosen: Chosen | undefined =
    ids.length > 0
      ? { base, state, subject: counted(ids.length, "message"), choice: { ids } }
      : matches && {
          base,
          state,
          subject: `all ${counted(matches.count, `${isFiltered(filter) ? "matching" : state} message`)}`,
          choice: { filter: filterToJson(filter), as_of: matches.as_of },
        };
  const scope = ids.length > 0 ? "" : isFiltered(filter) ? " all matches" : " all";
  return (
    <section aria-label="Messages">
      <div class="heading">
        <label class="check all">
          <input
            type="checkbox"
            aria-label="Select all shown"
            checked={ids.length === shown.length}
            disabled={isLocked}
            onChange={() => setTicked(ids.length === shown.length ? [] : shown)}
          />
          {ids.length > 0 ? `${ids.length} selected` : `${items.length} shown, of ${extent} ${state}`}
        </label>
        <div class="actions">
          {Object.entries(actions).map(([verb, { asks, look }]) => (
            <Action disabled={!chosen} look={look} asks={() => asks(chosen!)}>
              {verb + scope}
            </Action>
          ))}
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
            <MessageView message={message} base={base} />
          </li>
        ))}
      </ul>
    </section>
  );
}
