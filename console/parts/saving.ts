import type { TaggedJson } from "../../src/gateways/http/answers.ts";
import { ApiError, path, send, sessionHeaders } from "../api.ts";

/** Overwrites only what the form was opened with, or nothing if it was opened with "New". The broker sees to that. */
export async function save(resource: string, body: object, seen: TaggedJson | undefined): Promise<void> {
  const condition: Record<string, string> = seen ? { "if-match": seen.etag } : { "if-none-match": "*" };
  await send("PUT", resource, body, { ...sessionHeaders(), ...condition }).catch(explainConflict);
}

/** Deletes it only if it is still as the user has seen it. */
export async function remove(resource: string, { etag }: TaggedJson): Promise<void> {
  await send("DELETE", resource, undefined, { ...sessionHeaders(), "if-match": etag }).catch(explainConflict);
}

/** Resolves to what the user is told. The broker accepts the same declaration twice, and says which it was. */
export async function declare(kind: "queue" | "exchange", vhost: string, name: string, body: object): Promise<string> {
  const { status } = await send("PUT", path`${kind}s/${vhost}/${name}`, body);
  if (status === 201) return `Created ${kind} ${name} in vhost ${vhost}.`;
  throw new Error(`The ${kind} ${name} exists already in vhost ${vhost}. Nothing was changed.`);
}

function explainConflict(error: Error): never {
  const reason =
    error instanceof ApiError && { 404: "it has been deleted meanwhile", 412: error.message }[error.status];
  throw reason ? new Error(`Nothing was changed: ${reason}. Close this, and go on from the list.`) : error;
}
