import type { Logger } from "../../../src/runtime/logger.ts";
import { type Core, openCore } from "../../../src/server/core.ts";
import { type Settings, withDefaults } from "../../../src/server/settings.ts";
import { ProcessClock, SimulatedClock } from "./clock.ts";
import { SimulatedDisk } from "./disk.ts";
import { SimulatedPersistence } from "./persistence.ts";
import type { Random } from "./random.ts";

/** A simulated computer that runs one node at a time. Nothing happens on it unless `clock` is run. */
export class Machine {
  readonly clock: SimulatedClock;
  readonly disk: SimulatedDisk;
  readonly persistence: SimulatedPersistence;
  readonly logs: { level: string; message: string; fields: Record<string, unknown> }[] = [];
  /** The clock of the latest process. */
  process: ProcessClock;
  readonly #settings: Settings;

  constructor(random: Random, settings: Partial<Settings>, clock = new SimulatedClock()) {
    this.clock = clock;
    this.disk = new SimulatedDisk(random);
    this.persistence = new SimulatedPersistence(random);
    this.process = new ProcessClock(clock);
    this.#settings = withDefaults(settings);
  }

  /** The fields of every report of damage so far. */
  get damage(): Record<string, unknown>[] {
    return this.logs.filter(({ message }) => message === "stored data is damaged").map(({ fields }) => fields);
  }

  /** Kills the process, if there is one, and starts another. */
  start(): Promise<Core> {
    this.process.kill();
    const clock = (this.process = new ProcessClock(this.clock));
    const record = (level: string) => (fields, message) => void this.logs.push({ level, message, fields });
    const logger: Logger = { debug() {}, info: record("info"), warn: record("warn"), error: record("error") };
    const openPersistence = () => this.persistence.mount(clock);
    return openCore(this.#settings, { clock, logger, disk: this.disk.mount(clock), openPersistence });
  }

  cutPower(): void {
    this.process.kill();
    this.disk.cutPower();
  }
}
