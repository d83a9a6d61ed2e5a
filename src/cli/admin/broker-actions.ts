import { buffer } from "node:stream/consumers";
import type {
  ImportReportJson,
  MessageJson,
  NodeJson,
  OverviewJson,
  PublishedJson,
} from "../../gateways/http/answers.ts";
import { stringifyExactly } from "../../protocols/amqp091/exact-json.ts";
import { readDefinitions } from "../../server/configuration/files.ts";
import { path } from "./api.ts";
import { CommandFailure } from "./failure.ts";
import { type Action, givenProperties, parseInteger, parsePairs } from "./invocation.ts";
import { browse } from "./message-actions.ts";
import { asLines, note } from "./printing.ts";
import { writePrivateFile } from "./private-file.ts";
import { record, table } from "./tables.ts";

export const BROKER_ACTIONS = {
  status: async ({ api }) => {
    const overview = await api.get<OverviewJson>("overview");
    const nodes = await api.get<NodeJson[]>("nodes");
    const alarms = nodes.flatMap((node) => [
      ...(node.mem_alarm ? [`memory on ${node.name}`] : []),
      ...(node.disk_free_alarm ? [`disk on ${node.name}`] : []),
    ]);
    return record({
      product: overview.product_name,
      version: overview.product_version,
      cluster: overview.cluster_name,
      nodes: nodes.map(({ name, running }) => (running ? name : `${name} (down)`)),
      alarms,
      ...overview.object_totals,
      ready: overview.queue_totals?.messages_ready ?? 0,
      unacknowledged: overview.queue_totals?.messages_unacknowledged ?? 0,
    });
  },

  "definitions export": async ({ api, flags }, file?: string) => {
    const json = await api.get(path`definitions/${flags.vhost}`);
    const text = `${stringifyExactly(json, 2)}\n`;
    if (file === undefined) return { json, text };
    // An export holds password hashes, so only its owner may read the file.
    await writePrivateFile(file, text).catch((error: NodeJS.ErrnoException) => {
      throw new CommandFailure(`cannot write ${file} (${error.code}): check its folder, owner and permissions`);
    });
    return undefined;
  },
  "definitions import": async ({ api, flags }, file) => {
    const definitions = readDefinitions(file);
    const resource = path`definitions/${flags.vhost}`;
    // RabbitMQ ignores `dry_run`, and would really import, so check which broker this is.
    if ((await api.get<OverviewJson>("overview")).product_name !== "Leveret") {
      throw new CommandFailure("this broker is not Leveret: import with its own tools");
    }
    const query = `?report=true&dry_run=${flags.dryRun ?? false}&skip_unsupported=${flags.skipUnsupported ?? false}`;
    const report = await api.send<ImportReportJson>("POST", resource + query, definitions);
    const lines = [
      ...report.changes.map(({ action, subject }) => `${action} ${subject}`),
      ...report.notices.map((notice) => `note: ${notice}`),
      `${flags.dryRun ? "changes that an import would make" : "changes made"}: ${report.changes.length}`,
    ];
    return { json: report, text: asLines(lines) };
  },

  publish: async ({ api, vhost, flags }, key, body?: string) => {
    const headers = flags.header && parsePairs(flags.header);
    const properties = parsePairs(givenProperties(flags), String);
    const { routed, duplicate } = await api.send<PublishedJson>(
      "POST",
      path`exchanges/${vhost}/${flags.exchange || "amq.default"}/publish`,
      {
        routing_key: key,
        properties: { delivery_mode: flags.transient ? 1 : 2, headers, ...properties },
        payload: (body === undefined ? await buffer(process.stdin) : Buffer.from(body)).toString("base64"),
        payload_encoding: "base64",
      },
    );
    if (duplicate) {
      const places = duplicate.dropped_by.map(({ kind, name }) => `${kind} '${name}'`).join(", ");
      note(`dropped as a duplicate by ${places}${duplicate.kept_elsewhere ? ", and kept elsewhere" : ""}`);
    } else if (!routed) throw new CommandFailure(`no queue took the message with the routing key '${key}'`, "missing");
    return undefined;
  },
  get: async ({ api, vhost, flags }, queue) => {
    const base = path`queues/${vhost}/${queue}`;
    const count = parseInteger("--count", flags.count ?? "1");
    // Fetching and requeuing would mark the messages as redelivered.
    const messages: MessageJson[] = flags.ack
      ? await api.send<MessageJson[]>("POST", `${base}/get`, { count, ackmode: "ack_requeue_false", encoding: "auto" })
      : await browse(api, base, new URLSearchParams({ truncate: `${Number.MAX_SAFE_INTEGER}` }), count);
    if (messages.length === 0) throw new CommandFailure(`queue '${queue}' has no messages ready`, "missing");
    if (!flags.raw) return table(messages, ["exchange", "routing_key", "redelivered", "payload_encoding", "payload"]);
    const bodies = messages.map((each) =>
      Buffer.from(each.payload, each.payload_encoding === "base64" ? "base64" : "utf8"),
    );
    return { json: messages, text: Buffer.concat(bodies) };
  },
} satisfies Record<string, Action>;
