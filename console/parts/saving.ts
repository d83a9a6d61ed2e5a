import { ApiError, path, request, send } from "../api.ts";

/** A PUT overwrites. For a form that was opened with "New", check first that the name is not taken. */
export async function save(resource: string, body: object, isNew: boolean): Promise<void> {
  if (isNew && (await exists(resource))) throw new Error("That exists already. Change it from the list instead.");
  await request("PUT", resource, body);
}

/** Resolves to what the user is told. The broker accepts the same declaration twice, and says which it was. */
export async function declare(kind: "queue" | "exchange", vhost: string, name: string, body: object): Promise<string> {
  const { status } = await send("PUT", path`${kind}s/${vhost}/${name}`, body);
  if (status === 201) return `Created ${kind} ${name} in vhost ${vhost}.`;
  throw new Error(`The ${kind} ${name} exists already in vhost ${vhost}. Nothing was changed.`);
}

function exists(resource: string): Promise<boolean> {
  return request("GET", resource).then(
    () => true,
    (error: unknown) => (error instanceof ApiError && error.status === 404 ? false : Promise.reject(error as Error)),
  );
}
