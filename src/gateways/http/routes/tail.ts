import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import * as v from "valibot";
import type { Access } from "../../../access/access.ts";
import { newId } from "../../../catalog/definitions.ts";
import type { TailedMessage, TailRequest } from "../../../management/browsing/tails.ts";
import { parseBody } from "../../../management/definitions/schemas.ts";
import { stringifyExactly } from "../../../protocols/amqp091/exact-json.ts";
import { sleep } from "../../../runtime/clock.ts";
import { checkMayWatch } from "../../../vhost/audit-rules.ts";
import type { TailedMessageJson, TailLineJson } from "../answers.ts";
import { asHttpError } from "../errors.ts";
import { filledFields, FILTER_PARAMETERS, filterFromQuery } from "../message-filter.ts";
import { type ApiCall, audit, route } from "../route.ts";
import { mapInSlices } from "../slices.ts";
import { BODY_PARAMETERS, bodyEntries, readableQueue, showCopy } from "./browsing.ts";
import { exchangeName } from "./exchanges.ts";

const POLL_MILLISECONDS = 100;
/** After so many polls an empty line is sent, so that nothing on the way takes the connection for idle. */
const POLLS_PER_KEEPALIVE = 100;

const querySchema = v.object(bodyEntries);

export const TAIL_ROUTES = [
  route({
    method: "GET",
    paths: ["queues/:vhost/:name/tail"],
    role: "management",
    summary: "Follow the messages that are routed to a queue, one line of JSON for each, and take none",
    parameters: { deliveries: "With `true`, its deliveries too", ...FILTER_PARAMETERS, ...BODY_PARAMETERS },
    handle: (call) => tail(call, "queue", call.part("name")),
  }),
  route({
    method: "GET",
    paths: ["exchanges/:vhost/:name/tail"],
    role: "management",
    summary: "Follow the messages that pass an exchange, one line of JSON for each, and take none",
    parameters: { ...FILTER_PARAMETERS, ...BODY_PARAMETERS },
    handle: (call) => tail(call, "exchange", exchangeName(call)),
  }),
];

/** The answer begins once all nodes are watching, and ends when the client leaves or with an `error` line. */
async function tail(call: ApiCall, kind: TailRequest["kind"], name: string): Promise<Response> {
  const { browser, response, vhost, clock } = call;
  const { truncate, encoding } = parseBody(querySchema, filledFields(call.query));
  const choice = { filter: filterFromQuery(call.query), includesDeliveries: call.flag("deliveries") };
  const request = { id: newId(), vhost: vhost.name, kind, name, bodyBytes: truncate, ...choice };
  authorise(call, request);
  browser.tails.checkRoom();
  audit(call, `${kind}.tailed`, { vhost: vhost.name, name });
  try {
    for (let polls = 0; !response.destroyed && !vhost.isClosed; polls++) {
      const batches = await browser.tails.poll(request);
      const access = authorise(call, request);
      if (polls === 0) response.writeHead(200, { "content-type": "application/x-ndjson", "x-accel-buffering": "no" });
      const seen = batches
        .flatMap(({ node, messages }) => messages.map((message) => ({ node, message })))
        // Nobody can bind to the default exchange, so the right to read it says nothing about its queues.
        .filter(({ message }) => name !== "" || access.allows("read", "queue", message.routingKey))
        .sort((left, right) => left.message.at - right.message.at);
      const lines = await mapInSlices(clock, seen, ({ node, message }) => line(showTailed(node, message, encoding)));
      for (const { node, skipped, isFirst } of batches) {
        if (skipped > 0 || (isFirst && polls > 0)) lines.push(line({ event: "skipped", node, count: skipped || null }));
      }
      if (polls % POLLS_PER_KEEPALIVE === 0) lines.push("\n");
      await write(response, lines.join(""));
      await sleep(clock, POLL_MILLISECONDS);
    }
    response.end(line({ event: "error", reason: "the vhost was deleted, or the broker is stopping" }));
  } catch (error) {
    const refusal = asHttpError(error);
    if (!response.headersSent) throw error;
    if (!refusal) vhost.context.logger.error({ error }, "a tail failed");
    response.end(line({ event: "error", reason: refusal?.message ?? "see the broker's log" }));
  } finally {
    void browser.tails.stop(request.id);
  }
  return RESPONSE_ALREADY_SENT;
}

/** Takes the rights of a consumer. They are checked at each poll, since the user may lose them. */
function authorise(call: ApiCall, { kind, name }: TailRequest): Access {
  const access = call.requester.enter(call.vhost);
  call.vhost.context.fence.check();
  access.check("read", kind, name);
  if (kind === "queue") readableQueue(call);
  else {
    access.checkEveryTopic("read", call.vhost.requireExchange(name));
    checkMayWatch(name, access, call.vhost.context.settings);
  }
  return access;
}

/** Resolves when the client has room for more, or has gone. */
async function write(response: ServerResponse, text: string): Promise<void> {
  if (text === "" || response.destroyed || response.write(text)) return;
  const waiting = new AbortController();
  await Promise.race(["drain", "close"].map((event) => once(response, event, waiting))).finally(() => waiting.abort());
}

function line(json: TailLineJson): string {
  return `${stringifyExactly(json)}\n`;
}

function showTailed(node: string, message: TailedMessage, encoding: "auto" | "base64"): TailedMessageJson {
  const { kind, at, queues, party } = message;
  const sender = { user: party?.user ?? null, connection: party?.connection ?? null };
  return { event: kind, at, node, queues, ...sender, ...showCopy(message, encoding) };
}
