// An envelope is what must be put around a message's body to get back the AMQP 1.0 message that was published: a head,
// the map of message annotations, the bare message up to the body's bytes, and what follows them.
import { ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import type { Content } from "../amqp091/content.ts";
import { Cursor } from "./cursor.ts";
import { Section } from "./sections.ts";
import { readValue } from "./values.ts";

/**
 * Offsets in the head. The byte at `IS_SPLIT` is 1 if the body was several data sections. The head and length of each
 * then follow the bare message.
 */
export const ANNOTATIONS_LENGTH = 0;
export const BARE_LENGTH = 4;
export const IS_SPLIT = 8;
export const ENVELOPE_HEAD_BYTES = 9;

/** The `type` of a message whose body is not bytes, and so reaches other protocols as its encoded sections. */
export const ENCODED_BODY_TYPE = "amqp-1.0";

/** Throws `MalformedError` unless all that a delivery reads of the envelope can be read. */
export function checkEnvelope({ envelope, envelopeStart, envelopeLength, bodyLength }: Content): void {
  const reader = new ByteReader(envelope, envelopeStart, envelopeStart + envelopeLength);
  const [annotationsLength, bareLength, isSplit] = [reader.uint32(), reader.uint32(), reader.uint8()];
  const annotations = Cursor.of(reader.bytes(annotationsLength));
  if (annotationsLength > 0) readValue(annotations);
  if (annotations.position < annotationsLength) throw new MalformedError("bytes follow its annotations");
  const bare = Cursor.of(reader.bytes(bareLength));
  while (bare.position < bare.end && bare.descriptor() < Section.data) readValue(bare);
  let length = 0;
  for (let count = isSplit ? reader.uint32() : 0; count > 0; count--) {
    reader.longBytes();
    length += reader.uint32();
  }
  if (isSplit && length !== bodyLength) throw new MalformedError("its data sections do not add up to its body");
}
