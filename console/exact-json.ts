declare global {
  interface JSON {
    rawJSON(text: string): object;
  }
}

const LONG_INTEGER = /(?<![.\d])\d{16}/;

/** `JSON.parse`, except that an integer too long for a number is kept as it is written, for `JSON.stringify` to repeat. */
export function parseExactly(text: string): unknown {
  return JSON.parse(text, LONG_INTEGER.test(text) ? keepDigits : undefined);
}

function keepDigits(_name: string, value: unknown, context?: { source: string }): unknown {
  return typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? JSON.rawJSON(context!.source) : value;
}
