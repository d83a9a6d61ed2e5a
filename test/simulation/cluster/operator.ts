import type { Losses } from "../../../src/management/administration.ts";
import { removeQueue } from "../../../src/vhost/removal.ts";
import type { ClusterNode } from "./node.ts";
import type { World } from "./world.ts";

/** Longer than a lease lasts. */
const MOURNING_MILLISECONDS = 5500;

/**
 * The node is lost for good, and the operator says so through another. Messages may be lost only if the answer names their
 * queue. If the request is refused, the node is merely down.
 */
export async function forget(world: World, lost: ClusterNode): Promise<void> {
  lost.kill();
  await world.pass(MOURNING_MILLISECONDS);
  if (world.running.length === 0) return;
  const asked = world.random.pick(world.running);
  let answer: Losses | "refused" | undefined;
  const before = world.queues.live;
  world.isWritingOff = true;
  const forgetting = asked.administrator!.forget(lost.name).then((losses) => (answer = losses));
  world.attempt(forgetting, () => (answer = "refused"));
  for (let steps = 0; steps < 3000; steps++) {
    if (answer || !asked.process) break;
    await world.pass(10);
  }
  world.trace(`${asked.name} forgets ${lost.name}: ${JSON.stringify(answer)}`);
  if (!answer) asked.kill();
  // A write that is still on its way to etcd arrives meanwhile.
  if (typeof answer !== "object") await world.pass(MOURNING_MILLISECONDS);
  world.isWritingOff = false;
  const losses = typeof answer === "object" ? [...answer.deleted, ...answer.endangered] : undefined;
  const named = losses?.map(({ queue }) => queue) ?? before.map(({ name }) => name);
  for (const queue of before) queue.isWrittenOff &&= named.includes(queue.name);
  world.hasHalfForgotten = world.definitions.some((each) => each.kind === "node" && each.name === lost.name);
  if (world.hasHalfForgotten) return;
  world.nodes.splice(world.nodes.indexOf(lost), 1);
  world.endangered = named;
  for (const queue of named) world.ledger.forgive(queue);
}

/** A node that was down when the last copy was forgotten gets the benefit of the doubt, which leaves this to the operator. */
export async function deleteIfCopyless(world: World): Promise<void> {
  if (world.endangered.length > 0) await world.pass(MOURNING_MILLISECONDS);
  for (const name of world.endangered) {
    const sites = world.nodes.map((node) => node.siteOf(name));
    const [{ clients }] = world.nodes;
    if (sites.some((site) => site?.served ?? site?.replica?.position.lastIndex) || !clients || !sites[0]) continue;
    const { hosted } = sites[0];
    world.isWritingOff = true;
    // The queue of an exchange has no name that a client could give.
    const deletion: Promise<unknown> = hosted.settings.belongsToExchange
      ? removeQueue(hosted)
      : clients.client.topology.deleteQueue(name, { ifUnused: false, ifEmpty: false });
    await world.clock.run(deletion, 60_000);
    world.isWritingOff = false;
  }
}
