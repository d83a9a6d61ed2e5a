import { isUtf8 } from "node:buffer";
import type { Block } from "../../bytes/block.ts";
import { ByteReader, MalformedError } from "../../bytes/byte-reader.ts";
import type { ByteWriter } from "../../bytes/byte-writer.ts";
import { AmqpError } from "./errors.ts";
import { decodeTable, EMPTY_TABLE, encodeTable, type FieldTable } from "./field-table.ts";
import { beginFrame, endFrame, FrameType } from "./frames.ts";
import { type Arguments, type ArgumentType, type Method, methodCode, type MethodName, METHODS } from "./methods.ts";

type Layout = readonly (readonly [key: string, type: ArgumentType])[];

const LAYOUTS = new Map<number, { name: MethodName; layout: Layout }>();
for (const name of Object.keys(METHODS) as MethodName[]) {
  LAYOUTS.set(methodCode(name), { name, layout: Object.entries(METHODS[name][2]) });
}

/** Decodes a method frame's payload. The result shares no memory with `block`. */
export function decodeMethod(block: Block, start: number, end: number): Method {
  if (end - start < 4) throw new AmqpError("FRAME_ERROR", "method frame is too short to name a method");
  const reader = new ByteReader(block, start, end);
  const code = reader.uint32();
  const known = LAYOUTS.get(code);
  if (!known) throw new AmqpError("COMMAND_INVALID", `unknown method ${code & 0xffff} of class ${code >>> 16}`);

  try {
    const method = readArguments(reader, known.name, known.layout);
    if (reader.remaining > 0) throw new MalformedError(`${reader.remaining} bytes follow its last argument`);
    return method;
  } catch (error) {
    if (error instanceof MalformedError)
      throw new AmqpError("FRAME_ERROR", `malformed ${known.name}: ${error.message}`);
    throw error;
  }
}

function readArguments(reader: ByteReader, name: MethodName, layout: Layout): Method {
  const method: Record<string, unknown> = { name };
  let bits = 0;
  let bitIndex = 0;
  for (const [key, type] of layout) {
    if (type === "bit") {
      if (bitIndex === 0) bits = reader.uint8();
      method[key] = ((bits >> bitIndex++) & 1) === 1;
    } else {
      bitIndex = 0;
      method[key] = readArgument(reader, key, type);
    }
  }
  return method as Method;
}

function readArgument(reader: ByteReader, key: string, type: Exclude<ArgumentType, "bit">): unknown {
  switch (type) {
    case "octet":
      return reader.uint8();
    case "short":
      return reader.uint16();
    case "long":
      return reader.uint32();
    case "longlong":
      return reader.uint64();
    case "shortstr":
      // A peer may have cut its reply text in the middle of a character.
      return key === "replyText" ? reader.shortText() : readName(reader);
    case "longstr":
      return Buffer.from(reader.longBytes());
    case "table":
      return decodeTable(Buffer.from(reader.longBytes()));
  }
}

/** Reads a short string that must be UTF-8, because two different names must never decode alike. */
export function readName(reader: ByteReader): string {
  const start = reader.position + 1;
  const name = reader.shortText();
  if (name.includes("\uFFFD") && !isUtf8(reader.block.bytes.subarray(start, reader.position))) {
    throw new MalformedError("a name is not valid UTF-8");
  }
  return name;
}

/** Appends a whole method frame. Arguments that are left out are zero, false or empty. */
export function writeMethod<Name extends MethodName>(
  writer: ByteWriter,
  channel: number,
  name: Name,
  values: Partial<Arguments<Name>> = {},
): void {
  const code = methodCode(name);
  const frame = beginFrame(writer, FrameType.method, channel);
  writer.uint32(code);
  let bitIndex = 0;
  for (const [key, type] of LAYOUTS.get(code)!.layout) {
    const value = (values as Record<string, unknown>)[key];
    if (type === "bit") {
      if (bitIndex === 0) writer.uint8(0);
      if (value === true) writer.block.bytes[writer.length - 1]! |= 1 << bitIndex;
      bitIndex++;
    } else {
      bitIndex = 0;
      writeArgument(writer, type, value);
    }
  }
  endFrame(writer, frame);
}

function writeArgument(writer: ByteWriter, type: Exclude<ArgumentType, "bit">, value: unknown): ByteWriter {
  switch (type) {
    case "octet":
      return writer.uint8(Number(value ?? 0));
    case "short":
      return writer.uint16(Number(value ?? 0));
    case "long":
      return writer.uint32(Number(value ?? 0));
    case "longlong":
      return writer.uint64(Number(value ?? 0));
    case "shortstr":
      return writer.shortText((value as string | undefined) ?? "");
    case "longstr":
      return writer.longBytes((value as Buffer | undefined) ?? Buffer.alloc(0));
    case "table":
      return writer.longBytes(encodeTable((value as FieldTable | undefined) ?? EMPTY_TABLE));
  }
}
