import { signal } from "@preact/signals";

/** A frozen broker refuses nothing, so silence for this long counts as a loss. It waits 5 s for a peer at most. */
const SILENCE_MILLISECONDS = 6000;

/** While the broker does not answer: the time of its last answer. */
export const lostSince = signal<number | undefined>(undefined);

let answeredAt = Date.now();
let silence: number | undefined;

/** Follows a request, to tell whether the broker still answers. Resolves to nothing if it did not answer this one. */
export async function answerTo(sent: Promise<Response>): Promise<Response | undefined> {
  silence ??= window.setTimeout(() => (lostSince.value = answeredAt), SILENCE_MILLISECONDS);
  const response = await sent.catch(() => undefined);
  clearTimeout(silence);
  silence = undefined;
  if (!response || isFromProxy(response)) {
    lostSince.value = answeredAt;
    return undefined;
  }
  answeredAt = Date.now();
  lostSince.value = undefined;
  return response;
}

/** A proxy answers for a broker that it cannot reach. The broker's own refusals are JSON. */
function isFromProxy({ status, headers }: Response): boolean {
  return status >= 502 && status <= 504 && headers.get("content-type")?.includes("json") !== true;
}
