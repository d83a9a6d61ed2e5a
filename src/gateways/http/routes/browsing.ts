import { isUtf8 } from "node:buffer";
import * as v from "valibot";
import type { Destination } from "../../../management/browsing/destination.ts";
import { matchesAll } from "../../../management/browsing/filter.ts";
import type { JobReport, JobRequest } from "../../../management/browsing/job.ts";
import type { ListedMessage, MessageCopy } from "../../../management/browsing/listing.ts";
import { listOf, nameSchema, parseBody, shortText } from "../../../management/definitions/schemas.ts";
import { Message } from "../../../queue/message.ts";
import { CURSOR_PATTERN, ID_PATTERN, type MessageState, STATE_FILTERS } from "../../../queue/walk.ts";
import type { StreamStart } from "../../../stream/reading.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import { parseStart, START_FORMS } from "../../../vhost/stream-start.ts";
import type { BrowsedMessageJson, JobJson, MessageCountJson, MessageJson, MessageListJson } from "../answers.ts";
import { badRequest, found } from "../errors.ts";
import { sendBody } from "../message-download.ts";
import { filledFields, FILTER_PARAMETERS, filterFromJson, filterFromQuery, filterSchema } from "../message-filter.ts";
import { wholeNumber } from "../message-properties.ts";
import { type ApiCall, type Route, route, topologyOf } from "../route.ts";
import { mapInSlices } from "../slices.ts";
import { showMessage } from "./messages.ts";

const MAX_LIMIT = 1000;
const MAX_IDS = 10_000;

/** How a message's body is shown. */
export const bodyEntries = {
  truncate: v.optional(wholeNumber(Number.MAX_SAFE_INTEGER), 50_000),
  encoding: v.optional(v.picklist(["auto", "base64"]), "auto"),
};
export const limitSchema = v.optional(v.pipe(wholeNumber(MAX_LIMIT), v.minValue(1)), 50);

const pageSchema = v.object({
  state: v.picklist(Object.keys(STATE_FILTERS) as MessageState[]),
  after: v.optional(v.pipe(v.string(), v.regex(CURSOR_PATTERN, "it must be the 'next' of an earlier page"))),
  limit: limitSchema,
  from: v.optional(v.string()),
  ...bodyEntries,
});

const idSchema = v.pipe(v.string(), v.regex(ID_PATTERN, "it is not a message's id"));
const asOfSchema = v.optional(wholeNumber(Number.MAX_SAFE_INTEGER));
const countSchema = v.object({ state: pageSchema.entries.state, after: pageSchema.entries.after, as_of: asOfSchema });

// Unknown keys are refused, because ignoring a misspelt filter would choose every message.
export const deleteSchema = v.strictObject({
  state: v.optional(v.picklist(["ready", "held", "delayed"]), "ready"),
  ids: v.optional(v.pipe(listOf(idSchema), v.maxLength(MAX_IDS))),
  filter: v.optional(filterSchema),
  as_of: asOfSchema,
});

type Choice = v.InferOutput<typeof deleteSchema>;

const redriveSchema = v.strictObject({
  ...deleteSchema.entries,
  to: v.optional(
    v.union(
      [
        nameSchema,
        v.strictObject({ queue: nameSchema }),
        v.strictObject({ exchange: shortText, routing_key: v.optional(shortText) }),
      ],
      "it must have 'queue', or else 'exchange' and perhaps 'routing_key'",
    ),
  ),
});

export const BODY_PARAMETERS = {
  truncate: "The most bytes shown of each body: 50000 unless given",
  encoding: "`auto` (the default) or `base64`",
};

export const PAGE_PARAMETERS = {
  after: "The `next` of the page before",
  limit: `The most items in a page: 50 unless given, and at most ${MAX_LIMIT}`,
  ...FILTER_PARAMETERS,
  ...BODY_PARAMETERS,
};

export const BROWSING_ROUTES = [
  route({
    method: "GET",
    paths: ["queues/:vhost/:name/messages"],
    role: "management",
    summary: "Look at a queue's messages, and change nothing",
    parameters: {
      state: "`ready` (the default), `unacked`, `delayed` or `held`",
      from: `In a stream, where to begin: ${START_FORMS}`,
      ...PAGE_PARAMETERS,
    },
    handle: (call) => showPage(call, readableQueue(call), "ready"),
  }),
  route({
    method: "POST",
    paths: ["queues/:vhost/:name/redrive"],
    role: "management",
    summary: "Send dead letters back to the queues that they died in, or move messages elsewhere",
    body: redriveSchema,
    handle: (call) => startJob(call, readableQueue(call), { ...call.body, to: destinationOf(call.body.to) }),
  }),
  route({
    method: "POST",
    paths: ["queues/:vhost/:name/messages/delete"],
    role: "management",
    summary: "Delete chosen messages",
    body: deleteSchema,
    handle(call) {
      const queue = readableQueue(call);
      if (choosesSome(call.body)) return startJob(call, queue, call.body);
      throw badRequest("choose the messages with 'ids' or 'filter'. To delete all of them, purge the queue");
    },
  }),
  ...readingRoutes("queues/:vhost/:name", readableQueue, "ready"),
  ...jobRoutes("queues/:vhost/:name", readableQueue),
];

