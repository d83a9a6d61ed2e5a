// The requests of the management link, which are modelled on HTTP.
import { hash } from "node:crypto";
import { PermissionError } from "../../access/access.ts";
import { loadTable } from "../../catalog/definitions.ts";
import { InequivalentError } from "../../catalog/equivalence.ts";
import { EMPTY_TABLE, type FieldTable } from "../../protocols/amqp091/field-table.ts";
import { field, tableFingerprint } from "../../protocols/amqp091/field-value.ts";
import { decodeName, encodeName } from "../../protocols/amqp10/addresses.ts";
import { fromTable, toTable } from "../../protocols/amqp10/field-values.ts";
import {
  array,
  entriesOf,
  list,
  mapOf,
  textOf,
  typed,
  uint,
  ulong,
  type Value,
} from "../../protocols/amqp10/values.ts";
import { BrokerError, type ErrorKind } from "../../runtime/broker-error.ts";
import type { Client } from "../../session/client.ts";
import { DIRECT_REPLY_QUEUE } from "../../session/direct-reply.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { BindingRequest } from "../../vhost/topology.ts";

export interface Request {
  readonly method: string;
  readonly target: string;
  readonly body: Value;
}

export interface Reply {
  readonly status: number;
  readonly body?: Value;
}

interface Requester {
  readonly client: Client;
  renewToken(token: Buffer): Promise<void>;
}

type Ends = Omit<BindingRequest, "arguments">;

const NO_CONTENT: Reply = { status: 204 };
const STATUSES: Partial<Record<ErrorKind, number>> = {
  "not-found": 404,
  "access-refused": 403,
  "not-allowed": 403,
  unavailable: 503,
};

export async function answerRequest(requester: Requester, request: Request): Promise<Reply> {
  try {
    return await requester.client.access.whenDecided(() => route(requester, request));
  } catch (error) {
    if (!(error instanceof BrokerError) || error.kind === "disconnect") throw error;
    // A lack of permission ends the session. Other refusals only get a status.
    if (error instanceof PermissionError) throw error;
    const isBinding = request.target.startsWith("/bindings") && error.kind === "not-found";
    const status = error instanceof InequivalentError ? 409 : isBinding ? 400 : (STATUSES[error.kind] ?? 400);
    return { status, body: error.message };
  }
}

async function route(requester: Requester, { method, target, body }: Request): Promise<Reply> {
  const { client } = requester;
  const [path = "", query = ""] = target.split("?");
  const [, kind, name = "", ...rest] = path.split("/");
  const shape = [kind, ...(path.split("/").length > 2 ? [kind === "auth" ? name : "*"] : []), ...rest].join("/");
  switch (`${method} ${shape}`) {
    case "GET queues/*":
      return showNamedQueue(client, nameIn(name));
    case "PUT queues/*":
      return declareQueue(client, nameIn(name), body);
    case "DELETE queues/*":
      return counted(await client.topology.deleteQueue(nameIn(name), { ifUnused: false, ifEmpty: false }));
    case "DELETE queues/*/messages":
      return counted(await client.topology.purgeQueue(nameIn(name)));
    case "PUT exchanges/*":
      return declareExchange(client, exchangeIn(name), body);
    case "DELETE exchanges/*":
      await client.topology.deleteExchange(exchangeIn(name), { ifUnused: false });
      return NO_CONTENT;
    case "POST bindings":
      return bind(client, body);
    case "GET bindings":
      return listBindings(client, endsIn(new URLSearchParams(query)));
    case "DELETE bindings/*":
      return unbind(
        client,
        new URLSearchParams(name.replaceAll("+", "%2B").replaceAll("&", "%26").replaceAll(";", "&")),
      );
    case "PUT auth/tokens":
      return renewToken(requester, body);
    default:
      throw badRequest(`unknown request '${method} ${target}'`);
  }
}

async function declareQueue(client: Client, name: string, body: Value): Promise<Reply> {
  const given = new Body(body, ["durable", "exclusive", "auto_delete", "arguments"]);
  const isNew = !client.vhost.findQueue(name);
  const queue = await client.declareQueue(name, {
    durable: given.flag("durable", true),
    exclusive: given.flag("exclusive"),
    autoDelete: given.flag("auto_delete"),
    arguments: given.arguments,
  });
  return { status: isNew ? 201 : 200, body: await showQueue(queue) };
}

async function showNamedQueue({ vhost, topology }: Client, name: string): Promise<Reply> {
  // A responder asks this way whether its requester still waits.
  if (name.startsWith(`${DIRECT_REPLY_QUEUE}.`) && (await vhost.hasReplyConsumer(name))) {
    const flags = { durable: false, auto_delete: true, exclusive: true, arguments: mapOf({}) };
    const counts = { message_count: ulong(0), consumer_count: uint(1) };
    return {
      status: 200,
      body: mapOf({ name, vhost: vhost.name, type: "rabbit_volatile_queue", ...flags, ...counts }),
    };
  }
  return { status: 200, body: await showQueue(vhost.findQueue(name) ?? topology.useQueue(name)) };
}

async function showQueue({ name, vhost, definition, handle }: HostedQueue): Promise<Value> {
  const { cluster } = vhost.context;
  const { ready, consumers } = await handle.counts();
  const replicas = cluster.replicasOf?.(definition.id) ?? [{ node: cluster.nodeName, role: "leader" }];
  return mapOf({
    name,
    vhost: vhost.name,
    durable: definition.durable,
    auto_delete: definition.autoDelete,
    exclusive: definition.owner !== undefined,
    type: definition.type,
    arguments: fromTable(new Map(loadTable(definition.arguments)).set("x-queue-type", field.text(definition.type))),
    leader: replicas.find(({ role }) => role === "leader")?.node,
    replicas: array(replicas.map(({ node }) => node)),
    message_count: ulong(ready),
    consumer_count: uint(consumers),
  });
}

