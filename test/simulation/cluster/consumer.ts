import type { Session } from "../../../src/session/session.ts";
import type { Message } from "../../../src/queue/message.ts";
import type { Publish, Route } from "./ledger.ts";
import type { ClusterNode } from "./node.ts";
import { Publisher } from "./publisher.ts";
import type { World } from "./world.ts";
import { openSession } from "../world/user.ts";

/** A session that takes messages from one queue of a route. It rejects those that have a target to go on to. */
export class Consumer {
  /** Set from the broker's answer until the consumer ends. */
  queueId: string | undefined;
  isClosed = false;
  readonly #node: ClusterNode;
  readonly #world: World;
  readonly #queue: string;
  readonly #session: Session;
  /** Set if the session is transactional. */
  readonly #publisher: Publisher | undefined;
  readonly #held = new Map<number, Publish>();
  readonly #latest = new Map<object, number>();
  /** How many interruptions its queue had had when it began. Unset if that says nothing about its deliveries. */
  readonly #interruptions: number | undefined;
  #isCommitting = false;

  /** With a route, it works in transactions, in which it publishes too. */
  constructor(node: ClusterNode, world: World, queue: string, transactionRoute?: Route) {
    this.#node = node;
    this.#world = world;
    this.#queue = queue;
    this.#publisher = transactionRoute && new Publisher(node, world, transactionRoute, "transactions");
    this.#session = this.#publisher?.session ?? openSession(node.clients!.client);
    const record = world.queues.named(queue);
    const servers = world.nodes.filter((each) => each.siteOf(queue)?.served);
    if (servers.length === 1 && node.siteOf(queue)?.id === record?.id) this.#interruptions = record?.interruptions;
  }

  subscribe(): this {
    const cancelled = () => {
      this.queueId = undefined;
      this.#node.process?.soon(() => this.close());
    };
    this.#session.setPrefetch(this.#world.random.between(1, 5), 0, false);
    const request = { queue: this.#queue, tag: "reader", isAutoAck: false, isExclusive: false, arguments: new Map() };
    const consuming = this.#session.consume({
      ...request,
      accepted: () => (this.queueId = this.#session.consumers.get(request.tag)!.queue.definition.id),
      createOutput: () => ({ deliver: this.#receive, cancelled }),
    });
    this.#world.attempt(consuming, cancelled);
    return this;
  }

  /** Settles some deliveries, whose leader may be long gone, or dies with them. */
  step(): void {
    const { random } = this.#world;
    if (this.#isCommitting) return;
    if (random.chance(0.15)) return this.close();
    const tags = [...this.#held.keys()].filter(() => random.chance(0.7));
    if (this.#publisher) return this.#transact(this.#publisher, tags);
    for (const tag of tags) this.#settle(tag, random.chance(0.75));
  }

  /** Gets and settles all that the queue has, and returns each message once. */
  async drain(): Promise<Publish[]> {
    const world = this.#world;
    const received = new Set<Publish>();
    while (await world.clock.run(this.#session.get(this.#queue, false, this.#receive), 40_000)) {
      if (world.failure) throw world.failure;
      for (const tag of this.#held.keys()) received.add(this.#settle(tag, true));
    }
    return [...received];
  }

  close(): void {
    this.isClosed = true;
    this.queueId = undefined;
    void this.#session.close();
  }

  readonly #receive = (tag: number, message: Message): void => {
    const world = this.#world;
    world.check(() => {
      const publish = world.ledger.delivered(message, this.#queue, this.#latest);
      world.trace(`${this.#node.name} gets ${publish.id} from ${this.#queue}${message.isRedelivered ? " again" : ""}`);
      this.#held.set(tag, publish);
    });
  };

  #settle(tag: number, isDone: boolean): Publish {
    const publish = this.#held.get(tag)!;
    const { queue, target = queue } = publish.route;
    const outcome = !isDone ? "requeue" : this.#queue === queue && queue !== target ? "reject" : "ack";
    this.#world.trace(`${this.#node.name} settles ${publish.id}: ${outcome}`);
    this.#held.delete(tag);
    publish.wasAcked ||= isDone && this.#queue === target;
    if (isDone && this.#queue === queue && !this.#publisher) publish.ackedAtInterruption = this.#interruptions;
    if (outcome === "reject") for (const workload of this.#world.workloads) workload.rejected?.(publish, this);
    this.#session.settle(tag, false, outcome);
    return publish;
  }

  #transact(publisher: Publisher, tags: number[]): void {
    const world = this.#world;
    const transaction = this.#session.requireTransaction();
    if (world.random.chance(0.5) && !this.#node.isFenced) publisher.publish(true);
    if (world.random.chance(0.15)) {
      for (const tag of tags) this.#session.settle(tag, false, "ack");
      for (const publish of publisher.pending.splice(0)) publish.goneBy = "a rollback";
      return transaction.rollback();
    }

    const acked = tags.map((tag) => this.#settle(tag, true));
    const isIntact = world.ledger.watchLosses(this.#queue);
    const wasDoomed = world.hasDoomedLeader(this.#queue);
    this.#isCommitting = true;
    const committing = transaction.commit().then(() => {
      // A closed session is told nothing, not even of a returned message.
      if (this.#session.isClosed) return;
      world.trace(`${this.#node.name} has committed`);
      this.#isCommitting = false;
      publisher.conclude(true);
      if (!isIntact() || wasDoomed || world.hasDoomedLeader(this.#queue)) return;
      for (const publish of acked) publish.goneBy ??= "a committed ack";
    });
    world.attempt(committing, () => {
      publisher.conclude(false);
      this.close();
    });
  }
}
