export type Version = "1.0" | "1.1" | "1.2";

/** Headers as they travel: all text, with escapes undone. */
export type TextHeaders = Readonly<Record<string, string>>;

/** Takes one frame. `body` is undefined for a command that has no content. */
export type FrameSink = (command: string, headers: TextHeaders, body: Uint8Array | undefined) => void;

export const NUL = 0;
export const LF = 10;
export const CR = 13;
export const COLON = 58;
export const BACKSLASH = 92;
export const NO_BYTES: Uint8Array = new Uint8Array(0);

const NOTHING_INHERITED: object = Object.freeze(Object.create(null));

/**
 * An object on which "__proto__" and "constructor" are names like any other.
 * `Object.create(null)` would do too, but V8 makes that a hash table, which is several times slower.
 */
export function createHeaders<Value>(): Record<string, Value> {
  return Object.create(NOTHING_INHERITED);
}
