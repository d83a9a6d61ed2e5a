import * as v from "valibot";
import { hashOfTable, type StoredTable, storeTable } from "../../../catalog/definitions.ts";
import { bindingArgumentsSchema, shortText } from "../../../management/definitions/schemas.ts";
import { bindingToJson } from "../../../management/definitions/to-json.ts";
import { tableFromJson } from "../../../protocols/amqp091/field-value.ts";
import type { Binding } from "../../../vhost/exchange.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import type { BindingRequest } from "../../../vhost/topology.ts";
import type { VirtualHost } from "../../../vhost/virtual-host.ts";
import type { BindingJson } from "../answers.ts";
import { found } from "../errors.ts";
import type { Item } from "../listing.ts";
import { type ApiCall, done, type Route, route, topologyOf } from "../route.ts";
import { deletionRoute } from "./deletion.ts";
import { exchangeName, findExchange } from "./exchanges.ts";

/** The default exchange's binding to each queue is not stored, so the queue itself represents it in a list. */
type Listed = Binding | HostedQueue;
type Kind = BindingRequest["destinationKind"];

function list(
  paths: string[],
  summary: string,
  select: (call: ApiCall, vhost: VirtualHost) => Iterable<Listed>,
): Route {
  return route({
    method: "GET",
    paths,
    role: "management",
    summary,
    isList: true,
    handle: (call) =>
      ([] as Item[]).concat(
        ...call.vhosts.map((vhost) => [...select(call, vhost)].map((each) => () => show(vhost, each))),
      ),
  });
}

export const BINDING_ROUTES = [
  list(["bindings", "bindings/:vhost"], "List bindings", (_, vhost) => [
    ...vhost.queues.values(),
    ...vhost.bindings.values(),
  ]),
  list(["queues/:vhost/:name/bindings"], "List the bindings to a queue", ({ part }, vhost) => {
    const queue = found(vhost.findQueue(part("name")));
    return [queue, ...queue.incoming];
  }),
  list(["exchanges/:vhost/:name/bindings/source"], "List the bindings from an exchange", (call, vhost) =>
    exchangeName(call) === "" ? vhost.queues.values() : findExchange(call).outgoing,
  ),
  list(
    ["exchanges/:vhost/:name/bindings/destination"],
    "List the bindings to an exchange",
    (call) => findExchange(call).incoming,
  ),
  ...pairRoutes("queue"),
  ...pairRoutes("exchange"),
];

function pairRoutes(kind: Kind): Route[] {
  const path = `bindings/:vhost/e/:source/${kind[0]}/:destination`;
  const find = (call: ApiCall): Listed => found(between(call, kind).find((each) => keyOf(each) === call.part("key")));
  return [
    list([path], `List the bindings from an exchange to one ${kind}`, (call) => between(call, kind)),
    route({
      method: "POST",
      paths: [path],
      role: "management",
      summary: `Bind the ${kind}. The Location header leads to the binding`,
      body: v.object({ routing_key: v.optional(shortText, ""), arguments: bindingArgumentsSchema }),
      status: 201,
      async handle(call) {
        const rule = { routingKey: call.body.routing_key, arguments: tableFromJson(call.body.arguments) };
        await topologyOf(call).bind({ ...ends(call, kind), ...rule });
        const key = propertiesKey(rule.routingKey, storeTable(rule.arguments));
        return done(201, { location: `${encodeURIComponent(call.part("destination"))}/${encodeURIComponent(key)}` });
      },
    }),
    route({
      method: "GET",
      paths: [`${path}/:key`],
      role: "management",
      summary: "Show a binding, by its properties_key",
      handle: (call) => show(call.vhost, find(call)),
    }),
    deletionRoute(`${path}/:key`, (call) => {
      const binding = find(call);
      return found("source" in binding ? binding : undefined);
    }),
    route({
      method: "DELETE",
      paths: [`${path}/:key`],
      role: "management",
      summary: "Delete a binding, by its properties_key",
      async handle(call) {
        const binding = find(call);
        const { routingKey, arguments: table } =
          "source" in binding ? binding : { routingKey: binding.name, arguments: new Map() };
        await topologyOf(call).unbind({ ...ends(call, kind), routingKey, arguments: table });
        return done();
      },
    }),
  ];
}

function ends(call: ApiCall, destinationKind: Kind): Omit<BindingRequest, "routingKey" | "arguments"> {
  const destination = destinationKind === "queue" ? call.part("destination") : exchangeName(call, "destination");
  return { source: exchangeName(call, "source"), destinationKind, destination };
}

function between(call: ApiCall, kind: Kind): Listed[] {
  const { source, destination } = ends(call, kind);
  const end = kind === "queue" ? call.vhost.findQueue(destination) : call.vhost.exchanges.get(destination);
  if (end?.kind === "queue" && source === "") return [end];
  return [...(end?.incoming ?? [])].filter((binding) => binding.source.name === source);
}

function show(vhost: VirtualHost, binding: Listed): BindingJson {
  const json = "source" in binding ? bindingToJson(binding) : defaultBindingToJson(binding);
  return { vhost: vhost.name, ...json, properties_key: keyOf(binding) };
}

function defaultBindingToJson({ name }: HostedQueue) {
  return { source: "", destination: name, destination_type: "queue", routing_key: name, arguments: {} } as const;
}

function keyOf(binding: Listed): string {
  return "source" in binding
    ? propertiesKey(binding.routingKey, binding.definition.arguments)
    : propertiesKey(binding.name, "");
}

/**
 * A binding's name in a path: its URL-encoded routing key, and after a tilde the hash of its arguments, if it has any.
 */
function propertiesKey(routingKey: string, table: StoredTable): string {
  const encoded = new URLSearchParams({ "": routingKey }).toString().slice(1).replaceAll("*", "%2A");
  return table === "" ? encoded || "~" : `${encoded}~${hashOfTable(table)}`;
}
