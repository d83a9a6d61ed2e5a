import * as v from "valibot";
import { Block } from "../../../bytes/block.ts";
import { MalformedError } from "../../../bytes/byte-reader.ts";
import { checkChunks } from "../../../protocols/stream/chunks.ts";
import { MAX_TRACKED_NAMES } from "../../../stream/tracking.ts";
import { findStream } from "../../stream/streams.ts";
import type { ImportJson } from "../answers.ts";
import { badRequest, found } from "../errors.ts";
import { route } from "../route.ts";

/** A part is cut between chunks, so this leaves room for a very large one. */
const MAX_BODY_BYTES = 256 * 2 ** 20;

const offset = v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(2 ** 51));
const name = v.pipe(v.string(), v.maxBytes(255));
const isUint64 = (text: string): boolean => /^\d{1,20}$/.test(text) && BigInt(text) < 2n ** 64n;
const uint64 = v.pipe(v.string(), v.check(isUint64, "must be a whole number of 64 bits"));
const tracked = v.pipe(v.array(v.tuple([name, uint64])), v.maxLength(MAX_TRACKED_NAMES));

/** An import passes over permissions and can write any `user_id`, so it is for administrators. */
export const STREAM_IMPORT_ROUTES = [
  route({
    method: "GET",
    paths: ["queues/:vhost/:name/import"],
    role: "administrator",
    summary: "Show how far another broker's stream has been copied into this one",
    handle: async ({ vhost, part }): Promise<ImportJson> => ({
      state: await found(findStream(vhost, part("name"))).handle.ask({ kind: "import-state" }),
    }),
  }),
  route({
    method: "POST",
    paths: ["queues/:vhost/:name/import"],
    role: "administrator",
    summary: "Append the next part of another broker's stream, with its offsets and times. `leveret migrate` uses this",
    maxBodyBytes: MAX_BODY_BYTES,
    status: 200,
    body: v.object({ from: offset, to: offset, chunks: v.string(), mark: name, offsets: tracked, sequences: tracked }),
    async handle({ vhost, part, body }): Promise<ImportJson> {
      const { flow, settings } = vhost.context;
      const stream = found(findStream(vhost, part("name")));
      if (body.to < body.from) throw badRequest("'to' must not be below 'from'");
      try {
        checkChunks(new Block(Buffer.from(body.chunks, "base64")), body.from, body.to, settings.maxMessageBytes);
      } catch (error) {
        throw error instanceof MalformedError ? badRequest(error.message) : error;
      }
      await flow.awaitRoom();
      return { state: await stream.handle.ask({ kind: "import", ...body }) };
    },
  }),
];
