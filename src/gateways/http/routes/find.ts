import * as v from "valibot";
import type { Access } from "../../../access/access.ts";
import { type Filter, matchesAll } from "../../../management/browsing/filter.ts";
import { type MessageCopy, PAGE_BYTES } from "../../../management/browsing/listing.ts";
import { parseBody } from "../../../management/definitions/schemas.ts";
import { CURSOR_PATTERN } from "../../../queue/walk.ts";
import { BrokerError } from "../../../runtime/broker-error.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import type { FindingsJson, FoundMessageJson } from "../answers.ts";
import { badRequest } from "../errors.ts";
import { filledFields, filterFromQuery } from "../message-filter.ts";
import { type ApiCall, route, topologyOf } from "../route.ts";
import { mapInSlices } from "../slices.ts";
import { bodyEntries, limitSchema, PAGE_PARAMETERS, showCopy, showItem } from "./browsing.ts";

/** How long one request goes on searching before it answers with a `next`. */
const SEARCH_MILLISECONDS = 2000;

/** The states in the order in which a message passes them, so that one that moves on is still found. */
const STATES = [
  ["delayed", "delayed"],
  ["ready", "ready"],
  ["unacked", "unacked"],
  ["held", "heldDeadLetters"],
] as const;

/** A cursor is a queue's id, the index of a state, and perhaps a cursor within that state, with dots between. */
const cursorSchema = v.pipe(
  v.string(),
  v.transform((text) => text.split(".")),
  v.check(
    ([, state = "", within]) => /^[0-3]$/.test(state) && (within === undefined || CURSOR_PATTERN.test(within)),
    "it must be the 'next' of an earlier page",
  ),
  v.transform(([queueId, state, within]) => ({ queueId: queueId!, state: Number(state), within })),
);

const querySchema = v.object({ after: v.optional(cursorSchema), limit: limitSchema, ...bodyEntries });

export const FIND_ROUTES = [
  route({
    method: "GET",
    paths: ["find/:vhost"],
    role: "management",
    summary: "Search a vhost's queues, delayed exchanges and recent drops for messages",
    parameters: PAGE_PARAMETERS,
    handle: (call) => new VhostSearch(call).run(),
  }),
];

/** One page of a search. It goes through the queues in the order of their ids, and ends with the drops. */
class VhostSearch {
  readonly #call: ApiCall;
  readonly #access: Access;
  readonly #filter: Filter;
  readonly #query: v.InferOutput<typeof querySchema>;
  readonly #items: FoundMessageJson[] = [];
  readonly #unsearched: FindingsJson["unsearched"][number][] = [];
  #deadline = Infinity;
  #bytes = 0;

  constructor(call: ApiCall) {
    this.#call = call;
    this.#access = call.requester.enter(call.vhost);
    this.#filter = filterFromQuery(call.query);
    this.#query = parseBody(querySchema, filledFields(call.query));
    if (matchesAll(this.#filter))
      throw badRequest("say what to find: a message id, another property, a header, a routing key or a body");
  }

  async run(): Promise<FindingsJson> {
    const { vhost, clusterObserver, clock } = this.#call;
    const answer = { items: this.#items, unsearched: this.#unsearched };
    const reportsOn = await clusterObserver.observeByName("queue", { vhost: vhost.name, includesHidden: true });
    const queues = [...vhost.allQueues()]
      .filter(({ definition }) => definition.id >= (this.#query.after?.queueId ?? ""))
      .sort((left, right) => (left.definition.id < right.definition.id ? -1 : 1));
    this.#deadline = clock.now() + SEARCH_MILLISECONDS;
    for (const queue of queues) {
      const counts = reportsOn(vhost.name, queue.name).find(({ details }) => details !== null)?.details;
      const firstState = STATES.findIndex(([, count]) => counts?.[count]);
      try {
        if (!counts) throw new BrokerError("unavailable", "it has no leader, or its node is down");
        const next = firstState < 0 ? undefined : await this.#searchQueue(queue, firstState);
        if (next !== undefined) return { ...answer, next };
      } catch (error) {
        if (!(error instanceof BrokerError)) throw error;
        const [kind, name] = queue.resource;
        if (!queue.isGone) this.#unsearched.push({ kind, name, reason: error.message });
      }
    }
    await this.#searchDrops();
    return { ...answer, next: null };
  }

  /** Resolves to a cursor if the page is full. */
  async #searchQueue(queue: HostedQueue, firstState: number): Promise<string | undefined> {
    const { browser, clock } = this.#call;
    const { after, limit, truncate, encoding } = this.#query;
    const { id } = queue.definition;
    const name = this.#requireReadable(queue);
    const place = { queue: name, ...(name === null && { kept_by: queue.resource[1] }) };
    let { state: index, within } = after?.queueId === id ? after : { state: firstState, within: undefined };
    while (index < STATES.length) {
      const room = limit - this.#items.length;
      if (room === 0 || this.#bytes > PAGE_BYTES || clock.now() > this.#deadline)
        return [id, index, ...(within ? [within] : [])].join(".");
      const [state] = STATES[index]!;
      const request = { state, after: within, limit: room, filter: this.#filter, bodyBytes: truncate };
      const page = await browser.listMessages(queue, request);
      await mapInSlices(clock, page.items, (item) => {
        this.#bytes += item.body.length + item.properties.length;
        this.#items.push({ state, ...place, ...showItem(item, page.total, { state, encoding }) });
      });
      within = page.next ?? undefined;
      if (within === undefined) index++;
    }
    return undefined;
  }

  /** Makes the checks of browsing. Returns the queue's name, which a hidden one does not have. */
  #requireReadable(queue: HostedQueue): string | null {
    const [kind, name] = queue.resource;
    this.#access.check("read", kind, name);
    if (kind === "queue") return topologyOf(this.#call).useQueue(name).name;
    this.#access.checkEveryTopic("read", queue.vhost.requireExchange(name));
    return null;
  }

  /** A drop shows its headers, so it takes the rights of a consumer that could have got it. */
  #mayReadDrop(queue: string | null, { exchange: name, routingKey }: MessageCopy): boolean {
    if (queue !== null || name === "") return this.#access.allows("read", "queue", queue ?? routingKey);
    const exchange = this.#call.vhost.exchanges.get(name) ?? { name, routingType: "topic" };
    return this.#access.allows("read", "exchange", name) && this.#access.allowsTopic("read", exchange, routingKey);
  }

  async #searchDrops(): Promise<void> {
    const { browser, vhost, clock } = this.#call;
    const drops = await browser.findDrops({ vhost: vhost.name, filter: this.#filter });
    await mapInSlices(clock, drops, ({ reason, queue, droppedAt, ...copy }) => {
      if (!this.#mayReadDrop(queue, copy)) return;
      const message = showCopy(copy, this.#query.encoding);
      this.#items.push({ state: "dropped", queue, reason, dropped_at: droppedAt, ...message });
    });
  }
}
