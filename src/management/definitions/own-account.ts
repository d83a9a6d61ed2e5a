import { type Principal, storedUserOf } from "../../access/principal.ts";
import type { Catalog } from "../../catalog/catalog.ts";
import type { UserDefinition } from "../../catalog/definitions.ts";

/** Basic authentication ends a name at its first colon. */
export function canAdminister(user: UserDefinition | undefined): boolean {
  return !!user && user.tags.includes("administrator") && user.passwordHash !== "" && !user.name.includes(":");
}

/** Warnings for an administrator who is about to store these users, and may be one of them. */
export function describeOwnChanges(catalog: Catalog, principal: Principal, users: readonly UserDefinition[]): string[] {
  const changed = new Map(users.map((user) => [user.name, user]));
  const [before, after] = [storedUserOf(principal, catalog), changed.get(principal.name)];
  if (!before || !after) return [];
  const warnings: string[] = [];
  if (after.passwordHash !== before.passwordHash) {
    const verb = after.passwordHash === "" ? "removes" : "replaces";
    warnings.push(`it ${verb} the password of '${before.name}', as whom you are logged in`);
  }
  if (before.tags.includes("administrator") && !after.tags.includes("administrator"))
    warnings.push("it takes away your tag administrator");
  const everybody = [...catalog.all("user").filter(({ name }) => !changed.has(name)), ...changed.values()];
  if (canAdminister(before) && !everybody.some(canAdminister))
    warnings.push("it leaves no administrator who can log in with a password");
  return warnings;
}
