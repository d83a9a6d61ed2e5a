import { once } from "node:events";
import { createInterface } from "node:readline";
import type {
  EventJson,
  FindingsJson,
  FoundMessageJson,
  NodeJson,
  TailedMessageJson,
  TailLineJson,
} from "../../gateways/http/answers.ts";
import { escapeControls } from "../../server/escaping.ts";
import { path } from "./api.ts";
import { CommandFailure, EXIT_CODES } from "./failure.ts";
import { type Action, type Flags, parseInteger } from "./invocation.ts";
import { lastDeath, MAX_PAGE_ITEMS, messageQuery } from "./message-actions.ts";
import { note } from "./printing.ts";
import { cell, table } from "./tables.ts";

export const TRACING_ACTIONS = {
  find: async ({ api, vhost, flags }) => {
    const count = parseCount(flags) ?? 50;
    const query = messageQuery(flags);
    const found: FoundMessageJson[] = [];
    let page: FindingsJson;
    do {
      query.set("limit", `${Math.min(count - found.length, MAX_PAGE_ITEMS)}`);
      page = await api.get(`${path`find/${vhost}`}?${query.toString()}`);
      found.push(...page.items);
      for (const { kind, name, reason } of page.unsearched) note(`${kind} '${name}' was not searched: ${reason}`);
      query.set("after", page.next ?? "");
    } while (page.next !== null && found.length < count);
    if (page.next !== null || found.length > count) note(`stopped after ${count}: --count shows more`);
    const json = found.slice(0, count);
    if (json.length === 0) {
      note(`no such message waits in vhost '${vhost}', or was lately dropped there`);
      return { json, text: "", exitCode: EXIT_CODES.missing };
    }
    const rows = json.map((item) => ({
      ...item,
      since: new Date(item.dropped_at ?? item.enqueued_at!).toISOString(),
      reason: item.reason ?? lastDeath(item).reason,
      message_id: item.properties.message_id,
      payload: item.state === "dropped" ? undefined : item.payload,
    }));
    const place = ["state", "queue", "id", "since", "reason"] as const;
    return { ...table(rows, [...place, "exchange", "routing_key", "message_id", "payload"]), json };
  },

  tail: async ({ api, vhost, flags }, queue = flags.queue) => {
    const { exchange, deliveries = false } = flags;
    if ((queue === undefined) === (exchange === undefined))
      throw new CommandFailure("name either a queue or, with --exchange, an exchange");
    if (deliveries && queue === undefined) throw new CommandFailure("--deliveries needs a queue");
    const [kind, name] = queue === undefined ? ["exchange", exchange || "amq.default"] : ["queue", queue];
    let left = parseCount(flags) ?? Infinity;
    const query = `?${messageQuery(flags).toString()}&deliveries=${deliveries}`;
    const response = await api.open("GET", path`${`${kind}s`}/${vhost}/${name}/tail` + query);
    note(`watching ${kind} '${name}' in vhost '${vhost}'`);
    try {
      for await (const text of createInterface({ input: response })) {
        if (text === "") continue;
        const line = JSON.parse(text) as TailLineJson;
        if (line.event === "error") throw new CommandFailure(line.reason);
        if (line.event === "skipped") {
          const gap =
            line.count === null ? "was not watched for a while" : `skipped ${line.count} messages: add a filter`;
          note(`node '${line.node}' ${gap}`);
          continue;
        }
        if (!process.stdout.write(`${flags.json ? text : showTailed(line)}\n`)) await once(process.stdout, "drain");
        if (--left === 0) return undefined;
      }
    } catch (error) {
      if (error instanceof CommandFailure || response.complete) throw error;
    } finally {
      response.destroy();
    }
    throw new CommandFailure("the connection to the broker was lost", "unreachable");
  },

  events: async ({ api, flags }) => {
    const given = Object.entries({ vhost: flags.vhost, event: flags.event });
    const query = new URLSearchParams(given.filter((pair): pair is [string, string] => pair[1] !== undefined));
    const json = (await api.get<EventJson[]>(`events?${query.toString()}`)).slice(0, parseCount(flags) ?? 50);
    for (const { name, running } of await api.get<NodeJson[]>("nodes"))
      if (!running) note(`node '${name}' is down, so its entries are missing: see its log`);
    const rows = json.toReversed().map(({ at, event, by, peer, via, vhost, node: _node, client: _client, ...rest }) => {
      const details = Object.entries(rest).map(([name, value]) => `${name}=${cell(value)}`);
      return { at: new Date(at).toISOString(), event, by, peer, via, vhost, details: details.join(" ") || undefined };
    });
    return { ...table(rows, ["at", "event", "by", "peer", "via", "vhost", "details"]), json };
  },
} satisfies Record<string, Action>;

function parseCount({ count }: Flags): number | undefined {
  const number = count === undefined ? undefined : parseInteger("--count", count);
  if (number !== undefined && number < 1) throw new CommandFailure("--count must be at least 1");
  return number;
}

function showTailed({ at, event, exchange, routing_key: key, queues, properties, payload }: TailedMessageJson): string {
  const route = `${cell(exchange || "amq.default")} -[${escapeControls(key)}]-> ${queues.length > 0 ? cell(queues) : "(no queue)"}`;
  const id = properties.message_id === undefined ? [] : [`id=${cell(properties.message_id)}`];
  return [new Date(at).toISOString(), event, route, ...id, cell(payload)].join("  ");
}
