import type { Clock, Timer } from "../runtime/clock.ts";
import type { Link } from "../sockets/listener.ts";

/** A peer is given up after this many half intervals of silence. */
const SILENT_TICKS = 5;

export interface HeartbeatOptions {
  /** In milliseconds, or 0 for none: the longest that we, and the peer, may stay silent. */
  readonly sendInterval: number;
  readonly receiveInterval: number;
  send(): void;
}

/** Keeps a quiet connection alive, and notices a dead one. It looks twice in each interval. */
export class Heartbeats implements Timer {
  readonly #link: Link;
  readonly #clock: Clock;
  readonly #options: HeartbeatOptions;
  readonly #timedOut: () => void;
  #sending: Timer | undefined = undefined;
  #listening: Timer | undefined = undefined;
  #silentTicks = 0;

  constructor(link: Link, clock: Clock, options: HeartbeatOptions, timedOut: () => void) {
    this.#link = link;
    this.#clock = clock;
    this.#options = options;
    this.#timedOut = timedOut;
    if (options.sendInterval > 0) this.#sendLater();
    if (options.receiveInterval > 0) this.#listenLater();
  }

  cancel(): void {
    this.#sending?.cancel();
    this.#listening?.cancel();
  }

  #sendLater(): void {
    this.#sending = this.#clock.after(this.#options.sendInterval / 2, () => {
      const { outbox } = this.#link;
      this.#sendLater();
      if (!outbox.hasSent) {
        this.#options.send();
        outbox.flush();
      }
      outbox.hasSent = false;
    });
  }

  #listenLater(): void {
    this.#listening = this.#clock.after(this.#options.receiveInterval / 2, () => {
      const { inbox, outbox } = this.#link;
      this.#listenLater();
      // While we do not read, the peer's silence is our doing and does not count, unless the peer is not reading either.
      const isUnread = inbox.isHeld || inbox.account.isWaiting;
      this.#silentTicks = inbox.hasReceived || (isUnread && !outbox.isOverflowing) ? 0 : this.#silentTicks + 1;
      inbox.hasReceived = false;
      if (this.#silentTicks === SILENT_TICKS) this.#timedOut();
    });
  }
}