export function readingRoutes(base: string, find: (call: ApiCall) => HostedQueue, usualState: MessageState): Route[] {
  return [
    route({
      method: "GET",
      paths: [`${base}/messages/count`],
      role: "management",
      summary: "Count the messages that match",
      parameters: {
        state: `\`${usualState}\` unless given`,
        after: "The `next` of the count before",
        as_of: "The `as_of` of the count before",
        ...FILTER_PARAMETERS,
      },
      async handle(call): Promise<MessageCountJson> {
        const queue = find(call);
        const {
          state,
          after,
          as_of: asOf,
        } = parseBody(countSchema, { state: usualState, ...filledFields(call.query) });
        const result = await call.browser.countMessages(queue, {
          state,
          after,
          asOf,
          filter: filterFromQuery(call.query),
        });
        return { count: result.count, next: result.next, as_of: result.asOf };
      },
    }),
    route({
      method: "GET",
      paths: [`${base}/messages/:id/body`],
      role: "management",
      summary: "Download one message's body, whole",
      handle: (call) => sendBody(call, find(call), parseBody(idSchema, call.part("id"))),
    }),
  ];
}

export function jobRoutes(base: string, find: (call: ApiCall) => HostedQueue): Route[] {
  return [
    route({
      method: "GET",
      paths: [`${base}/jobs`],
      role: "management",
      summary: "List the running and recent jobs on its messages",
      isList: true,
      handle: async (call) => (await call.browser.listJobs(find(call), {})).map(showJob),
    }),
    route({
      method: "GET",
      paths: [`${base}/jobs/:id`],
      role: "management",
      summary: "Show a job's progress",
      handle: (call) => findJob(call, find(call), {}),
    }),
    route({
      method: "DELETE",
      paths: [`${base}/jobs/:id`],
      role: "management",
      summary: "Cancel a job",
      status: 200,
      event: "job.cancelled",
      handle: (call) => findJob(call, find(call), { cancel: call.part("id") }),
    }),
  ];
}

export async function showPage(call: ApiCall, queue: HostedQueue, usualState: MessageState): Promise<MessageListJson> {
  const query = parseBody(pageSchema, { state: usualState, ...filledFields(call.query) });
  const { state, after, from, limit, truncate } = query;
  const start = from === undefined ? undefined : startOf(from, call.clock.now());
  const filter = filterFromQuery(call.query);
  const page = await call.browser.listMessages(queue, { state, after, start, limit, filter, bodyBytes: truncate });
  const items = await mapInSlices(call.clock, page.items, (item) => showItem(item, page.total, query));
  return { ...page, items };
}

function startOf(text: string, now: number): StreamStart {
  if (/^\d+$/.test(text)) return { offset: Number(text) };
  const start = /^\d{4}-\d\d-\d\d/.test(text) && Date.parse(text) ? { time: Date.parse(text) } : parseStart(text, now);
  if (start !== undefined) return start;
  throw badRequest(`'from' must be ${START_FORMS}. A time is written as in 2030-01-31T12:00Z`);
}

/** Finds the queue in the path, with the same permission checks as `basic.get`. */
export function readableQueue(call: ApiCall): HostedQueue {
  const name = call.part("name");
  call.requester.enter(call.vhost).check("read", "queue", name);
  return topologyOf(call).useQueue(name);
}

function destinationOf(to: v.InferOutput<typeof redriveSchema>["to"]): Destination {
  if (to === undefined) return "origin";
  if (typeof to === "string") return { queue: to };
  return "queue" in to
    ? to
    : { exchange: to.exchange === "amq.default" ? "" : to.exchange, routingKey: to.routing_key };
}

export function choosesSome({ ids, filter, as_of: asOf }: Omit<Choice, "state">): boolean {
  return ids !== undefined || asOf !== undefined || !matchesAll(filterFromJson(filter));
}

export async function startJob(
  { browser, requester }: ApiCall,
  queue: HostedQueue,
  { filter: given, as_of: asOf, ...request }: Choice & Pick<JobRequest, "to" | "isRelease">,
): Promise<JobJson> {
  const filter = filterFromJson(given);
  return showJob(
    await browser.startJob(queue, { user: requester.user, actor: requester.actor, ...request, filter, asOf }),
  );
}

async function findJob(call: ApiCall, queue: HostedQueue, request: { cancel?: string }): Promise<JobJson> {
  const jobs = await call.browser.listJobs(queue, request);
  return showJob(found(jobs.find(({ id }) => id === call.part("id"))));
}

function showJob({ skipped, startedAt, finishedAt, ...rest }: JobReport): JobJson {
  return {
    ...rest,
    skipped: Object.values(skipped).reduce((sum, count) => sum + count, 0),
    skip_reasons: skipped,
    started_at: startedAt,
    finished_at: finishedAt,
  };
}

export function showItem(
  item: ListedMessage,
  total: number,
  { state, encoding }: Pick<v.InferOutput<typeof pageSchema>, "state" | "encoding">,
): BrowsedMessageJson {
  return {
    id: item.id,
    offset: item.offset,
    ...showCopy(item, encoding),
    message_count: Math.max(0, total - 1),
    enqueued_at: item.enqueuedAt,
    expires_at: state === "delayed" ? null : item.deadline,
    due_at: state === "delayed" ? item.deadline : null,
  };
}

export function showCopy(copy: MessageCopy, encoding: "auto" | "base64"): MessageJson {
  const body = Buffer.from(copy.body, "base64");
  const message = new Message();
  message.setRoute(copy.exchange, copy.routingKey);
  message.setProperties(Buffer.from(copy.properties, "base64"));
  message.setBody(encoding === "auto" && body.length < copy.bodyLength ? withWholeCharacters(body) : body);
  return { ...showMessage(message, { encoding }), redelivered: copy.isRedelivered, payload_bytes: copy.bodyLength };
}

/**
 * Truncating can split a UTF-8 character. Drop the partial one, so that the body is still shown as text, not base64.
 */
function withWholeCharacters(start: Buffer): Buffer {
  const cuts = [0, 1, 2, 3].filter((cut) => cut < start.length).map((cut) => start.subarray(0, start.length - cut));
  return cuts.find(isUtf8) ?? start;
}
