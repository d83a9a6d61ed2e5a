import { performance } from "node:perf_hooks";
import timers from "node:timers";

// Taken now, and not from the globals, so that a broker goes on working under a test's fake timers.
const { clearTimeout, setImmediate, setTimeout } = timers;

/** Marks the timer of a rule that users set, such as a time to live. Moving an embedded broker's clock fires it. */
export type TimerKind = "rule";

export interface Timer {
  cancel(): void;
}

/** Time as a node sees it. Tests pass in a simulated one. */
export interface Clock {
  /** Milliseconds since 1970. */
  now(): number;
  /** Milliseconds, with fractions, since some fixed moment. It is for measuring short waits. */
  elapsed(): number;
  after(milliseconds: number, action: () => void, kind?: TimerKind): Timer;
  /** Runs `action` once the I/O that is already waiting has been served. */
  soon(action: () => void): void;
}

/** Node fires a longer timeout at once. */
const LONGEST_TIMEOUT_MILLISECONDS = 2 ** 31 - 1;

/** The longest that other work waits at a time for connections to be accepted. */
const LONGEST_ACCEPTING_MILLISECONDS = 10;

/** Every connection has a timer, so this one holds no closure unless it is very long. */
class SystemTimer implements Timer {
  #timeout!: NodeJS.Timeout;

  constructor(milliseconds: number, action: () => void) {
    this.#wait(milliseconds, action);
  }

  cancel(): void {
    clearTimeout(this.#timeout);
  }

  #wait(milliseconds: number, action: () => void): void {
    const rest = milliseconds - LONGEST_TIMEOUT_MILLISECONDS;
    const step = rest > 0 ? () => this.#wait(rest, action) : action;
    this.#timeout = setTimeout(step, Math.min(milliseconds, LONGEST_TIMEOUT_MILLISECONDS));
  }
}

/** While connections are being accepted: what `soon` has been given meanwhile. */
let postponed: (() => void)[] | undefined = undefined;
let hasAccepted = false;

export const systemClock: Clock = {
  now: () => Date.now(),
  elapsed: () => performance.now(),
  after: (milliseconds, action) => new SystemTimer(Math.max(milliseconds, 0), action),
  soon(action) {
    if (postponed) postponed.push(action);
    else setImmediate(action);
  },
};

/**
 * Call this when a connection has been accepted. Node accepts only one in each pass of the event loop, and on a busy
 * broker a pass takes milliseconds, so the kernel would turn a crowd away. The work that makes passes long goes through
 * `soon`, and is put off until a pass has accepted nothing.
 */
export function acceptOthersFirst(): void {
  hasAccepted = true;
  if (postponed) return;
  const actions: (() => void)[] = (postponed = []);
  let until: number | undefined;
  setImmediate(function check() {
    until ??= performance.now() + LONGEST_ACCEPTING_MILLISECONDS;
    const goesOn = hasAccepted && performance.now() < until;
    hasAccepted = false;
    if (goesOn) return void setImmediate(check);
    postponed = undefined;
    for (const action of actions) setImmediate(action);
  });
}

/** Like `queueMicrotask`, which Jest's fake timers hold back. */
export function inMicrotask(action: () => void): void {
  void Promise.resolve().then(action);
}

/** Long jobs await this between slices, so that they never hold up other clients. */
export function yieldTurn(clock: Clock): Promise<void> {
  return new Promise((resolve) => clock.soon(resolve));
}

/** A sleep cannot be cancelled, and keeps the process of a stopping node alive until it ends. Keep it short. */
export function sleep(clock: Clock, milliseconds: number): Promise<void> {
  return new Promise((resolve) => clock.after(milliseconds, resolve));
}
