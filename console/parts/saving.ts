import { ApiError, request } from "../api.ts";

/** A PUT overwrites. For a form that was opened with "New", check first that the name is not taken. */
export async function save(resource: string, body: object, isNew: boolean): Promise<void> {
  if (isNew && (await exists(resource))) throw new Error("That exists already. Change it from the list instead.");
  await request("PUT", resource, body);
}

function exists(resource: string): Promise<boolean> {
  return request("GET", resource).then(
    () => true,
    (error: unknown) => (error instanceof ApiError && error.status === 404 ? false : Promise.reject(error as Error)),
  );
}
