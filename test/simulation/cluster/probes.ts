import { HostedQueue } from "../../../src/vhost/hosted-queue.ts";
import { Dispatcher } from "../../../src/queue/dispatcher.ts";
import { Queue } from "../../../src/queue/queue.ts";
import { Replica } from "../../../src/replication/replica.ts";
import { wrap } from "./patches.ts";
import type { World } from "./world.ts";

/** Lets the world see what no client can: who leads, and what each queue takes, hands out and drops. Returns the undos. */
export function attachProbes(world: World): (() => void)[] {
  const started = new WeakSet<Queue>();
  return [
    before(Replica.prototype, "lead", (replica) => world.leaders.leads(replica)),
    // A queue configures itself when it is made.
    before(Queue.prototype, "configure", (queue) => {
      if (started.has(queue)) return;
      started.add(queue);
      const record = world.queues.byId(queue.log.id);
      record.starts++;
      record.interruptions++;
    }),
    before(Queue.prototype, "publish", (queue, message) => {
      if (!message.isDeadLetter) world.check(() => world.taken(queue, message));
    }),
    before(HostedQueue.prototype, "dropped", ({ definition }, reason, count) => {
      const queue = world.queues.byId(definition.id);
      world.trace(`${queue.name} drops ${count}: ${reason}`);
      for (const workload of world.workloads) world.check(() => workload.dropped?.(queue, reason, count));
    }),
    wrap(Dispatcher.prototype, "read", (read, _, lane, ...place) => {
      const message = read(lane, ...place);
      world.check(() => world.dispatched(lane, message));
      return message;
    }),
  ];
}

function before<Owner>(owner: Owner, method: keyof Owner, observe: (self: Owner, ...values) => void) {
  return wrap(owner, method, (original, self, ...values) => (observe(self, ...values), original(...values)));
}
