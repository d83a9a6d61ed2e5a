import type { IncomingMessage } from "node:http";
import type * as v from "valibot";
import { parseBody } from "../../broker/definitions/schemas.ts";
import { badRequest, HttpError } from "./errors.ts";

export const SMALL_BODY_BYTES = 2 ** 20;
/** For definitions and messages. */
export const LARGE_BODY_BYTES = 64 * 2 ** 20;

/** Takes any content type, as RabbitMQ does. An empty body counts as an empty object. */
export async function readBody<Body>(
  request: IncomingMessage,
  schema: v.GenericSchema<unknown, Body>,
  limit: number,
): Promise<Body> {
  return parseBody(schema, parseJson(await readBytes(request, limit)));
}

async function readBytes(request: IncomingMessage, limit: number): Promise<Buffer> {
  const tooLarge = (): Error => new HttpError(413, "payload_too_large", `the body may have at most ${limit} bytes`);
  if (Number(request.headers["content-length"]) > limit) throw tooLarge();
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
    length += chunk.length;
    if (length > limit) throw tooLarge();
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function parseJson(bytes: Buffer): unknown {
  let json: unknown;
  try {
    json = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes).trim() || "{}");
  } catch (error) {
    throw badRequest(`the body is not JSON in UTF-8: ${(error as Error).message}`);
  }
  if (typeof json !== "object" || json === null || Array.isArray(json))
    throw badRequest("the body is not a JSON object");
  return json;
}
