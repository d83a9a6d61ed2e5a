import type { Catalog } from "../../catalog/catalog.ts";
import type { QueueDefinition } from "../../catalog/definitions.ts";
import type { ExactJsonTable } from "../../protocols/amqp091/field-value.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { Budget, Cost } from "../../runtime/budget.ts";
import { yieldTurn } from "../../runtime/clock.ts";
import type { Broker } from "../../session/broker.ts";
import { COMPATIBLE_VERSION } from "../../session/compatible-version.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import type { SectionName } from "./document.ts";
import {
  bindingToJson,
  exchangeToJson,
  limitsToJson,
  permissionsToJson,
  policyToJson,
  queueToJson,
  userToJson,
  vhostToJson,
} from "./to-json.ts";

export type ExportedDefinitions = { rabbit_version: string; rabbitmq_version: string } & {
  [Name in SectionName]?: ExactJsonTable[];
};

/** Everything, or else the contents of one vhost without its name. Throws `BrokerError` if there is no such vhost. */
export async function exportDefinitions(broker: Broker, vhostName?: string): Promise<ExportedDefinitions> {
  const { catalog, turn } = broker.context;
  const isWhole = vhostName === undefined;
  const vhosts = broker.vhosts.filter(({ name }) => isWhole || name === vhostName);
  if (!isWhole && vhosts.length === 0) throw new BrokerError("not-found", `no vhost '${vhostName}'`);

  const exported: ExportedDefinitions = {
    rabbit_version: COMPATIBLE_VERSION,
    rabbitmq_version: COMPATIBLE_VERSION,
    ...(isWhole && sharedSections(catalog, vhosts)),
    parameters: [],
    policies: [],
    queues: [],
    exchanges: [],
    bindings: [],
  };
  // All is listed in one turn, so that no binding is exported without its ends.
  const contents = vhosts.map((vhost) => ({ vhost, entries: contentsOf(vhost) }));
  const budget = new Budget();
  for (const { vhost, entries } of contents) {
    for (const [section, entry] of entries) {
      exported[section]!.push(isWhole ? { vhost: vhost.name, ...entry } : entry);
      if (budget.mustYieldAfter(Cost.definition)) await yieldTurn(turn.clock);
    }
  }
  return exported;
}

function sharedSections(catalog: Catalog, vhosts: readonly VirtualHost[]): Partial<ExportedDefinitions> {
  const permissions = (kind: "permission" | "topic-permission"): ExactJsonTable[] =>
    permissionsToJson(catalog, catalog.all(kind));
  return {
    users: catalog.all("user").map(userToJson),
    vhosts: vhosts.map(({ definition }) => vhostToJson(definition)),
    permissions: permissions("permission"),
    topic_permissions: permissions("topic-permission"),
    global_parameters: catalog
      .all("parameter")
      .filter(({ vhostId }) => vhostId === "")
      .map(({ name, value }) => ({ name, value })),
  };
}

/** Takes the vhost's lists at once, and converts them as they are asked for. */
function contentsOf(vhost: VirtualHost): Iterable<[SectionName, ExactJsonTable]> {
  const limits = limitsToJson(vhost.definition);
  const definitions = [...vhost.context.catalog.dependents(vhost.id)];
  const bindings = [...vhost.bindings.values()];
  return (function* (): Generator<[SectionName, ExactJsonTable]> {
    if (Object.keys(limits).length > 0)
      yield ["parameters", { component: "vhost-limits", name: "limits", value: limits }];
    for (const item of definitions) {
      if (item.kind === "exchange") yield ["exchanges", exchangeToJson(item)];
      else if (item.kind === "queue" && (item.owner ?? item.exchangeId) === undefined)
        yield ["queues", exportedQueue(item, vhost)];
      else if (item.kind === "policy") yield ["policies", policyToJson(item)];
      else if (item.kind === "operator-policy") {
        const { name: _, ...value } = policyToJson(item);
        yield ["parameters", { component: "operator_policy", name: item.name, value }];
      } else if (item.kind === "parameter") {
        yield ["parameters", { component: item.component, name: item.name, value: item.value }];
      }
    }
    for (const binding of bindings) {
      const { definition } = binding.destination;
      if (definition.kind !== "queue" || definition.owner === undefined) yield ["bindings", bindingToJson(binding)];
    }
  })();
}

/** RabbitMQ takes a queue's type from its arguments alone, so a type that came from the vhost must be spelt out. */
function exportedQueue(queue: QueueDefinition, vhost: VirtualHost): ExactJsonTable {
  const json = queueToJson(queue);
  if (
    queue.type !== "classic" ||
    "x-queue-type" in json.arguments ||
    (vhost.defaultQueueType ?? "classic") !== "classic"
  ) {
    json.arguments["x-queue-type"] = queue.type;
  }
  return json;
}
