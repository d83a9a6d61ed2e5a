import { Raft } from "../../replication/raft.ts";
import type { Replica } from "../../replication/replica.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { MultiNode } from "../multi-node.ts";
import type { Movable } from "./balance.ts";

/** Every procedure answers at once, so only a fault makes a call last this long. */
const ANSWER_MILLISECONDS = 10_000;

export interface LedQueue extends Movable {
  readonly id: string;
  readonly isHandingOver: boolean;
}

export type Procedures = ReturnType<typeof defineProcedures>;

/** What one node does or tells at another's request. */
export function defineProcedures(cluster: MultiNode) {
  const { calls, nodes, turn } = cluster.parts;
  const define = <Request, Result>(name: string, procedure: (request: Request) => Result) => {
    const call = calls.define(name, procedure);
    return (node: string, request: Request): Promise<Result> =>
      new Promise((resolve, reject) => {
        const giveUp = (): void => reject(new BrokerError("unavailable", `node '${node}' has not answered in time`));
        const timer = turn.clock.after(ANSWER_MILLISECONDS, giveUp);
        void call(node, request)
          .then(resolve, reject)
          .finally(() => timer.cancel());
      });
  };
  const leading = (id: string): Replica => {
    const replica = cluster.sites.get(id)?.replica;
    if (replica?.leadership) return replica;
    throw new BrokerError("unavailable", "the queue's leader is changing: try again");
  };
  const successorsOf = ({ leadership }: Replica): string[] =>
    leadership!.successors().filter((node) => nodes.mayLead(node));

  return {
    isUp: define("admin-is-up", (node: string) => nodes.isUp(node)),

    /** Those of the given queues of which the node has a copy that could lead. */
    holding: define("admin-holding", (ids: string[]) =>
      ids.filter((id) => {
        const replica = cluster.sites.get(id)?.replica;
        return replica !== undefined && replica.position.lastIndex > 0;
      }),
    ),

    /** The replicated queues that the node leads. */
    led: define<null, LedQueue[]>("admin-led", () =>
      [...cluster.sites.values()].flatMap(({ id, replica }) =>
        replica?.leadership
          ? { id, leader: cluster.nodeName, successors: successorsOf(replica), isHandingOver: replica.isHandingOver }
          : [],
      ),
    ),

    /** The status of a queue's copies, or null unless the node serves the queue. */
    replicas: define("admin-replicas", (id: string) => (cluster.sites.get(id)?.served ? cluster.replicasOf(id) : null)),

    handOver: define("admin-hand-over", ({ id, node }: { id: string; node: string }) => {
      if (!leading(id).handOver(node)) refuse(`node '${node}' has no copy that is in sync`);
    }),

    setMember: define("admin-set-member", (request: { id: string; node: string; isWanted: boolean }) => {
      const { id, node, isWanted } = request;
      const { policy, leadership } = leading(id);
      if (!(policy instanceof Raft)) return refuse("it is not a quorum queue");
      if (!isWanted && node !== cluster.nodeName && !leadership!.followers.has(node))
        refuse(`node '${node}' is not a member`);
      if (!isWanted && policy.members.every((member) => member.node === node))
        refuse(`node '${node}' is the only member`);
      policy.plan(node, isWanted);
    }),

    sync: define("admin-sync", ({ id, request }: { id: string; request: "sync" | "cancel" }) =>
      leading(id).request(request),
    ),
  };
}

export function refuse(problem: string): never {
  throw new BrokerError("precondition-failed", problem);
}
