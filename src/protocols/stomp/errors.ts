/** What was wrong with a frame. After "syntax" or "limit" the rest of the stream cannot be read. */
export type Problem = "syntax" | "limit" | "unknown-command" | "missing-header" | "invalid-header" | "invalid-content";

interface Place {
  readonly command?: string;
  readonly header?: string;
  readonly cause?: unknown;
}

/** A frame, coming or going, breaks the protocol. */
export class FrameError extends Error {
  override readonly name = "FrameError";
  readonly problem: Problem;
  readonly command: string | undefined;
  readonly header: string | undefined;

  constructor(problem: Problem, reason: string, place: Place = {}) {
    super(describe(reason, place), "cause" in place ? { cause: place.cause } : undefined);
    this.problem = problem;
    this.command = place.command;
    this.header = place.header;
  }
}

/** A specification, or the handlers given for one, cannot work. */
export class SpecificationError extends Error {
  override readonly name = "SpecificationError";

  constructor(reason: string, place: Place = {}) {
    super(describe(reason, place));
  }
}

function describe(reason: string, { command, header }: Place): string {
  const subject = header === undefined ? reason : `header ${quote(header)} ${reason}`;
  return command === undefined ? subject : `${isCommandName(command) ? command : quote(command)}: ${subject}`;
}

export function isCommandName(text: string): boolean {
  return /^[A-Z][A-Z0-9_-]{0,63}$/.test(text);
}

/** Makes a peer's text short, and safe to put in a message or a log. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 80 ? `${text.slice(0, 80)}…` : text);
}

export function toError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}
