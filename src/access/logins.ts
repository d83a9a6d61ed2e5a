import type { Catalog } from "../catalog/catalog.ts";
import { type Clock, sleep } from "../runtime/clock.ts";
import { andThen, type Eventually } from "../runtime/eventually.ts";
import {
  type BackendPair,
  internalBackend,
  isLoopbackUser,
  logInThrough,
  type LoginResult,
  ONLY_LOCAL,
} from "./backends.ts";
import { type Login, LoginThrottle } from "./login-throttle.ts";
import { type Principal, refresh, storedUserOf } from "./principal.ts";

/** Enough for a token of 16 kB, even in base64. */
const TOKEN_ROOM_BYTES = 24 * 1024;

/** Every protocol's logins come through here, and so share one chain of backends and one limit on guesses. */
export class LoginGate {
  /** What a gateway adds to its limit on input before the login. It is 0 unless tokens are accepted. */
  readonly tokenRoomBytes: number;
  readonly #catalog: Catalog;
  readonly #clock: Clock;
  readonly #loopbackUsers: readonly string[];
  readonly #chain: readonly BackendPair[];
  readonly #throttle = new LoginThrottle();

  /** Without a chain, only stored users can log in. */
  constructor(catalog: Catalog, clock: Clock, loopbackUsers: readonly string[], chain?: readonly BackendPair[]) {
    const internal = internalBackend(catalog, loopbackUsers);
    this.#catalog = catalog;
    this.#clock = clock;
    this.#loopbackUsers = loopbackUsers;
    this.#chain = chain ?? [{ authn: internal, authz: internal }];
    this.tokenRoomBytes = this.#chain.some(({ authn }) => authn.name === "oauth2") ? TOKEN_ROOM_BYTES : 0;
  }

  /** Returns a promise if a backend does, or the login is slowed. The caller must end the connection after a refusal. */
  attempt(login: Login): Eventually<LoginResult> {
    return andThen(this.#authenticate(login), (result) => {
      // A token cannot be guessed, so it skips the throttle. The throttle would also record a success for the user name
      // sent with the token, which may be anybody's.
      if (typeof result !== "string" && result.backend === "oauth2") return result;
      const clock = this.#clock;
      const { waitMilliseconds, isLockedOut } = this.#throttle.delayFor(login, typeof result !== "string", clock.now());
      if (waitMilliseconds === 0) return result;
      return sleep(clock, waitMilliseconds).then(() => {
        if (isLockedOut) return "too many failed logins from this address";
        // The user may have been changed or deleted during the wait.
        return typeof result === "string" ? result : this.#authenticate(login);
      });
    });
  }

  /** Admits a principal that logged in earlier, as a browser's session does, if it is still valid from this address. */
  resume(principal: Principal, isLocal: boolean): LoginResult {
    if (!this.#chain.some(({ authn }) => authn.name === principal.backend)) return "its backend is no longer in use";
    const current = refresh(principal, this.#catalog, this.#clock.now());
    if (!current) return "the token has expired, or the user is deleted";
    const user = storedUserOf(current, this.#catalog);
    return !isLocal && user && isLoopbackUser(user, this.#loopbackUsers)
      ? ONLY_LOCAL
      : this.#checkLoopback(current, isLocal);
  }

  /**
   * A mistyped name can include the password, as in `ann:secret`, or be a token. So an unknown name is cut at its first
   * separator, or where a token begins.
   */
  nameForLog({ userName, password }: Login): string {
    const isName = password === undefined || this.#catalog.get("user", userName);
    return isName ? userName : userName.replace(/([ \t\r:=,;]|eyJ).*/s, "$1…");
  }

  close(): void {
    for (const backend of new Set(this.#chain.flatMap(({ authn, authz }) => [authn, authz]))) backend.close?.();
  }

  #authenticate(login: Login): Eventually<LoginResult> {
    return andThen(logInThrough(this.#chain, login), (result) => this.#checkLoopback(result, login.isLocal));
  }

  #checkLoopback(result: LoginResult, isLocal: boolean): LoginResult {
    return typeof result !== "string" && !isLocal && this.#loopbackUsers.includes(result.name) ? ONLY_LOCAL : result;
  }
}
