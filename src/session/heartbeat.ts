import type { Clock, Timer } from "../runtime/clock.ts";
import type { Link } from "../sockets/listener.ts";

/** A peer is given up after this many half intervals of silence. */
const SILENT_TICKS = 5;

export interface HeartbeatOptions {
  /** In milliseconds, or 0 for none: the longest that we, and the peer, may stay silent. */
  readonly sendInterval: number;
  readonly receiveInterval: number;
  send(): void;
  timedOut(): void;
}

/** Keeps a quiet connection alive, and notices a dead one. It looks twice in each interval. */
export function startHeartbeats({ inbox, outbox }: Link, clock: Clock, options: HeartbeatOptions): Timer {
  const timers: Timer[] = [];
  let isCancelled = false;
  const repeat = (slot: number, interval: number, action: () => void): void => {
    if (interval === 0 || isCancelled) return;
    timers[slot] = clock.after(interval / 2, () => {
      action();
      repeat(slot, interval, action);
    });
  };

  repeat(0, options.sendInterval, () => {
    if (!outbox.hasSent) {
      options.send();
      outbox.flush();
    }
    outbox.hasSent = false;
  });
  let silentTicks = 0;
  repeat(1, options.receiveInterval, () => {
    // While we do not read, the peer's silence is our doing and does not count, unless the peer is not reading either.
    const isUnread = inbox.isHeld || inbox.account.isWaiting;
    silentTicks = inbox.hasReceived || (isUnread && !outbox.isOverflowing) ? 0 : silentTicks + 1;
    inbox.hasReceived = false;
    if (silentTicks === SILENT_TICKS) options.timedOut();
  });
  return {
    cancel() {
      isCancelled = true;
      timers.forEach((timer) => timer.cancel());
    },
  };
}
