// Text for a terminal. Names come from the broker's users, so control characters are escaped.
import { escapeControls } from "../../server/escaping.ts";

export function asLines(lines: readonly string[]): string {
  return lines.map((line) => `${escapeControls(line)}\n`).join("");
}

/** Goes to standard error, so that it stays out of a pipe. */
export function note(text: string): void {
  process.stderr.write(asLines([`note: ${text}`]));
}
