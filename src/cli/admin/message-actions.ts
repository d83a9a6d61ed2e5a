import { setTimeout as sleep } from "node:timers/promises";
import type {
  BrowsedMessageJson,
  DropJson,
  ExplanationJson,
  HopJson,
  JobJson,
  MessageJson,
  MessageListJson,
} from "../../gateways/http/answers.ts";
import { type Api, path } from "./api.ts";
import { CommandFailure } from "./failure.ts";
import {
  type Action,
  type Flags,
  givenProperties,
  type Invocation,
  type Output,
  parseInteger,
  parsePairs,
} from "./invocation.ts";
import { asLines } from "./printing.ts";
import { table } from "./tables.ts";

const POLL_MILLISECONDS = 500;
export const MAX_PAGE_ITEMS = 1000;
/** A table shows only the start of each body, which is enough to recognise it. */
const SHOWN_BODY_BYTES = 100;
const JOB_COLUMNS = ["id", "action", "status", "user", "total", "examined", "processed", "skipped", "error"] as const;

const OUTCOMES = {
  arrives: "",
  down: " (down)",
  refused: " (full: it refuses the message)",
  displaces: " (full: its oldest message makes room)",
};

export const MESSAGE_ACTIONS = {
  "messages list": (invocation, queue) => listMessages(invocation, queuePath(invocation, queue)),
  "messages redrive": (invocation, queue) => runJob(invocation, queuePath(invocation, queue), "redrive", "sent back"),
  "messages move": (invocation, queue, destination) => {
    const { toExchange, newRoutingKey } = invocation.flags;
    if (newRoutingKey !== undefined && !toExchange) throw new CommandFailure("--new-routing-key needs --to-exchange");
    const to = toExchange ? { exchange: destination, routing_key: newRoutingKey } : { queue: destination };
    return runJob(invocation, queuePath(invocation, queue), "redrive", "moved", to);
  },
  "messages delete": (invocation, queue) =>
    runJob(invocation, queuePath(invocation, queue), "messages/delete", "deleted"),

  "delayed list": (invocation, exchange) => listMessages(invocation, exchangePath(invocation, exchange), ["due_at"]),
  "delayed cancel": (invocation, exchange) =>
    runJob(invocation, exchangePath(invocation, exchange), "messages/delete", "cancelled"),
  "delayed release": (invocation, exchange) =>
    runJob(invocation, exchangePath(invocation, exchange), "messages/release", "released"),

  "jobs list": async ({ api, vhost }, queue) =>
    table(await api.get<JobJson[]>(path`queues/${vhost}/${queue}/jobs`), JOB_COLUMNS),
  "jobs cancel": async ({ api, vhost }, queue, id) => {
    const job = await api.send<JobJson>("DELETE", path`queues/${vhost}/${queue}/jobs/${id}`);
    return { ...table([job], JOB_COLUMNS), json: job };
  },

  explain: async ({ api, vhost, flags }, key) => {
    const resource = path`exchanges/${vhost}/${flags.exchange || "amq.default"}/explain`;
    const json = await api.send<ExplanationJson>("POST", resource, {
      routing_key: key,
      headers: parsePairs(flags.header),
    });
    const paths = json.queues.map(
      ({ path: hops, outcome }) => (hops[0]!.source || "amq.default") + hops.map(showHop).join("") + OUTCOMES[outcome],
    );
    const takers = json.queues.filter(({ outcome }) => outcome === "arrives" || outcome === "displaces");
    const reasons = new Set([...json.unmatched.map(({ reason }) => reason), ...(json.reason ? [json.reason] : [])]);
    return { json, text: asLines([...paths, ...reasons, `queues that would get the message: ${takers.length}`]) };
  },
  drops: async ({ api, flags }) => {
    const json = await api.get<DropJson[]>(path`drops/${flags.vhost}`);
    const rows = json.map((drop) => ({ ...drop, last_at: new Date(drop.last_at).toISOString() }));
    const columns = ["last_at", "vhost", "reason", "queue", "exchange", "routing_key", "count"] as const;
    const hasIds = json.some((drop) => drop.message_ids?.length);
    return { ...table(rows, hasIds ? [...columns, "message_ids"] : columns), json };
  },
} satisfies Record<string, Action>;

const queuePath = ({ vhost }: Invocation, name: string): string => path`queues/${vhost}/${name}`;
const exchangePath = ({ vhost }: Invocation, name: string): string => path`exchanges/${vhost}/${name}`;

