import { CommandFailure } from "../admin/failure.ts";
import type { Side } from "./side.ts";
import { type ConnectedClient, type Entry, isInner, keyOf, type Survey } from "./survey.ts";

/**
 * The parameters of the bridges that read an exchange of another broker. That gives a copy of each message to every
 * bridge, so while one runs on both brokers, its queues get each message twice.
 */
function copyingBridges({ definitions, exchanges, ports }: Survey): Entry[] {
  const federating = new Set(
    definitions.policies
      .filter(({ definition = {} }) => Object.keys(definition).some((key) => key.startsWith("federation-upstream")))
      .map(({ vhost, name }) => keyOf(vhost, name)),
  );
  const vhosts = new Set(
    exchanges.filter(({ vhost, policy }) => federating.has(keyOf(vhost, policy))).map(({ vhost }) => vhost),
  );
  return definitions.parameters.filter(({ component, vhost, value }) =>
    component === "shovel"
      ? value?.["src-exchange"] !== undefined && !isInner(value["src-uri"], ports)
      : component === "federation-upstream" && vhosts.has(vhost) && !isInner(value?.uri, ports),
  );
}

/** Such a bridge is a publisher, and so it switches last: it is not copied while RabbitMQ has an application. */
export function postponedBridges(source: Survey, target: Survey): Entry[] {
  if (!source.clients.some(isApplication)) return [];
  const idOf = ({ component, vhost, name }: Entry): string => keyOf(vhost, [component, name]);
  const present = new Set(target.definitions.parameters.map(idOf));
  return copyingBridges(source).filter((bridge) => !present.has(idOf(bridge)));
}

export function isApplication({ name = "" }: ConnectedClient): boolean {
  return !/^(?:Shovel|Federation link) /.test(name);
}

/** A link names its queue on the upstream after its broker, and deletes that queue when it is removed. */
export function checkClusterNames(source: Side, target: Side, surveyed: Survey): void {
  const name = source.overview.cluster_name;
  if (name !== target.overview.cluster_name) return;
  if (!copyingBridges(surveyed).some(({ component }) => component === "federation-upstream")) return;
  const effect = "their federation links would share a queue, which RabbitMQ deletes with its link";
  throw new CommandFailure(`both brokers are named '${name}', so ${effect}: give Leveret another cluster_name`);
}
