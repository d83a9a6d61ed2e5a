import type { Catalog } from "../catalog/catalog.ts";
import type { UserDefinition } from "../catalog/definitions.ts";
import { isPasswordOf } from "../catalog/passwords.ts";
import { type Clock, sleep } from "../runtime/clock.ts";
import { type Login, LoginThrottle } from "./login-throttle.ts";

/** The user, or else the reason for the log. A client must not learn which reason it was. */
export type LoginResult = UserDefinition | string;

/**
 * Whether the user may log in only from this machine. If `guest` is listed, so is any user with the password `guest`.
 */
export function isLoopbackUser(user: UserDefinition, loopbackUsers: readonly string[]): boolean {
  return loopbackUsers.includes(user.name) || (loopbackUsers.includes("guest") && isPasswordOf(user, "guest"));
}

/** Checks user names and passwords. Every protocol's logins come through here, and so share one limit on guesses. */
export class LoginGate {
  readonly #catalog: Catalog;
  readonly #clock: Clock;
  readonly #loopbackUsers: readonly string[];
  readonly #throttle = new LoginThrottle();

  constructor(catalog: Catalog, clock: Clock, loopbackUsers: readonly string[]) {
    this.#catalog = catalog;
    this.#clock = clock;
    this.#loopbackUsers = loopbackUsers;
  }

  /** Returns a promise only if the login is slowed. The caller must end the connection after a refusal. */
  attempt(login: Login): LoginResult | Promise<LoginResult> {
    const clock = this.#clock;
    const result = this.#authenticate(login);
    const { waitMilliseconds, isLockedOut } = this.#throttle.judge(login, typeof result !== "string", clock.now());
    if (waitMilliseconds === 0) return result;
    return sleep(clock, waitMilliseconds).then(() => {
      if (isLockedOut) return "too many failed logins from this address";
      // The user may have been changed or deleted during the wait.
      return typeof result === "string" ? result : this.#authenticate(login);
    });
  }

  /** A mistyped name can include the password, as in `ann:secret`. So an unknown name is cut at its first separator. */
  nameForLog({ userName, password }: Login): string {
    const isName = password === undefined || this.#catalog.get("user", userName);
    return isName ? userName : userName.replace(/([ \t\r:=,;]).*/s, "$1…");
  }

  #authenticate({ userName, password, isLocal }: Login): LoginResult {
    const user = this.#catalog.get("user", userName);
    if (!user) return "no such user";
    if (password !== undefined && !isPasswordOf(user, password)) return "wrong password";
    const isConfined = !isLocal && isLoopbackUser(user, this.#loopbackUsers);
    return isConfined ? "this user, or this password, may log in only from the broker's own machine" : user;
  }
}
