// RabbitMQ 4 converts a message for a consumer of another protocol, and either way drops something: `subject` and the
// types of ids in AMQP 0-9-1, tables and arrays among the headers in AMQP 1.0. Neither tells which protocol published it.
// So messages are first previewed over AMQP 1.0 and given back, then taken over AMQP 0-9-1, and Leveret stores both forms.
import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { Block } from "../../../bytes/block.ts";
import { ByteWriter } from "../../../bytes/byte-writer.ts";
import { Content } from "../../../protocols/amqp091/content.ts";
import { Delivery } from "../../../protocols/amqp091-client/delivery.ts";
import { parseAs } from "../../../protocols/amqp10/composites.ts";
import { MessageWriter } from "../../../protocols/amqp10/message-writer.ts";
import { Projector } from "../../../protocols/amqp10/projection.ts";
import { Section, Sections } from "../../../protocols/amqp10/sections.ts";
import { described, itemsOf, numberOf, textOf, typed, type Value, valueAt } from "../../../protocols/amqp10/values.ts";
import { deathsAsHeader } from "./deaths.ts";

export const DELIVERY_COUNT = "x-delivery-count";
/** Leveret makes these annotations anew for each delivery, from the route and the headers. */
const DERIVED = new Set(["x-exchange", "x-routing-key", "x-opt-deaths", DELIVERY_COUNT]);
/** RabbitMQ closes the connection of an AMQP 0-9-1 consumer that it would have to send a header of one of these types. */
const FOREIGN_TYPES = new Set(["uuid", "char", "decimal32", "decimal64", "decimal128", "described"]);

/** What a message looked like over AMQP 1.0. */
export interface Preview {
  /** Its `fingerprintOf` in AMQP 0-9-1. */
  readonly fingerprint: string;
  /** Unset if AMQP 0-9-1 says all of it. */
  readonly envelope: Buffer | undefined;
  /** The size of a footer that RabbitMQ appends to the body in AMQP 0-9-1. The envelope has it too. */
  readonly footerBytes: number;
  /** As they were before the preview counted as a delivery. */
  readonly isRedelivered: boolean;
  readonly deliveryCount: number | undefined;
  /** The message itself, if its types show that it was published in AMQP 1.0 and cannot be read in 0-9-1. */
  readonly whole?: Delivery;
}

/** Covers only what no conversion changes: the route and the body. */
export function fingerprintOf(content: Content, body = content.readBody()): string {
  const { route, routeStart, routeLength } = content;
  return route.bytes.toString("latin1", routeStart, routeStart + routeLength) + hash("sha256", body, "base64");
}

export class PreviewReader {
  readonly #projector = new Projector();
  readonly #content = new Content();
  readonly #route = new ByteWriter();
  readonly #messages = new MessageWriter();
  readonly #converted = new ByteWriter();
  readonly #sections = new Sections();

  /** Throws as `Projector` does. */
  read(block: Block, start: number, end: number): Preview {
    const content = this.#content;
    this.#projector.project(content, block, start, end);
    const { exchange = "", routingKey = "" } = this.#projector.route ?? {};
    this.#route.length = this.#converted.length = 0;
    content.setRoute(exchange, routingKey, this.#route);

    const sections = this.#sections.scan(block, start, end);
    const header = parseAs("header", described(Section.header, valueOf(sections, Section.header) ?? EMPTY_LIST));
    const annotations = entriesIn(sections, Section.annotations);
    const isEncoded = sections.bodyKind > Section.data;
    const preview = {
      fingerprint: fingerprintOf(content, isEncoded ? block.bytes.subarray(sections.bodyStart, end) : undefined),
      footerBytes: isEncoded ? end - sections.bodyEnd : 0,
      isRedelivered: !header?.firstAcquirer,
      deliveryCount: numberOf(annotations.find(([name]) => textOf(name) === DELIVERY_COUNT)?.[1]),
    };

    const envelope = content.readEnvelope();
    if ([...annotations, ...entriesIn(sections, Section.applicationProperties)].some(([, value]) => isForeign(value))) {
      const whole = Object.assign(new Delivery(), content, { isRedelivered: preview.isRedelivered }).copy();
      whole.setEnvelope(Buffer.from(envelope));
      const deaths = annotations.find(([name]) => textOf(name) === "x-opt-deaths")?.[1];
      if (deaths) whole.editHeaders(new Map([["x-death", deathsAsHeader(deaths)]]));
      return { ...preview, envelope: undefined, whole };
    }

    const original = meaningOf(sections);
    content.envelopeLength = 0;
    this.#messages.write(this.#converted, content, false);
    const converted = meaningOf(sections.scan(this.#converted.block, 0, this.#converted.length));
    return { ...preview, envelope: isDeepStrictEqual(original, converted) ? undefined : Buffer.from(envelope) };
  }
}

const EMPTY_LIST: Value = { type: "list", value: [] };

function isForeign(value: Value): boolean {
  const each = typed(value);
  if (each?.type === "map") return each.value.flat().some(isForeign);
  if (each?.type === "list" || each?.type === "array") return each.value.some(isForeign);
  return each !== undefined && FOREIGN_TYPES.has(each.type);
}

function valueOf(sections: Sections, section: number): Value | undefined {
  return sections.has(section) ? valueAt(sections.at(section)) : undefined;
}

function entriesIn(sections: Sections, section: number): (readonly [Value, Value])[] {
  const value = typed(valueOf(sections, section));
  return value?.type === "map" ? [...value.value] : [];
}

/** All that a consumer can tell of a message beside its header and its body's bytes, however it is encoded. */
function meaningOf(sections: Sections): unknown {
  const properties = itemsOf(valueOf(sections, Section.properties));
  const published = entriesIn(sections, Section.annotations).filter(([name]) => !DERIVED.has(textOf(name) ?? ""));
  return [
    new Map(published.map(([name, value]) => [textOf(name) ?? name, value])),
    properties.slice(0, properties.findLastIndex((value) => value !== null) + 1),
    entriesIn(sections, Section.applicationProperties),
    valueOf(sections, Section.footer),
    sections.bodyKind,
    sections.bodyCount,
  ];
}
