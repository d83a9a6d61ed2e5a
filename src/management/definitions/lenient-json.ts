import stripJsonComments from "strip-json-comments";

/**
 * `JSON.parse` that also takes comments and trailing commas, as RabbitMQ 3.10 does. They become spaces, so the position in
 * an error still holds. Only text that needs this pays for it.
 */
export function parseLenientJson(text: string, parse: (text: string) => unknown = JSON.parse): unknown {
  try {
    return parse(text);
  } catch {
    return parse(stripJsonComments(text, { trailingCommas: true }));
  }
}
