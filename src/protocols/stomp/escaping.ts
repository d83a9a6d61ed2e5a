import type { Version } from "./frame.ts";

const ESCAPES: Record<string, string> = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", ":": "\\c" };
const CHARACTERS: Record<string, string> = { "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\c": ":" };

/** CONNECT and CONNECTED travel before a version is agreed, so they keep to 1.0, which has no escapes. */
export function escapingOf(command: string, version: Version): Version {
  return command === "CONNECT" || command === "CONNECTED" ? "1.0" : version;
}

/** Whether a version can express a header at all. None can carry a NUL, and 1.0 cannot carry a line break. */
export function canWriteHeader(version: Version, name: string, value: string): boolean {
  if (name === "" || name.includes("\0") || value.includes("\0")) return false;
  return version !== "1.0" || !(/[\r\n:]/.test(name) || /[\r\n]/.test(value));
}

export function escape(text: string, version: Version): string {
  if (version === "1.0") return text;
  return text.replace(version === "1.1" ? /[\\\n:]/g : /[\\\n\r:]/g, (character) => ESCAPES[character]!);
}

/** Returns undefined if the text holds an escape that the version does not define. */
export function unescape(text: string, version: "1.1" | "1.2"): string | undefined {
  let result = "";
  let start = 0;
  for (let at = text.indexOf("\\"); at !== -1; at = text.indexOf("\\", start)) {
    const character = CHARACTERS[text.slice(at, at + 2)];
    if (character === undefined || (character === "\r" && version === "1.1")) return undefined;
    result += text.slice(start, at) + character;
    start = at + 2;
  }
  return result + text.slice(start);
}
