import type { Clock } from "./clock.ts";

/**
 * The order of the batched work at the end of a turn: queues dispatch to consumers, logs seal their entries, the
 * journal starts a write, publishers are sent their confirms, and sockets are written.
 */
export const Phase = { dispatch: 0, seal: 1, journal: 2, confirm: 3, write: 4 } as const;
type Phase = (typeof Phase)[keyof typeof Phase];

/** Work that runs once at the end of a turn, however often it was scheduled during it. */
export class Task {
  readonly #turn: Turn;
  readonly #phase: Phase;
  readonly #action: () => void;
  #isScheduled = false;

  constructor(turn: Turn, phase: Phase, action: () => void) {
    this.#turn = turn;
    this.#phase = phase;
    this.#action = action;
  }

  schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    this.#turn.add(this.#phase, this);
  }

  run(): void {
    this.#isScheduled = false;
    this.#action();
  }
}

/**
 * Batches a node's work by turn of the event loop: many frames are read, then each queue dispatches and seals one log
 * entry, the journal starts at most one sync, and each socket is written once. Tasks run by `Phase`, and within a phase
 * in the order in which they were scheduled.
 */
export class Turn {
  readonly clock: Clock;
  readonly #tasks: Task[][] = Object.values(Phase).map(() => []);
  #isRequested = false;
  #now = 0;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  /** The time, read once per turn, so a message cannot expire between its publish and that turn's dispatch. */
  get now(): number {
    if (this.#now === 0) {
      this.#now = this.clock.now();
      this.#request();
    }
    return this.#now;
  }

  add(phase: Phase, task: Task): void {
    this.#tasks[phase]!.push(task);
    this.#request();
  }

  /** Runs the scheduled work now. A task scheduled for a phase that has begun waits for the next turn. */
  finish(): void {
    for (let phase = 0; phase < this.#tasks.length; phase++) {
      const tasks = this.#tasks[phase]!;
      if (tasks.length === 0) continue;
      this.#tasks[phase] = [];
      this.#runAll(phase, tasks);
    }
    this.#now = 0;
  }

  /**
   * An exception ends the turn at once, so that `leveret serve` stops before it confirms half-done work. A program that
   * embeds the broker may survive it, and then the tasks that had not run yet do so in the next turn.
   */
  #runAll(phase: number, tasks: readonly Task[]): void {
    let next = 0;
    try {
      while (next < tasks.length) tasks[next++]!.run();
    } catch (error) {
      this.#tasks[phase] = [...tasks.slice(next), ...this.#tasks[phase]!];
      this.#now = 0;
      throw error;
    }
  }

  #request(): void {
    if (this.#isRequested) return;
    this.#isRequested = true;
    this.clock.soon(this.#finishRequested);
  }

  readonly #finishRequested = (): void => {
    try {
      this.finish();
    } finally {
      this.#isRequested = false;
      if (this.#tasks.some((tasks) => tasks.length > 0)) this.#request();
    }
  };
}
