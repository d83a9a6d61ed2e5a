import type * as v from "valibot";
import { parseLenientJson } from "../../management/definitions/lenient-json.ts";
import { parseBody } from "../../management/definitions/schemas.ts";
import { parseExactly } from "../../protocols/amqp091/exact-json.ts";
import { badRequest } from "./errors.ts";
import type { RequestInput } from "./request-input.ts";

export const SMALL_BODY_BYTES = 2 ** 20;
/** For definitions and messages. */
export const LARGE_BODY_BYTES = 64 * 2 ** 20;

/** Takes any content type, as RabbitMQ does. */
export async function readBody<Body>(
  input: RequestInput,
  schema: v.GenericSchema<unknown, Body>,
  { maxBodyBytes = SMALL_BODY_BYTES, refusesEmptyBody = false, takesUpload = false },
): Promise<Body> {
  const bytes = await input.read(maxBodyBytes);
  const isUpload = takesUpload && /^multipart\/form-data\b/i.test(input.contentType);
  return parseBody(
    schema,
    parseJson(isUpload ? await uploadedFile(bytes, input.contentType) : bytes, refusesEmptyBody),
  );
}

async function uploadedFile(bytes: Buffer, contentType: string): Promise<Buffer> {
  const form = await new Response(bytes, { headers: { "content-type": contentType } }).formData().catch(() => {
    throw badRequest("the body is not the multipart form that its content type says");
  });
  const file = form.get("file");
  if (file === null) throw badRequest("the form has no field named 'file'");
  return typeof file === "string" ? Buffer.from(file) : Buffer.from(await file.arrayBuffer());
}

function parseJson(bytes: Buffer, refusesEmpty: boolean): unknown {
  let json: unknown;
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes).trim();
    if (text === "" && refusesEmpty) throw new Error("it is empty");
    json = parseLenientJson(text || "{}", parseExactly);
  } catch (error) {
    throw badRequest(`the body is not JSON in UTF-8: ${(error as Error).message}`);
  }
  if (typeof json !== "object" || json === null || Array.isArray(json))
    throw badRequest("the body is not a JSON object");
  return json;
}
