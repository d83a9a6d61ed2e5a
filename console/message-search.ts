import { useEffect, useRef } from "preact/hooks";
import type { MessageCountJson } from "../src/gateways/http/answers.ts";
import { request } from "./api.ts";
import { type Live, useLoaded } from "./live.ts";

// One request looks at only so many messages, so a search takes as many requests as it needs.

const PAGE_SIZE = 50;

type Parameters = Readonly<Record<string, string | undefined>>;

interface Part {
  readonly items: readonly unknown[];
  readonly next: string | null;
}

export function withQuery(resource: string, parameters: Parameters): string {
  const given = Object.entries(parameters).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return `${resource}?${new URLSearchParams(given).toString()}`;
}

/** The answers that together make one page. The last has a `next` only if another message matches. */
export function usePage<Answer extends Part>(resource: string | false, parameters: Parameters): Live<Answer[]> {
  return useSearch(resource, parameters, async (get) => {
    const parts: Answer[] = [];
    let after: string | null | undefined = parameters.after;
    for (let room = PAGE_SIZE; room > 0 && after !== null;) {
      const part: Answer = await get<Answer>({ after, limit: String(room) });
      parts.push(part);
      room -= part.items.length;
      after = part.next;
    }
    while (after !== null) {
      const ahead: Answer = await get<Answer>({ after, limit: "1", truncate: "0" });
      if (ahead.items.length > 0) break;
      after = ahead.next;
      parts.push(ahead);
    }
    return parts;
  });
}

export function useCount(resource: string, parameters: Parameters): Live<MessageCountJson> {
  return useSearch(resource, parameters, async (get) => {
    let sum = await get<MessageCountJson>({});
    while (sum.next !== null) {
      const part = await get<MessageCountJson>({ after: sum.next, as_of: String(sum.as_of) });
      sum = { ...part, count: sum.count + part.count };
    }
    return sum;
  });
}

/** `get` fails once the search is no longer wanted, which ends it. */
function useSearch<Data>(
  resource: string | false,
  parameters: Parameters,
  search: (get: <Answer>(more: Parameters) => Promise<Answer>) => Promise<Data>,
): Live<Data> {
  const key = resource !== false && withQuery(resource, parameters);
  const latest = useRef(0);
  const abandon = (): number => ++latest.current;
  useEffect(() => abandon, [key]);
  return useLoaded(key, () => {
    const own = abandon();
    return search(async (more) => {
      if (latest.current !== own) throw new Error("Another search has taken this one's place.");
      return request("GET", withQuery(resource as string, { ...parameters, ...more }));
    });
  });
}
