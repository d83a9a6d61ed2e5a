import { Refusal, request } from "../api.ts";

/** The API's PUT replaces what is there, which somebody who chose "New" does not expect. */
export async function save(target: string, body: object, isNew: boolean): Promise<void> {
  if (isNew && (await exists(target))) throw new Error("That exists already. Change it from the list instead.");
  await request("PUT", target, body);
}

function exists(target: string): Promise<boolean> {
  return request("GET", target).then(
    () => true,
    (error: unknown) => (error instanceof Refusal && error.status === 404 ? false : Promise.reject(error as Error)),
  );
}
