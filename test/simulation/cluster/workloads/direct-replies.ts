import assert from "node:assert/strict";
import { DIRECT_REPLY_QUEUE } from "../../../../src/session/direct-reply.ts";
import type { Session } from "../../../../src/session/session.ts";
import type { Message } from "../../../../src/queue/message.ts";
import type { Clients } from "../clients.ts";
import type { ClusterNode } from "../node.ts";
import type { World } from "../world.ts";
import { bodyOf, messageFor, openSession } from "../../world/user.ts";
import type { Workload } from "./workload.ts";

/** A caller, and a session on some node that sends it numbered replies, for as long as both processes run. */
interface Pair {
  readonly callers: Clients;
  readonly repliers: Clients;
  readonly replyTo: string;
  readonly session: Session;
  sent: number;
  received: number;
}

/** A reply may be lost with a link. None may be repeated, reordered or returned, and they flow again after a fault. */
export class DirectReplies implements Workload {
  readonly #world: World;
  #pairs: Pair[] = [];

  constructor(world: World) {
    this.#world = world;
  }

  async setUp(): Promise<void> {}

  step(node: ClusterNode): void {
    const { random, running } = this.#world;
    const pair = this.#livePairs().find(({ repliers }) => repliers === node.clients);
    this.#reply(pair ?? this.#pair(random.pick(running).clients!, node.clients!));
  }

  /** A link may still be about to break or to come back, so replies are sent until one arrives. */
  async finish(): Promise<void> {
    for (const pair of this.#livePairs()) {
      const { sent } = pair;
      await this.#world.waitOut(() => pair.received <= sent && (this.#reply(pair), "a direct reply is lost"));
    }
  }

  #livePairs(): Pair[] {
    const live = new Set(this.#world.nodes.map(({ clients }) => clients));
    return (this.#pairs = this.#pairs.filter(({ callers, repliers }) => live.has(callers) && live.has(repliers)));
  }

  #pair(callers: Clients, repliers: Clients): Pair {
    const world = this.#world;
    const deliver = (_tag: number, message: Message) =>
      world.check(() => {
        const number = Number(bodyOf(message).toString());
        assert(number > pair.received, `direct reply ${number} came after ${pair.received}`);
        pair.received = number;
      });
    const caller = openSession(callers.client);
    const request = { queue: DIRECT_REPLY_QUEUE, tag: "", isAutoAck: true };
    void caller.consume({ ...request, accepted() {}, createOutput: () => ({ deliver, cancelled() {} }) });
    const returned = () => world.fail(new Error("a direct reply was returned, though its caller is waiting"));
    const session = openSession(repliers.client, returned);
    const pair = {
      callers,
      repliers,
      replyTo: [...callers.client.vhost.replyConsumers.keys()].at(-1)!,
      session,
      sent: 0,
      received: 0,
    };
    this.#pairs.push(pair);
    return pair;
  }

  #reply(pair: Pair): void {
    pair.session.publish(messageFor(pair.replyTo, Buffer.from(String(++pair.sent))), true);
  }
}