/** Looks at up to `count` messages of the queue or exchange at `base`, page by page. */
export async function browse(
  api: Api,
  base: string,
  query: URLSearchParams,
  count: number,
): Promise<BrowsedMessageJson[]> {
  const items: BrowsedMessageJson[] = [];
  while (items.length < count) {
    query.set("limit", `${Math.min(count - items.length, MAX_PAGE_ITEMS)}`);
    const resource = `${base}/messages?${query.toString()}`;
    const page = await api.get<MessageListJson>(resource);
    items.push(...page.items);
    if (page.next === null) break;
    query.set("after", page.next);
  }
  return items;
}

async function listMessages({ api, flags }: Invocation, base: string, columns: "due_at"[] = []): Promise<Output> {
  const count = parseInteger("--count", flags.count ?? "50");
  const query = messageQuery(flags);
  if (flags.state !== undefined) query.set("state", flags.state);
  if (flags.from !== undefined) query.set("from", flags.from);
  const items = await browse(api, base, query, count);
  const rows = items.map((item) => ({
    ...item,
    due_at: typeof item.due_at === "number" && new Date(item.due_at).toISOString(),
    message_id: item.properties.message_id,
    ...lastDeath(item),
  }));
  const optional = (["message_id", "reason", "died_in"] as const).filter((name) => rows.some((row) => row[name]));
  const content = ["exchange", "routing_key", "payload_bytes", "payload_encoding", "payload"] as const;
  const place = items[0]?.offset === undefined ? "id" : "offset";
  return { ...table(rows, [place, ...columns, ...optional, ...content]), json: items };
}

/** Why and where a dead letter last died. */
export function lastDeath({ properties }: MessageJson): { reason: unknown; died_in: unknown } {
  const deaths = properties.headers?.["x-death"];
  const [last] = (Array.isArray(deaths) ? deaths : []) as ({ reason?: unknown; queue?: unknown } | null)[];
  return { reason: last?.reason, died_in: last?.queue };
}

/** The filter that the flags give, and how much of each body is shown. */
export function messageQuery(flags: Flags): URLSearchParams {
  const query = new URLSearchParams();
  for (const header of flags.header ?? []) query.append("header", header);
  for (const property of givenProperties(flags)) query.append("property", property);
  const given = {
    routing_key: flags.routingKey,
    body: flags.body,
    truncate: flags.json ? undefined : SHOWN_BODY_BYTES,
  };
  for (const [name, value] of Object.entries(given)) if (value !== undefined) query.set(name, `${value}`);
  return query;
}

/** A name alone matches any value. A name that is given twice would silently lose a condition, and choose too much. */
function conditionTable(conditions: readonly string[] = []): Record<string, string | null> {
  const pairs = new Map<string, string | null>();
  for (const [name = "", ...value] of conditions.map((condition) => condition.split("="))) {
    if (pairs.has(name)) throw new CommandFailure(`'${name}' is given twice`);
    pairs.set(name, value.length > 0 ? value.join("=") : null);
  }
  return Object.fromEntries(pairs);
}

/** Follows the job to its end. It goes on in the broker if this command is stopped. */
async function runJob(
  { api, flags }: Invocation,
  base: string,
  route: string,
  verb: string,
  to?: object,
): Promise<Output> {
  const conditions = { properties: conditionTable(givenProperties(flags)), headers: conditionTable(flags.header) };
  const filter = { routing_key: flags.routingKey, ...conditions, body: flags.body };
  let job = await api.send<JobJson>("POST", `${base}/${route}`, { state: flags.state, ids: flags.id, filter, to });
  while (job.status === "running") {
    process.stderr.write(`job ${job.id}: looked at ${job.examined} of ${job.total}, ${verb} ${job.processed}\n`);
    await sleep(POLL_MILLISECONDS);
    const { id } = job;
    const current = (await api.get<JobJson[]>(`${base}/jobs`)).find((each) => each.id === id);
    if (!current) throw new CommandFailure("the job ended when its node stopped leading: run the command again");
    job = current;
  }
  const outcome = `${verb}: ${job.processed}`;
  if (job.status !== "done") throw new CommandFailure(`${job.error ?? "the job was cancelled"} (${outcome})`);
  const skips = Object.entries(job.skip_reasons).map(([reason, count]) => `skipped, because ${reason}: ${count}`);
  return { json: job, text: asLines([outcome, ...skips]) };
}

function showHop({ via, destination, routing_key: key }: HopJson): string {
  return ` -[${key ?? via}]-> ${destination || "amq.default"}`;
}
