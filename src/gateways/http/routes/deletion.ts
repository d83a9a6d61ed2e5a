import { planDeletion } from "../../../management/changing/deletion.ts";
import type { Binding, Exchange } from "../../../vhost/exchange.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import type { DeletionJson, RemovedJson } from "../answers.ts";
import { type ApiCall, type Route, route } from "../route.ts";

/** The route that says what a DELETE of `path` would do. */
export function deletionRoute(path: string, find: (call: ApiCall) => HostedQueue | Exchange | Binding): Route {
  return route({
    method: "GET",
    paths: [`${path}/deletion`],
    role: "management",
    summary: "Say what would be lost if it were deleted",
    async handle(call): Promise<DeletionJson> {
      const subject = find(call);
      const { exchanges, bindings, deadLettering, diverting } = planDeletion(call.vhost, subject);
      const queues = "kind" in subject && subject.kind === "queue" ? [subject] : [];
      return {
        removed: await showRemoved(call, [...queues, ...exchanges]),
        bindings: bindings.size,
        dead_lettering_queues: deadLettering.map(({ name }) => name).sort(),
        alternate_of: diverting.map(({ name }) => name).sort(),
      };
    },
  });
}

async function showRemoved(
  { clusterObserver, vhost }: ApiCall,
  removed: readonly (HostedQueue | Exchange)[],
): Promise<RemovedJson[]> {
  const queueOf = (each: HostedQueue | Exchange): string | undefined =>
    each.kind === "queue" ? each.name : each.hiddenQueue?.definition.name;
  const names = removed.flatMap((each) => queueOf(each) ?? []);
  const includesHidden = removed.some((each) => each.kind === "exchange" && each.hiddenQueue);
  const query = { vhost: vhost.name, ...(includesHidden ? { includesHidden } : { names }) };
  const reportsOn = await clusterObserver.observeByName("queue", query);
  return removed.map((each) => {
    const { kind, name } = each;
    const queue = queueOf(each);
    if (queue === undefined) return { kind, name };
    const counts = reportsOn(vhost.name, queue).find(({ details }) => details !== null)?.details;
    if (!counts) return { kind, name, messages: null };
    const { ready, unacked, delayed, heldDeadLetters: held, consumers } = counts;
    return { kind, name, messages: { ready, unacked, delayed, held }, consumers };
  });
}
