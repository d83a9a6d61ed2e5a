import * as v from "valibot";
import { EXCHANGE_ARGUMENTS } from "../../../catalog/equivalence.ts";
import { flagSchema } from "../../../management/definitions/schemas.ts";
import { exchangeToJson } from "../../../management/definitions/to-json.ts";
import { tableFromJson } from "../../../protocols/amqp091/field-value.ts";
import type { Exchange } from "../../../vhost/exchange.ts";
import type { VirtualHost } from "../../../vhost/virtual-host.ts";
import type { ExchangeJson } from "../answers.ts";
import { found } from "../errors.ts";
import { historyParameters, showMeasures, wantedHistory } from "../figures.ts";
import { sumMeasures } from "../observation/cluster-observer.ts";
import type { Observation, Query } from "../observation/observer.ts";
import { type ApiCall, done, route, topologyOf } from "../route.ts";
import { listByVhost } from "../vhost-listing.ts";
import { declared } from "./definitions.ts";
import { deletionRoute } from "./deletion.ts";
import { lifetimeEntries } from "./queues.ts";

/** The default exchange's name is empty, which a path cannot hold, so paths call it `amq.default`. */
export function exchangeName({ part }: ApiCall, partName = "name"): string {
  return part(partName) === "amq.default" ? "" : part(partName);
}

export function findExchange(call: ApiCall): Exchange {
  return found(call.vhost.exchanges.get(exchangeName(call)));
}

export const EXCHANGE_ROUTES = [
  route({
    method: "GET",
    paths: ["exchanges", "exchanges/:vhost"],
    role: "management",
    summary: "List exchanges",
    isList: true,
    handle: (call) => listByVhost(call, "exchange", ({ exchanges }) => [...exchanges.values()], showExchange),
  }),
  route({
    method: "GET",
    paths: ["exchanges/:vhost/:name"],
    role: "management",
    summary: "Show an exchange",
    parameters: historyParameters("msg_rates"),
    async handle(call) {
      const exchange = findExchange(call);
      const query = { vhost: call.vhost.name, names: [exchange.name], history: wantedHistory(call) };
      return showExchange(exchange, await call.clusterObserver.observe("exchange", query), call.vhost, query.history);
    },
  }),
  route({
    method: "PUT",
    paths: ["exchanges/:vhost/:name"],
    role: "management",
    summary: "Declare an exchange",
    body: v.object({
      type: v.optional(v.string(), "direct"),
      internal: v.optional(flagSchema, false),
      ...lifetimeEntries,
    }),
    async handle(call) {
      const { auto_delete: autoDelete, arguments: table, ...rest } = call.body;
      const name = exchangeName(call);
      const isNew = !call.vhost.exchanges.has(name);
      await topologyOf(call).declareExchange(name, { ...rest, autoDelete, arguments: tableFromJson(table) });
      return declared(isNew, tableFromJson(table), EXCHANGE_ARGUMENTS);
    },
  }),
  deletionRoute("exchanges/:vhost/:name", findExchange),
  route({
    method: "DELETE",
    paths: ["exchanges/:vhost/:name"],
    role: "management",
    summary: "Delete an exchange",
    parameters: { "if-unused": "With `true`, only if no binding starts from it" },
    async handle(call) {
      await topologyOf(call).deleteExchange(findExchange(call).name, { ifUnused: call.flag("if-unused") });
      return done();
    },
  }),
];

function showExchange(
  exchange: Exchange,
  observations: readonly Observation<"exchange">[],
  vhost: VirtualHost,
  history?: Query["history"],
): ExchangeJson {
  return {
    vhost: vhost.name,
    ...exchangeToJson(exchange.definition),
    policy: exchange.policies.policy?.name,
    ...showMeasures(sumMeasures(observations), history),
  };
}
