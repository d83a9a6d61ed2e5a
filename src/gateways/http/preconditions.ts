import { hash } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { Definition } from "../../catalog/definitions.ts";
import type { TaggedJson } from "./answers.ts";
import { HttpError } from "./errors.ts";

// Conditional requests (RFC 9110), with which a form overwrites only what its user has seen.

export const ETAG_PARAMETER = { etags: "With `true`, each item has an `etag`, to send as If-Match with a change" };

export function etagOf(definition: Definition): string {
  return `"${hash("sha256", JSON.stringify(definition), "base64url").slice(0, 22)}"`;
}

export function showEtag(call: { flag(name: string): boolean }, definition: Definition): Partial<TaggedJson> {
  return call.flag("etags") ? { etag: etagOf(definition) } : {};
}

/** Call it inside the catalog's change that read `current`, so that no other change can come between. */
export function checkPreconditions({ headers }: IncomingMessage, current: Definition | undefined): void {
  const matches = (tags: string): boolean =>
    current !== undefined && (tags === "*" || tags.split(",").some((tag) => tag.trim() === etagOf(current)));
  const { "if-match": wanted, "if-none-match": unwanted } = headers;
  if (wanted !== undefined && !matches(wanted)) refuse(`it has been ${current ? "changed" : "deleted"} meanwhile`);
  if (unwanted !== undefined && matches(unwanted)) refuse("it exists already");
}

function refuse(reason: string): never {
  throw new HttpError(412, "precondition_failed", reason);
}
