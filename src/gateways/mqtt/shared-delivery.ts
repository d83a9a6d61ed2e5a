// A queue gives a message whose consumer has left to another one. At QoS 2 the first may have it already, so a member of
// a shared subscription claims each such message in the store before it sends it. Whoever gets a message that another
// member has claimed moves it to that member's own queue.
import type { Message } from "../../queue/message.ts";
import { sleep } from "../../runtime/clock.ts";
import { markShared } from "./conversion.ts";
import type { Planner } from "./direct-target.ts";
import type { Outbound } from "./outbound.ts";
import { sessionQueueName } from "./queue-names.ts";
import type { SessionContext } from "./session-state.ts";

const RETRY_MILLISECONDS = 1000;

export interface Member {
  readonly session: SessionContext;
  readonly outbound: Outbound;
  readonly planner: Planner;
  readonly queue: string;
}

export function deliverShared(member: Member, tag: number, message: Message): void {
  const { session, outbound, planner } = member;
  const plan = planner.plan(message);
  const mayBeClaimed = plan?.envelope.qos === 2 && message.isRedelivered && session.hub.store.exists;
  if (plan?.qos !== 2 && !mayBeClaimed) return outbound.deliver(tag, message, plan);
  const copy = message.clone();
  markShared(copy, plan.envelope.token!, member.queue);
  claimAndDeliver(member, tag, copy, plan.qos === 2).catch((error: unknown) => session.fail(error));
}

async function claimAndDeliver(member: Member, tag: number, message: Message, isClaiming: boolean): Promise<void> {
  const { session, outbound, planner, queue } = member;
  const { hub, clientId, stored } = session;
  const key = hub.envelopes.read(message).token!;
  const claimant = isClaiming ? { clientId, sessionId: stored!.record.id } : undefined;
  for (;;) {
    const answer = await hub.store.ask("claim", { key, claimant });
    if (session.isClosed) return;
    if (answer === "send") return outbound.deliver(tag, message, planner.plan(message), queue);
    const outcome = typeof answer === "string" ? answer : await handOver(session, message, answer.handTo);
    if (session.isClosed) return;
    if (outcome !== "failed") {
      session.channel.settle(tag, false, outcome === "settled" ? "ack" : "reject");
      if (await hub.vhost.findQueue(queue)?.handle.barrier().outcome()) hub.store.insist("release", { key });
      return;
    }
    await sleep(hub.vhost.context.turn.clock, RETRY_MILLISECONDS);
  }
}

async function handOver({ hub }: SessionContext, message: Message, clientId: string) {
  const queue = hub.vhost.findQueue(sessionQueueName(clientId, 2));
  if (!queue) return "orphaned";
  message.readPriorityAndTimeToLive();
  message.isPersistent = message.mayRepeat = true;
  return (await queue.publish(message).outcome()) ? "settled" : "failed";
}
