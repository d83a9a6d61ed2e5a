import type { Losses } from "../../../src/management/administration.ts";
import { QUEUE } from "./clients.ts";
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
  world.hasHalfForgotten = world.definitions.some((each) => each.kind === "node" && each.name === lost.name);
  if (world.hasHalfForgotten) return;
  world.nodes.splice(world.nodes.indexOf(lost), 1);
  world.isEndangered = typeof answer !== "object" || answer.deleted.length + answer.endangered.length > 0;
  if (world.isEndangered) world.ledger.forgive();
}

/** A node that was down when the last copy was forgotten gets the benefit of the doubt, which leaves this to the operator. */
export async function deleteIfCopyless(world: World): Promise<void> {
  const hasCopy = ({ site }: ClusterNode) => site?.served ?? site?.replica?.position.lastIndex;
  if (!world.isEndangered) return;
  await world.pass(MOURNING_MILLISECONDS);
  if (world.nodes.some(hasCopy) || !world.nodes[0].clients) return;
  const { topology } = world.nodes[0].clients.client;
  await world.clock.run(topology.deleteQueue(QUEUE, { ifUnused: false, ifEmpty: false }), 60_000);
}
