import type { UserDefinition } from "../catalog/definitions.ts";
import { isPasswordOf } from "../catalog/passwords.ts";
import { sleep } from "../runtime/clock.ts";
import type { Broker, Login } from "./broker.ts";
import { LoginThrottle } from "./login-throttle.ts";

/** The user, or else the reason for the log. A client must not learn which reason it was. */
export type LoginResult = UserDefinition | string;

/** Everybody knows the password `guest`, so whoever has it is confined if the user `guest` is. */
export function isLoopbackUser(user: UserDefinition, loopbackUsers: readonly string[]): boolean {
  return loopbackUsers.includes(user.name) || (loopbackUsers.includes("guest") && isPasswordOf(user, "guest"));
}

/** Every protocol's logins come through here, and so share one limit on guesses. */
export class LoginGate {
  readonly #broker: Broker;
  readonly #throttle = new LoginThrottle();

  constructor(broker: Broker) {
    this.#broker = broker;
  }

  /** Returns a promise only if the login is slowed. The caller must end the connection after a refusal. */
  attempt(login: Login): LoginResult | Promise<LoginResult> {
    const { clock } = this.#broker.context.turn;
    const result = this.#broker.authenticate(login);
    const { waitMilliseconds, isTurnedAway } = this.#throttle.judge(login, typeof result !== "string", clock.now());
    if (waitMilliseconds === 0) return result;
    return sleep(clock, waitMilliseconds).then(() => {
      if (isTurnedAway) return "too many failed logins from this address";
      // The user may have been changed or deleted during the wait.
      return typeof result === "string" ? result : this.#broker.authenticate(login);
    });
  }

  /** A mistyped login can hold its password, as in `ann:secret`. So a name that is no user's is cut where one could start. */
  nameForLog({ userName, password }: Login): string {
    const isName = password === undefined || this.#broker.context.catalog.get("user", userName);
    return isName ? userName : userName.replace(/([ \t\r:=,;]).*/s, "$1…");
  }
}
