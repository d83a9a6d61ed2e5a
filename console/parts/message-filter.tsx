import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { refresh } from "../live.ts";
import { FormValues } from "./fields.tsx";
import { useQuery } from "./links.tsx";

/** By the API's parameters, which the page's address also uses. */
const LABELS = {
  body: "Body contains",
  routing_key: "Routing key",
  message_id: "Message id",
  header: "Header, as name=value",
  property: "Property, as name=value",
};

export type MessageFilter = Partial<Record<keyof typeof LABELS, string>>;

export function useMessageFilter(): MessageFilter {
  const [query] = useQuery();
  return Object.fromEntries(Object.keys(LABELS).flatMap((name) => (query[name] ? [[name, query[name]]] : [])));
}

export const isFiltered = (filter: MessageFilter): boolean => Object.keys(filter).length > 0;

/** The same filter, as a job takes it. */
export function filterToJson({ body, routing_key, message_id, header, property }: MessageFilter): object {
  const condition = (text?: string): Record<string, string | null> => {
    const [name = "", ...value] = text?.split("=") ?? [];
    return text === undefined ? {} : { [name]: value.length > 0 ? value.join("=") : null };
  };
  const properties = { ...condition(property), ...(message_id && { message_id }) };
  return { body, routing_key, headers: condition(header), properties };
}

/** The fields always show the filter that is in force when the address changes. */
export function FilterForm({
  verb,
  before,
  children,
}: {
  verb: string;
  before?: ComponentChildren;
  children?: ComponentChildren;
}) {
  const [, change] = useQuery();
  const filter = useMessageFilter();
  const form = useRef<HTMLFormElement>(null);
  useLayoutEffect(() => {
    for (const name of Object.keys(LABELS) as (keyof MessageFilter)[])
      (form.current!.elements.namedItem(name) as HTMLInputElement).value = filter[name] ?? "";
  }, [JSON.stringify(filter)]);
  const apply = (event: SubmitEvent): void => {
    event.preventDefault();
    const entries = new FormValues(form.current!);
    const given = Object.keys(LABELS).map((name) => [name, entries.text(name) || undefined] as const);
    change({ ...Object.fromEntries(given), after: undefined });
    refresh();
  };
  return (
    <form ref={form} class="toolbar filter" onSubmit={apply}>
      {before}
      {Object.entries(LABELS).map(([name, label]) => (
        <input name={name} aria-label={label} placeholder={label} autocomplete="off" />
      ))}
      <button>{verb}</button>
      {children}
    </form>
  );
}

export function Pager({ next }: { next: string | null }) {
  const [{ after }, change] = useQuery();
  return (
    <div class="actions">
      {after && <button onClick={() => change({ after: undefined })}>First page</button>}
      {next !== null && <button onClick={() => change({ after: next })}>Next page</button>}
    </div>
  );
}
