export const EXIT_CODES = { refused: 1, unreachable: 2, unauthorised: 3, missing: 4 } as const;

/** A command could not do its job, for a reason that its user can mend. */
export class CommandFailure extends Error {
  override readonly name = "CommandFailure";
  readonly exitCode: number;

  constructor(message: string, kind: keyof typeof EXIT_CODES = "refused") {
    super(message);
    this.exitCode = EXIT_CODES[kind];
  }
}