async function declareExchange({ topology }: Client, name: string, body: Value): Promise<Reply> {
  const given = new Body(body, ["type", "durable", "auto_delete", "internal", "arguments"]);
  await topology.declareExchange(name, {
    type: given.text("type") ?? "direct",
    durable: given.flag("durable", true),
    autoDelete: given.flag("auto_delete"),
    internal: given.flag("internal"),
    arguments: given.arguments,
  });
  return NO_CONTENT;
}

async function bind({ topology }: Client, body: Value): Promise<Reply> {
  const given = new Body(body, ["source", "destination_queue", "destination_exchange", "binding_key", "arguments"]);
  const ends = endsOf(
    given.text("source"),
    given.text("destination_queue"),
    given.text("destination_exchange"),
    given.text("binding_key"),
  );
  await topology.bind({ ...ends, arguments: given.arguments });
  return NO_CONTENT;
}

async function unbind(client: Client, parts: URLSearchParams): Promise<Reply> {
  const ends = endsIn(parts);
  const wanted = parts.get("args") ?? "";
  const table = wanted === "" ? EMPTY_TABLE : argumentsOfBindings(client, ends).find((each) => hashOf(each) === wanted);
  if (table) await client.topology.unbind({ ...ends, arguments: table });
  return NO_CONTENT;
}

function listBindings(client: Client, ends: Ends): Reply {
  const { source, destinationKind: kind, destination, routingKey } = ends;
  const path = `/bindings/src=${encodeName(source)};dst${kind[0]}=${encodeName(destination)};key=${encodeName(routingKey)}`;
  const shown = { source, [`destination_${kind}`]: destination, binding_key: routingKey };
  const bindings = argumentsOfBindings(client, ends).map((table) =>
    mapOf({ ...shown, arguments: fromTable(table), location: `${path};args=${hashOf(table)}` }),
  );
  return { status: 200, body: list(bindings) };
}

function argumentsOfBindings(
  { vhost }: Client,
  { source, destinationKind, destination, routingKey }: Ends,
): FieldTable[] {
  const end = destinationKind === "queue" ? vhost.findQueue(destination) : vhost.exchanges.get(destination);
  return [...(end?.incoming ?? [])]
    .filter((binding) => binding.source.name === source && binding.definition.routingKey === routingKey)
    .map((binding) => loadTable(binding.definition.arguments));
}

function hashOf(table: FieldTable): string {
  return table.size === 0 ? "" : hash("sha256", tableFingerprint(table), "base64url");
}

async function renewToken(requester: Requester, body: Value): Promise<Reply> {
  const token = typed(body);
  if (token?.type !== "binary") throw badRequest("the body must be the token, as binary");
  await requester.renewToken(token.value);
  return NO_CONTENT;
}

function endsIn(parts: URLSearchParams): Ends {
  const [source, queue, exchange, key] = ["src", "dstq", "dste", "key"].map((name) => parts.get(name) ?? undefined);
  return endsOf(source, queue, exchange, key);
}

function endsOf(source?: string, queue?: string, exchange?: string, routingKey = ""): Ends {
  const destination = queue ?? exchange;
  if (source === undefined || destination === undefined || (queue !== undefined && exchange !== undefined))
    throw badRequest("a binding needs a source, and either a queue or an exchange as its destination");
  if (Buffer.byteLength(routingKey) > 255) throw badRequest("a binding key has at most 255 bytes");
  return { source, destinationKind: queue === undefined ? "exchange" : "queue", destination, routingKey };
}

function counted(messages: number): Reply {
  return { status: 200, body: mapOf({ message_count: ulong(messages) }) };
}

function nameIn(segment: string): string {
  const name = decodeName(segment);
  if (!name || /[\r\n]/.test(name) || Buffer.byteLength(name) > 255)
    throw badRequest(`bad name '${segment}': it must be percent-encoded, and have 1 to 255 bytes and no line break`);
  return name;
}

function exchangeIn(segment: string): string {
  return segment === "" || segment === "amq.default" ? "" : nameIn(segment);
}

function badRequest(problem: string): BrokerError {
  return new BrokerError("precondition-failed", problem);
}

/** The map in a request. */
class Body {
  readonly #entries: ReadonlyMap<string, Value>;

  constructor(body: Value, known: readonly string[]) {
    if (body !== null && typed(body)?.type !== "map") throw badRequest("the body must be a map");
    this.#entries = entriesOf(body);
    const unknown = [...this.#entries.keys()].find((key) => !known.includes(key));
    if (unknown !== undefined) throw badRequest(`unknown key '${unknown}': expected ${known.join(", ")}`);
  }

  get arguments(): FieldTable {
    const value = this.#entries.get("arguments") ?? null;
    const table = toTable(value);
    if (value !== null && (typed(value)?.type !== "map" || table.size < entriesOf(value).size))
      throw badRequest("'arguments' must be a map of numbers, text, booleans, lists and maps");
    return table;
  }

  flag(key: string, byDefault = false): boolean {
    const value = this.#entries.get(key) ?? byDefault;
    if (typeof value !== "boolean") throw badRequest(`'${key}' must be a boolean`);
    return value;
  }

  text(key: string): string | undefined {
    const value = this.#entries.get(key) ?? undefined;
    if (value !== undefined && textOf(value) === undefined) throw badRequest(`'${key}' must be a string`);
    return textOf(value);
  }
}
