import { useLocation } from "preact-iso";
import type { Named } from "../../src/gateways/http/answers.ts";
import { exchangeLabel } from "../format.ts";
import { pageAt, ROOT } from "../root.ts";

const UNCUT_LETTERS = 24;
const END_LETTERS = 16;

/** Builds a link. Names go in the query string, where any text is safe, unlike `..` or `/` in a path. */
export function href(page: string, query: Record<string, string | undefined> = {}): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => entry[1] !== undefined);
  return `${ROOT}/console/${page}${given.length > 0 ? "?" : ""}${new URLSearchParams(given).toString()}`;
}

/** A page's state is kept in its address, so that the address can be shared. */
export function useQuery() {
  const { query, route } = useLocation();
  const change = (changes: Record<string, string | undefined>): void => {
    const current = Object.fromEntries(new URLSearchParams(location.search));
    route(href(pageAt(location.pathname) ?? "", { ...current, ...changes }), true);
  };
  return [query as Record<string, string | undefined>, change] as const;
}

interface LinkProps extends Named {
  kind: "queue" | "exchange" | "connection";
  label?: string | undefined;
}

export function Link({ kind, vhost, name, label = kind === "exchange" ? exchangeLabel(name) : name }: LinkProps) {
  return (
    <a href={href(kind, { vhost, name })} title={label} aria-label={label}>
      <Name of={label} />
    </a>
  );
}

/** A table that has no room for a long name cuts its middle, since the end is what tells most names apart. */
export function Name({ of }: { of: string }) {
  const letters = Array.from(of);
  if (letters.length <= UNCUT_LETTERS) return of;
  return (
    <span class="name">
      <span>{letters.slice(0, -END_LETTERS).join("")}</span>
      <span>{letters.slice(-END_LETTERS).join("")}</span>
    </span>
  );
}
