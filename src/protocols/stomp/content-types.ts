/** How values of one media type become bytes. `charset` is the parameter of `content-type`, or "utf-8". */
export interface ContentType<Value = unknown> {
  decode(bytes: Uint8Array, charset: string): Value;
  encode(value: Value, charset: string): Uint8Array;
}

const utf8Encoder = new TextEncoder();
const utf8Decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export const text: ContentType<string> = {
  decode: (body, charset) =>
    (charset === "utf-8" ? utf8Decoder : new TextDecoder(charset, { fatal: true })).decode(body),
  encode(value, charset) {
    if (typeof value !== "string") throw new Error("it is neither a string nor a Uint8Array");
    return charset === "utf-8" || charset === "utf8" ? utf8Encoder.encode(value) : encodeLegacy(value, charset);
  },
};

export const bytes: ContentType<Uint8Array> = {
  decode: (body) => body,
  encode(value) {
    if (value instanceof Uint8Array) return value;
    throw new Error("it is not a Uint8Array");
  },
};

/** JSON. `check` gives the value its type: it returns the value, or throws. A schema library's parser fits. */
export function json<Value = unknown>(check = (value: unknown) => value as Value): ContentType<Value> {
  return {
    decode: (body, charset) => check(JSON.parse(text.decode(body, charset).replace(/^\uFEFF/, ""))),
    encode(value, charset) {
      check(value);
      return text.encode(JSON.stringify(value), charset);
    },
  };
}

/** The platform decodes many charsets but encodes only UTF-8. These are the ones whose bytes are the code units. */
function encodeLegacy(value: string, charset: string): Uint8Array {
  if (charset === "utf-16" || charset === "utf-16le" || charset === "utf-16be") {
    const units = charset === "utf-16" ? `\uFEFF${value}` : value;
    const view = new DataView(new ArrayBuffer(units.length * 2));
    for (let at = 0; at < units.length; at++) view.setUint16(at * 2, units.charCodeAt(at), charset !== "utf-16be");
    return new Uint8Array(view.buffer);
  }
  const highest = charset === "us-ascii" ? 0x7f : charset === "iso-8859-1" ? 0xff : undefined;
  if (highest === undefined) throw new Error(`text cannot be encoded as ${charset}; pass its bytes instead`);
  return Uint8Array.from(value, (character) => {
    if (character.charCodeAt(0) > highest) throw new Error(`${charset} has no ${JSON.stringify(character)}`);
    return character.charCodeAt(0);
  });
}
