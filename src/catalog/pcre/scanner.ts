import { toByteString } from "./byte-sets.ts";

/** A pattern that PCRE would refuse, or that cannot be run here with the meaning that it has there. */
export class PatternError extends Error {}

/** A position in a pattern, which is read byte by byte. */
export class Scanner {
  /** Between `\Q` and `\E`, where every byte stands for itself. */
  isQuoting = false;
  readonly #text: string;
  #position = 0;

  constructor(source: string) {
    this.#text = toByteString(source);
  }

  get isAtEnd(): boolean {
    return this.#position === this.#text.length;
  }

  /** Moves past `token` if it comes next and is not quoted. `token` must be sticky. */
  take(token: RegExp): RegExpExecArray | undefined {
    token.lastIndex = this.#position;
    const match = this.isQuoting ? null : token.exec(this.#text);
    if (match) this.#position = token.lastIndex;
    return match ?? undefined;
  }

  takeByte(): number {
    return this.#text.charCodeAt(this.#position++);
  }

  /** Moves past any `\Q` and `\E` that come next. */
  skipQuoteMarks(): void {
    for (;;) {
      if (this.#text.startsWith("\\E", this.#position)) this.isQuoting = false;
      else if (!this.isQuoting && this.#text.startsWith("\\Q", this.#position)) this.isQuoting = true;
      else return;
      this.#position += 2;
    }
  }
}

export function refuse(problem: string): never {
  throw new PatternError(problem);
}
