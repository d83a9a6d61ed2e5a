import type { Socket } from "node:net";
import { Cost, perShare } from "../runtime/budget.ts";
import { acceptOthersFirst, type Clock } from "../runtime/clock.ts";

/**
 * The sockets that a listener has accepted and has yet to serve. The kernel holds only a few thousand connections, and
 * clients that find no room there try again ever more slowly. So a crowd is accepted first, and served in slices.
 */
export class Arrivals {
  readonly #clock: Clock;
  readonly #serve: (socket: Socket) => void;
  readonly #waiting: Socket[] = [];

  constructor(clock: Clock, serve: (socket: Socket) => void) {
    this.#clock = clock;
    this.#serve = serve;
  }

  /** The socket must be paused. */
  add(socket: Socket): void {
    acceptOthersFirst();
    if (this.#waiting.push(socket) === 1) this.#clock.soon(this.#serveSlice);
  }

  /** Returns the sockets that were waiting. */
  clear(): Socket[] {
    return this.#waiting.splice(0);
  }

  readonly #serveSlice = (): void => {
    const slice = this.#waiting.splice(0, perShare(Cost.connection));
    if (this.#waiting.length > 0) this.#clock.soon(this.#serveSlice);
    for (const socket of slice) this.#serve(socket);
  };
}
