import { bytes, type ContentType, json, text } from "./content-types.ts";
import { FrameError, quote, toError } from "./errors.ts";
import type { CommandRules } from "./rules.ts";
import type { ContentTypes } from "./specification.ts";

/** The media types of plain STOMP. As in RabbitMQ, bodies are not checked against them, unless the specification is strict. */
export const standardTypes = { "text/plain": text, "application/json": json(), "application/octet-stream": bytes };
const UNCHECKED = new Set<ContentType>(Object.values(standardTypes));

export type ContentValue<Type> = Type extends ContentType<infer Value> ? Value : never;

/** A frame's body. It is decoded each time that a value is asked for. */
export class Content<Types extends ContentTypes = ContentTypes, Value = unknown> {
  /** In a handler fed by a `FrameReader`, this is valid only until the handler returns: see `copy`. */
  readonly bytes: Uint8Array;
  readonly #rules: CommandRules;
  readonly #header: string | undefined;

  constructor(body: Uint8Array, rules: CommandRules, header: string | undefined) {
    this.bytes = body;
    this.#rules = rules;
    this.#header = header;
  }

  /** `content-type` in lower case, without its parameters. */
  get mediaType(): string {
    return mediaTypeOf(this.#rules, this.#header);
  }

  /** Decodes the body as its `content-type` says. A type that the specification does not know gives the bytes. */
  value(): Value {
    return this.#decode(findType(this.#rules, this.mediaType) ?? bytes) as Value;
  }

  /** The typed value, if the body is of this media type. Throws a `FrameError` if it is of another. */
  as<MediaType extends keyof Types & string>(mediaType: MediaType): ContentValue<Types[MediaType]> {
    requireMediaType(this.#rules, this.#header, mediaType);
    return this.value() as ContentValue<Types[MediaType]>;
  }

  /** The body as text in its charset, whatever its media type. */
  text(): string {
    return this.#decode(text);
  }

  /** Content that owns its bytes, and so can be kept. */
  copy(): Content<Types, Value> {
    return new Content(new Uint8Array(this.bytes), this.#rules, this.#header);
  }

  #decode<Decoded>(type: ContentType<Decoded>): Decoded {
    try {
      return type.decode(this.bytes, charsetOf(this.#header));
    } catch (cause) {
      throw invalidContent(this.#rules, this.mediaType, cause);
    }
  }
}

/** Bytes are taken as already encoded, whatever the type. */
export function encodeContent(rules: CommandRules, header: string | undefined, value: unknown): Uint8Array {
  if (value instanceof Uint8Array) return value;
  const mediaType = mediaTypeOf(rules, header);
  try {
    return (findType(rules, mediaType) ?? text).encode(value, charsetOf(header));
  } catch (cause) {
    throw invalidContent(rules, mediaType, cause);
  }
}

/** Refuses a body that breaks an extension's media type, and under a strict specification any that is not as declared. */
export function checkContent(rules: CommandRules, header: string | undefined, body: Uint8Array): void {
  const isStrict = rules.allowed !== undefined;
  if (header === undefined && rules.content === true) return;
  const type = findType(rules, mediaTypeOf(rules, header));
  if (isStrict) requireDeclaredType(rules, header);
  if (type !== undefined && (isStrict || !UNCHECKED.has(type))) new Content(body, rules, header).value();
}

export function requireDeclaredType(rules: CommandRules, header: string | undefined): void {
  const mediaType = mediaTypeOf(rules, header);
  if (header === undefined || rules.contentTypes.has(mediaType)) return;
  const place = { command: rules.command, header: "content-type" };
  throw new FrameError("invalid-header", `names ${quote(mediaType)}, which is not declared`, place);
}

export function requireMediaType(rules: CommandRules, header: string | undefined, expected: string): void {
  const actual = mediaTypeOf(rules, header);
  if (actual === expected) return;
  const place = { command: rules.command, header: "content-type" };
  throw new FrameError("invalid-header", `must be ${expected}, not ${quote(actual)}`, place);
}

function mediaTypeOf({ content }: CommandRules, header: string | undefined): string {
  if (header === undefined) return typeof content === "string" ? content : "text/plain";
  const semicolon = header.indexOf(";");
  return (semicolon === -1 ? header : header.slice(0, semicolon)).trim().toLowerCase();
}

function charsetOf(header: string | undefined): string {
  return (header && /;\s*charset="?([^\s;"]+)/i.exec(header)?.[1]?.toLowerCase()) || "utf-8";
}

function findType({ contentTypes }: CommandRules, mediaType: string): ContentType | undefined {
  const family = mediaType.startsWith("text/") ? "text/plain" : mediaType.endsWith("+json") ? "application/json" : "";
  return contentTypes.get(mediaType) ?? contentTypes.get(family);
}

function invalidContent({ command }: CommandRules, mediaType: string, cause: unknown): FrameError {
  const reason = `the content is not valid ${quote(mediaType)}: ${toError(cause).message}`;
  return new FrameError("invalid-content", reason, { command, cause });
}
