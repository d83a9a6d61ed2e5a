import type { World } from "../world.ts";
import { DeadLettering } from "./dead-letters.ts";
import { Delaying } from "./delays.ts";
import { DELETION_CAUSES, Deleting } from "./deletions.ts";
import { DirectReplies } from "./direct-replies.ts";
import { LengthLimit } from "./length-limit.ts";
import { ManyQueues } from "./many-queues.ts";
import { OrderedKeys } from "./ordered-keys.ts";
import { Streaming } from "./stream.ts";
import type { Workload } from "./workload.ts";

/** A few for each run. That keeps a run cheap, and lets each workload take enough steps to get somewhere. */
export function chooseWorkloads(world: World): Workload[] {
  const { random } = world;
  const deletionChance = world.mayHarmDisk ? 0 : 0.25;
  const choices: [chance: number, create: () => Workload][] = [
    [0.45, () => new DeadLettering(world)],
    [0.2, () => new Delaying(world)],
    [0.2, () => new LengthLimit(world)],
    [0.2, () => new DirectReplies(world)],
    [0.08, () => new ManyQueues(world)],
    ...DELETION_CAUSES.map((cause): [number, () => Workload] => [deletionChance, () => new Deleting(world, cause)]),
  ];
  const chosen = choices.filter(([chance]) => random.chance(chance)).map(([, create]) => create());
  if (world.hasStream) return [new Streaming(world)];
  return world.hasOrderedQueue ? [...chosen, new OrderedKeys(world)] : chosen;
}
