// Filters on a message's properties and application properties, from AMQP Filter Expressions 1.0.
import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Content } from "../amqp091/content.ts";
import { Cursor } from "./cursor.ts";
import { ProtocolError } from "./errors.ts";
import { isCompound } from "./field-values.ts";
import { MessageWriter } from "./message-writer.ts";
import { Section, Sections } from "./sections.ts";
import { encodeValue, entriesOf, itemsOf, list, readValue, textOf, typed, type Value, valueAt } from "./values.ts";

/** The fields of the properties section, in order. */
// oxfmt-ignore
const PROPERTY_NAMES = [
  "message-id", "user-id", "to", "subject", "reply-to", "correlation-id", "content-type", "content-encoding",
  "absolute-expiry-time", "creation-time", "group-id", "group-sequence", "reply-to-group-id",
];
const MAX_APPLICATION_PROPERTIES = 16;

/** Takes the map of each filter, and returns what `compileFilter` reads. Throws `ProtocolError` if one is not valid. */
export function encodeFilter(properties: Value = null, applicationProperties: Value = null): Buffer {
  for (const filter of [properties, applicationProperties]) {
    const given = typed(filter);
    if (filter !== null && (given?.type !== "map" || given.value.length !== entriesOf(filter).size))
      refuse("a filter on properties must be a map from their names");
    for (const [name, value] of entriesOf(filter)) {
      if (isCompound(value)) refuse(`the filter for '${name}' is not a simple value`);
      if (filter === properties && !PROPERTY_NAMES.includes(name)) refuse(`a message has no property '${name}'`);
    }
  }
  if (entriesOf(applicationProperties).size > MAX_APPLICATION_PROPERTIES)
    refuse(`a filter can name at most ${MAX_APPLICATION_PROPERTIES} application properties`);
  return encodeValue(list([properties, applicationProperties]));
}

/** The test sees a message as an AMQP 1.0 consumer does, whichever protocol published it. */
export function compileFilter(encoded: Buffer): (content: Content) => boolean {
  const [onProperties, onApplication] = itemsOf(readValue(Cursor.of(encoded))).map((filter) =>
    Array.from(entriesOf(filter), ([name, reference]) => ({ name, matches: matcherOf(reference) })),
  );
  const messageWriter = new MessageWriter();
  const sections = new Sections();
  const valueOf = (section: number): Value => (sections.has(section) ? valueAt(sections.at(section)) : null);
  return (content) => {
    const writer = new ByteWriter();
    messageWriter.write(writer, content, false);
    sections.scan(writer.block, 0, writer.length);
    const properties = onProperties!.length > 0 ? itemsOf(valueOf(Section.properties)) : [];
    if (!onProperties!.every(({ name, matches }) => matches(properties[PROPERTY_NAMES.indexOf(name)]))) return false;
    const own = entriesOf(onApplication!.length > 0 ? valueOf(Section.applicationProperties) : null);
    return onApplication!.every(({ name, matches }) => matches(own.get(name)));
  };
}

/** Null matches anything. Text that begins with `&p:` or `&s:` is a prefix or a suffix, and `&&` stands for `&`. */
function matcherOf(reference: Value): (value: Value | undefined) => boolean {
  const text = textOf(reference);
  if (reference === null) return () => true;
  if (text?.startsWith("&p:")) return (value) => textOf(value)?.startsWith(text.slice(3)) === true;
  if (text?.startsWith("&s:")) return (value) => textOf(value)?.endsWith(text.slice(3)) === true;
  if (text !== undefined) return (value) => textOf(value) === (text.startsWith("&&") ? text.slice(1) : text);
  const wanted = comparable(reference);
  return (value) => textOf(value) === undefined && comparable(value) === wanted;
}

/** Numbers are equal by value, whatever their types. */
function comparable(value: Value | undefined): unknown {
  const inner = typed(value)?.value ?? value;
  if (Buffer.isBuffer(inner)) return inner.toString("hex");
  return Number.isInteger(inner) ? BigInt(inner as number) : inner;
}

function refuse(problem: string): never {
  throw new ProtocolError("invalid-field", problem);
}
