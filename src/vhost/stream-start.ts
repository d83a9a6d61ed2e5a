import { parseAge } from "../catalog/max-age.ts";
import type { StreamStart } from "../stream/reading.ts";

export const START_FORMS = "first, last, next, an offset, a time, or an age such as 1h";

/** Reads the starts that all protocols spell as text: the three words, and an age. Returns nothing for any other text. */
export function parseStart(text: string, now: number): StreamStart | undefined {
  if (text === "first" || text === "last" || text === "next") return text;
  const age = parseAge(text);
  return age === undefined ? undefined : { time: now - age };
}
