import { pipeline } from "node:stream/promises";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { PAGE_BYTES } from "../../management/browsing/listing.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { found } from "./errors.ts";
import type { ApiCall } from "./route.ts";

/** Sends a message's body, which it gets from the queue's leader piece by piece. */
export async function sendBody({ browser, response }: ApiCall, queue: HostedQueue, id: string): Promise<Response> {
  const read = async (start: number) => found((await browser.readBodyPiece(queue, { id, start })) ?? undefined);
  const { piece: first, bodyLength } = await read(0);
  async function* pieces(): AsyncGenerator<Buffer> {
    yield Buffer.from(first, "base64");
    for (let start = PAGE_BYTES; start < bodyLength; start += PAGE_BYTES)
      yield Buffer.from((await read(start)).piece, "base64");
  }
  response.writeHead(200, {
    "content-type": "application/octet-stream",
    "content-length": bodyLength,
    "content-disposition": "attachment",
    "x-content-type-options": "nosniff",
  });
  // If the message goes meanwhile, the connection is closed short of the stated length, which tells the client.
  await pipeline(pieces, response).catch(() => {});
  return RESPONSE_ALREADY_SENT;
}
