import { FrameError } from "./errors.ts";
import { escapingOf, unescape } from "./escaping.ts";
import { CR, createHeaders, type TextHeaders, type Version } from "./frame.ts";

/** The part of a frame before its body, up to and including the blank line. */
export interface Head {
  readonly command: string;
  readonly headers: TextHeaders;
  readonly byteLength: number;
}

/** A header, and where it lies in its head. */
interface Line {
  readonly name: string;
  readonly value: string;
  readonly start: number;
  readonly valueStart: number;
  /** Just past the line feed. */
  readonly end: number;
}

export interface ParsedHead extends Head {
  /** Absent if a header is repeated, or if the head is not all ASCII, so that offsets in text and bytes differ. */
  readonly lines: readonly Line[] | undefined;
}

const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export function parseHead(bytes: Uint8Array, version: Version, maxHeaders: number): ParsedHead {
  const text = decode(bytes);
  let lineEnd = text.indexOf("\n");
  const usesCrLf = text.charCodeAt(lineEnd - 1) === CR;
  const command = text.slice(0, usesCrLf ? lineEnd - 1 : lineEnd);
  const escaping = escapingOf(command, version);
  const hasEscapes = escaping !== "1.0" && text.includes("\\");
  // Before 1.2 a CR is part of the value, unless the command's own line shows that the peer ends lines with it.
  const trimsCr = usesCrLf || version === "1.2";
  const lastLineEnd = text.length - (text.charCodeAt(text.length - 2) === CR ? 3 : 2);
  const headers = createHeaders<string>();
  let lines: Line[] | undefined = text.length === bytes.length ? [] : undefined;

  for (let count = 0; lineEnd < lastLineEnd; count++) {
    if (count === maxHeaders) throw new FrameError("limit", `has more than ${maxHeaders} headers`, { command });
    const start = lineEnd + 1;
    lineEnd = text.indexOf("\n", start);
    const colon = text.indexOf(":", start);
    if (colon <= start || colon > lineEnd) {
      // The line is not quoted, since it may be a mistyped `passcode`.
      throw new FrameError("syntax", `line ${count + 2} is not "name:value"`, { command });
    }
    let name = text.slice(start, colon);
    let value = text.slice(colon + 1, trimsCr && text.charCodeAt(lineEnd - 1) === CR ? lineEnd - 1 : lineEnd);
    if (hasEscapes) {
      value = unescape(value, escaping) ?? refuseEscape(command, name, version);
      name = unescape(name, escaping) ?? refuseEscape(command, name, version);
    }
    // The first of repeated headers wins.
    if (headers[name] === undefined) headers[name] = value;
    else lines = undefined;
    lines?.push({ name, value, start, valueStart: colon + 1, end: lineEnd + 1 });
  }
  return { command, headers, byteLength: bytes.length, lines };
}

function decode(bytes: Uint8Array): string {
  try {
    return utf8.decode(bytes);
  } catch (cause) {
    throw new FrameError("syntax", "a frame's command or headers are not valid UTF-8", { cause });
  }
}

function refuseEscape(command: string, header: string, version: Version): never {
  throw new FrameError("syntax", `has an escape that STOMP ${version} does not define`, { command, header });
}
