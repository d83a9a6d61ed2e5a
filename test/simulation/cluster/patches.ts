import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import type { Random } from "../world/random.ts";

/** Replaces a method, and returns what puts it back. */
export function patch<Owner, Key extends keyof Owner>(
  owner: Owner,
  key: Key,
  replace: (original: Owner[Key]) => unknown,
): () => void {
  const original = owner[key];
  owner[key] = replace(original) as Owner[Key];
  return () => void (owner[key] = original);
}

/** Has a method call `wrapper` with its original, bound to the instance, then that instance, and then its arguments. */
export function wrap<Owner>(
  owner: Owner,
  method: keyof Owner,
  wrapper: (original, self: Owner, ...values) => unknown,
): () => void {
  return patch(
    owner,
    method,
    (original) =>
      function (this: Owner, ...values: unknown[]) {
        return wrapper((original as Function).bind(this), this, ...values);
      },
  );
}

/** Makes ids, salts and placement follow from the seed too. */
export function seedAllChance(random: Random): () => void {
  const bytes = (length: number) => Buffer.from(Array.from({ length }, () => random.between(0, 255)));
  const undos = [
    patch(crypto, "randomBytes", () => bytes),
    patch(crypto, "randomUUID", () => () => bytes(16).toString("hex")),
    patch(crypto, "randomInt", () => (end: number) => random.between(0, end - 1)),
    patch(Math, "random", () => () => random.fraction()),
  ];
  syncBuiltinESMExports();
  return () => {
    for (const undo of undos) undo();
    syncBuiltinESMExports();
  };
}
