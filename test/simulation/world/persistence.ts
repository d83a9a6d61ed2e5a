import type { Persistence } from "../../../src/catalog/local-store.ts";
import type { Clock } from "../../../src/runtime/clock.ts";
import { sleep } from "./clock.ts";
import { systemError } from "./disk.ts";
import type { Random } from "./random.ts";

/** Definitions that outlive a simulated process. A write that a crash interrupts happens whole or not at all. */
export class SimulatedPersistence {
  readonly rows = new Map<string, string>();
  failureRate = 0;
  readonly #random: Random;

  constructor(random: Random) {
    this.#random = random;
  }

  mount(clock: Clock): Persistence {
    return {
      readAll: async () => new Map(this.rows),
      write: async (operations) => {
        await sleep(clock, this.#random.fraction());
        if (this.#random.chance(this.failureRate)) throw systemError("EIO");
        for (const { key, value } of operations) {
          if (value === undefined) this.rows.delete(key);
          else this.rows.set(key, value);
        }
        await sleep(clock, this.#random.fraction());
      },
      close: async () => {},
    };
  }
}
