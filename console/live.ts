import { signal } from "@preact/signals";
import { useEffect, useState } from "preact/hooks";
import { request } from "./api.ts";
import { lostSince } from "./contact.ts";

const PAUSE_MILLISECONDS = 2000;
/** A slow answer is asked for less often, so that watching a broker takes a small share of its time. */
const PAUSE_PER_WAIT = 10;
const LONGEST_PAUSE_MILLISECONDS = 20_000;

const changes = signal(0);

export function refresh(): void {
  changes.value = changes.peek() + 1;
}

// What failed or waited while the broker was away is loaded again as soon as it is back.
lostSince.subscribe((since) => since === undefined && refresh());

export interface Live<Data> {
  readonly data?: Data;
  readonly error?: Error;
}

/** Keeps asking for `resource` while the tab can be seen. The last answer stays through an error. */
export function useLive<Data>(resource: string | false): Live<Data> {
  return useLoaded(resource, () => request<Data>("GET", resource as string), true);
}

/** Loads again whenever `key` changes, or the user has changed something. */
export function useLoaded<Data>(key: string | false, load: () => Promise<Data>, repeats = false): Live<Data> {
  const [state, setState] = useState<Live<Data> & { key?: string }>({});
  useEffect(() => {
    if (key === false) return undefined;
    let isWanted = true;
    let timer: number;
    const poll = async (isFirst: boolean): Promise<void> => {
      const startedAt = performance.now();
      if (isFirst || !document.hidden) {
        const outcome = await load().then(
          (data) => ({ data, error: undefined }),
          (error: Error) => ({ error }),
        );
        if (!isWanted) return;
        setState((last) => ({ ...(last.key === key && last), ...outcome, key }));
      }
      const pause = Math.min((performance.now() - startedAt) * PAUSE_PER_WAIT, LONGEST_PAUSE_MILLISECONDS);
      if (repeats) timer = window.setTimeout(() => void poll(false), Math.max(PAUSE_MILLISECONDS, pause));
    };
    void poll(true);
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [key, changes.value]);
  return state.key === key ? state : {};
}
