import { MalformedError } from "../../bytes/byte-reader.ts";
import type { Content } from "./content.ts";
import { fieldName } from "./field-table.ts";
import { asInteger } from "./field-value.ts";

/** The header with a delivery's offset in its stream, and the argument that says where a consumer begins. */
export const OFFSET_HEADER = "x-stream-offset";
const NAME = fieldName(OFFSET_HEADER);

export function readOffsetHeader(content: Content): number | undefined {
  try {
    return asInteger(content.readHeader(NAME));
  } catch (error) {
    if (error instanceof MalformedError) return undefined;
    throw error;
  }
}
