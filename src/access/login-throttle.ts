import { createHash } from "node:crypto";
import { isIPv6 } from "node:net";

/** This many failures cause no delay, which allows for typing mistakes. One failure is forgiven at each interval. */
const FREE_FAILURES = 5;
const INTERVAL_MILLISECONDS = 1000;
/** Well within the time that a client has for its handshake. */
const LONGEST_WAIT_MILLISECONDS = 3000;
const MAX_ENTRIES = 10_000;

export interface Login {
  readonly userName: string;
  /** Unset if the transport has already proved who the user is, with a certificate. */
  readonly password: string | Buffer | undefined;
  readonly address: string;
  /** Whether the client is on the broker's own machine. */
  readonly isLocal: boolean;
}

export interface Delay {
  /** How long the answer must be held back. */
  readonly waitMilliseconds: number;
  /** Too many guesses are waiting already: refuse the login, whatever its password. */
  readonly isLockedOut: boolean;
}

/**
 * Limits how fast passwords can be guessed. Delaying only refusals would not do: a guesser can hang up when success
 * does not come at once, or use many connections. So after a few failures, every attempt from that address at that user
 * is delayed, right or wrong.
 *
 * Clients behind one address must not lock each other out. So the right password is never delayed where the user has
 * logged in before, and repeating one wrong password, as a misconfigured client does, counts as a single guess.
 */
export class LoginThrottle {
  /** When all failures will have been forgiven: for each source, and for each source and user. */
  readonly #clearAt = new Map<string, number>();
  readonly #admitted = new Map<string, true>();
  /** Digests of source, user and password. */
  readonly #refused = new Map<string, true>();

  delayFor(login: Login, isRight: boolean, now: number): Delay {
    if (login.password === undefined) return { waitMilliseconds: 0, isLockedOut: false };
    const source = sourceOf(login);
    const account = `${source}\n${login.userName.slice(0, 255)}`;
    if (isRight && this.#admitted.has(account)) return { waitMilliseconds: 0, isLockedOut: false };

    const guess = createHash("sha256").update(`${account}\n`).update(login.password).digest("base64");
    const isRepeat = !isRight && this.#refused.has(guess);
    const accountWait = isRepeat ? 0 : this.#waitOf(account, now);
    if (accountWait > LONGEST_WAIT_MILLISECONDS)
      return { waitMilliseconds: LONGEST_WAIT_MILLISECONDS, isLockedOut: true };
    if (isRight) {
      remember(this.#admitted, account, true);
      return { waitMilliseconds: accountWait, isLockedOut: false };
    }

    const sourceWait = this.#waitOf(source, now) > 0 ? INTERVAL_MILLISECONDS : 0;
    this.#charge(source, now);
    if (!isRepeat) this.#charge(account, now);
    remember(this.#refused, guess, true);
    return { waitMilliseconds: Math.max(accountWait, sourceWait), isLockedOut: false };
  }

  #waitOf(key: string, now: number): number {
    return Math.max((this.#clearAt.get(key) ?? 0) - now - (FREE_FAILURES - 1) * INTERVAL_MILLISECONDS, 0);
  }

  #charge(key: string, now: number): void {
    const latest = now + FREE_FAILURES * INTERVAL_MILLISECONDS + LONGEST_WAIT_MILLISECONDS;
    remember(this.#clearAt, key, Math.min(Math.max(this.#clearAt.get(key) ?? 0, now) + INTERVAL_MILLISECONDS, latest));
  }
}

/** One IPv6 host can have a whole /64 to choose its addresses from. */
function sourceOf({ address, isLocal }: Login): string {
  if (isLocal) return "local";
  if (!isIPv6(address) || address.includes(".")) return address;
  const [head = [], tail = []] = address.split("::").map((part) => part.split(":").filter(Boolean));
  return [...head, ...Array<string>(8 - head.length - tail.length).fill("0"), ...tail].slice(0, 4).join(":");
}

/** A full map loses the entry that was set longest ago. */
function remember<Value>(map: Map<string, Value>, key: string, value: Value): void {
  map.delete(key);
  if (map.set(key, value).size > MAX_ENTRIES) map.delete(map.keys().next().value!);
}
