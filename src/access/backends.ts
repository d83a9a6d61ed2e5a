import type { Catalog } from "../catalog/catalog.ts";
import type { UserDefinition } from "../catalog/definitions.ts";
import { isPasswordOf } from "../catalog/passwords.ts";
import { andThen, type Eventually } from "../runtime/eventually.ts";
import type { Login } from "./login-throttle.ts";
import { type BackendName, combine, type Principal, principalOf } from "./principal.ts";

/** The principal, or else the reason for the log, which holds no secret. A client must not learn the reason. */
export type LoginResult = Principal | string;

/** One source of users. */
export interface Backend {
  readonly name: BackendName;
  /** Never rejects, and answers within a bound. A login has no password if its user is already authenticated. */
  logIn(login: Login): Eventually<LoginResult>;
  close?(): void;
}

/** One of `auth_backends`: `authn` says who the user is, and `authz` what they may do. */
export interface BackendPair {
  readonly authn: Backend;
  readonly authz: Backend;
}

/** Tries the pairs in order, until one accepts. It returns a promise only if a backend that it reaches does. */
export function logInThrough(chain: readonly BackendPair[], login: Login): Eventually<LoginResult> {
  const reasons: string[] = [];
  const tryFrom = (index: number): Eventually<LoginResult> => {
    const pair = chain[index];
    if (!pair) return reasons.join("; ");
    return andThen(logInWith(pair, login), (result) => {
      if (typeof result !== "string") return result;
      reasons.push(chain.length > 1 ? `${pair.authn.name}: ${result}` : result);
      return tryFrom(index + 1);
    });
  };
  return tryFrom(0);
}

function logInWith({ authn, authz }: BackendPair, login: Login): Eventually<LoginResult> {
  return andThen(authn.logIn(login), (user) => {
    if (typeof user === "string" || authn === authz) return user;
    return andThen(authz.logIn({ ...login, userName: user.name, password: undefined }), (rights) =>
      typeof rights === "string"
        ? `'${user.name}' is authenticated, but the backend ${authz.name} says: ${rights}`
        : combine(user, rights),
    );
  });
}

export const ONLY_LOCAL = "this user, or this password, may log in only from the broker's own machine";

/**
 * Whether the user may log in only from this machine. If `guest` is listed, so is any user with the password `guest`.
 */
export function isLoopbackUser(user: UserDefinition, loopbackUsers: readonly string[]): boolean {
  return loopbackUsers.includes(user.name) || (loopbackUsers.includes("guest") && isPasswordOf(user, "guest"));
}

/** The users in the catalog. */
export function internalBackend(catalog: Catalog, loopbackUsers: readonly string[]): Backend {
  return {
    name: "internal",
    logIn({ userName, password, isLocal }) {
      const user = catalog.get("user", userName);
      if (!user) return "no such user";
      if (password !== undefined && !isPasswordOf(user, password)) return "wrong password";
      return !isLocal && isLoopbackUser(user, loopbackUsers) ? ONLY_LOCAL : principalOf(user);
    },
  };
}
