import { ByteReader } from "../../bytes/byte-reader.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Target } from "../../queue/forwarder.ts";
import { Message } from "../../queue/message.ts";
import { Budget, Cost } from "../../runtime/budget.ts";
import { yieldTurn } from "../../runtime/clock.ts";
import { Phase, Task } from "../../runtime/turn.ts";
import { Commit } from "../../storage/commit.ts";
import type { Context } from "../../vhost/context.ts";
import { DirectRoutes } from "./direct-routes.ts";

const BATCH_BYTES = 2 ** 20;
/** Publishers wait while this many batches are on their way to one node. */
const MAX_BATCHES = 16;

/** One turn's news from a node: the keys that it has come to want or no longer wants, and the client ids it claims. */
interface News {
  readonly kind: "news";
  readonly from: string;
  /** The keys replace all earlier ones. */
  readonly isWhole?: boolean;
  readonly keys: [key: string, isWanted: boolean][];
  readonly claims: [clientId: string, rank: number][];
}

export type PeerCall = News | { readonly kind: "retained" } | { readonly kind: "messages"; readonly base64: string };

export interface PeerEffects {
  readonly ask: (node: string, call: PeerCall) => Promise<unknown>;
  /** Ends the local connection with this client id. Resolves to false if that one wins instead. */
  readonly yieldTo: (clientId: string, rank: number, node: string) => Promise<boolean>;
  readonly localTargetsOf: (message: Message) => readonly Target[];
  /** Resolves when the store has answered for the retained messages that this node has routed so far. */
  readonly retained: () => Promise<unknown>;
}

/**
 * One vhost's dealings with the other nodes, none of which passes through etcd. Each node says which routing keys its
 * clean sessions want, and is sent one copy of each message that matches. Takeovers are broadcast.
 */
export class Peers {
  /** Leads to the nodes. */
  readonly routes = new DirectRoutes();
  readonly #context: Context;
  readonly #effects: PeerEffects;
  readonly #nodes = new Map<string, { target: NodeTarget; keys: Set<string> }>();
  #next: { news: News; refused: Promise<Set<number>> } | undefined = undefined;
  #nextRetained: Promise<unknown> | undefined = undefined;
  #receiving: Promise<void> = Promise.resolve();
  #lastRank = 0;

  constructor(context: Context, effects: PeerEffects) {
    this.#context = context;
    this.#effects = effects;
  }

  announce(key: string, isWanted: boolean): void {
    if (this.#context.cluster.remote) this.#gather().news.keys.push([key, isWanted]);
  }

  /** Resolves when every node that can be reached has all announcements so far. */
  get announced(): Promise<unknown> | undefined {
    return this.#context.cluster.remote && this.#gather().refused;
  }

  /** A Lamport clock: a new connection outranks all whose claims this node has made or heard of. */
  nextRank(): number {
    return ++this.#lastRank;
  }

  /** Resolves when no other node has a connection with this client id, or to false if one there has won. */
  async claim(clientId: string, rank: number): Promise<boolean> {
    if (!this.#context.cluster.remote) return true;
    const { news, refused } = this.#gather();
    const index = news.claims.push([clientId, rank]) - 1;
    return !(await refused).has(index);
  }

  /**
   * Resolves when the store has the retained messages that other nodes have routed so far. A new subscriber was not
   * among their targets, and would miss them for good if it read the store any sooner.
   */
  awaitRetained(): Promise<unknown> | undefined {
    if (!this.#context.cluster.remote) return undefined;
    return (this.#nextRetained ??= yieldTurn(this.#context.turn.clock).then(() => {
      this.#nextRetained = undefined;
      return this.#askAll({ kind: "retained" });
    }));
  }

  tellAll(node: string, keys: readonly string[]): Promise<unknown> {
    const news = { ...this.#emptyNews(), isWhole: true };
    return this.#effects.ask(node, { ...news, keys: keys.map((key) => [key, true]) });
  }

  forget(node: string): void {
    for (const key of this.#nodes.get(node)?.keys ?? []) this.#setWanted(node, key, false);
  }

  async answer(call: PeerCall): Promise<number[] | void> {
    if (call.kind === "messages") {
      const delivery = this.#receiving.then(() => this.#deliver(Buffer.from(call.base64, "base64")));
      this.#receiving = delivery.catch(() => {});
      return delivery;
    }
    if (call.kind === "retained") return this.#effects.retained().then(() => {});
    if (call.isWhole) this.forget(call.from);
    for (const [key, isWanted] of call.keys) this.#setWanted(call.from, key, isWanted);
    for (const [, rank] of call.claims) this.#lastRank = Math.max(this.#lastRank, rank);
    const granted = await Promise.all(call.claims.map((claim) => this.#effects.yieldTo(...claim, call.from)));
    return granted.flatMap((isGranted, index) => (isGranted ? [] : index));
  }

  #emptyNews(): News {
    return { kind: "news", from: this.#context.cluster.nodeName, keys: [], claims: [] };
  }

  #gather(): { news: News; refused: Promise<Set<number>> } {
    if (this.#next) return this.#next;
    const news = this.#emptyNews();
    const send = async (): Promise<Set<number>> => {
      await yieldTurn(this.#context.turn.clock);
      this.#next = undefined;
      return new Set((await this.#askAll(news)).flat() as number[]);
    };
    return (this.#next = { news, refused: send() });
  }

  /** A node that cannot be reached has nothing to say. */
  #askAll(call: PeerCall): Promise<unknown[]> {
    const nodes = [...this.#context.cluster.remote!.peers];
    return Promise.all(nodes.map((node) => this.#effects.ask(node, call).catch(() => [])));
  }

  #setWanted(node: string, key: string, isWanted: boolean): void {
    const known = this.#nodes.get(node) ?? {
      target: new NodeTarget(node, this.#context, this.#effects),
      keys: new Set<string>(),
    };
    this.#nodes.set(node, known);
    if (known.keys.has(key) === isWanted) return;
    known.keys[isWanted ? "add" : "delete"](key);
    this.routes[isWanted ? "add" : "remove"](key, known.target);
    this.#context.version++;
  }

  async #deliver(batch: Buffer): Promise<void> {
    const budget = new Budget();
    const message = new Message();
    for (const reader = ByteReader.of(batch); reader.remaining > 0;) {
      message.route = message.properties = message.body = reader.block;
      message.routeStart = reader.skip((message.routeLength = reader.uint16()));
      message.propertiesStart = reader.skip((message.propertiesLength = reader.uint32()));
      message.bodyStart = reader.skip((message.bodyLength = reader.uint32()));
      const blindLength = reader.uint32();
      message.blindKeys = blindLength === 0 ? undefined : reader.bytes(blindLength);
      const targets = this.#effects.localTargetsOf(message);
      for (const target of targets) target.publish(message);
      if (budget.mustYieldAfter((1 + targets.length) * Cost.delivery)) await yieldTurn(this.#context.turn.clock);
    }
  }
}

/** Sends messages to one node's clean sessions, in batches. A batch is confirmed when that node has them. */
class NodeTarget implements Target {
  readonly name: string;
  readonly #send: (base64: string) => Promise<unknown>;
  readonly #task: Task;
  readonly #batch = new ByteWriter();
  readonly #underWay = new Set<Commit>();
  #commit: Commit | undefined = undefined;

  constructor(node: string, { turn }: Context, { ask }: PeerEffects) {
    this.name = `MQTT clients on ${node}`;
    this.#send = (base64) => ask(node, { kind: "messages", base64 });
    this.#task = new Task(turn, Phase.seal, () => this.#flush());
  }

  publish(message: Message): Commit {
    const batch = this.#batch;
    const commit = (this.#commit ??= new Commit());
    batch.uint16(message.routeLength).copy(message.route, message.routeStart, message.routeLength);
    batch.uint32(message.propertiesLength).copy(message.properties, message.propertiesStart, message.propertiesLength);
    batch.uint32(message.bodyLength).copy(message.body, message.bodyStart, message.bodyLength);
    if (message.blindKeys) batch.longBytes(message.blindKeys);
    else batch.uint32(0);
    if (this.#underWay.size >= MAX_BATCHES) [commit.backPressure] = this.#underWay;
    if (batch.length >= BATCH_BYTES) this.#flush();
    else this.#task.schedule();
    return commit;
  }

  #flush(): void {
    const commit = this.#commit;
    if (!commit) return;
    this.#commit = undefined;
    this.#underWay.add(commit);
    // A failure is no loss to hide: the node has stopped, or ends those sessions when its link is back.
    const finish = (): void => void this.#underWay.delete(commit.finish("stored"));
    this.#send(this.#batch.written().toString("base64")).then(finish, finish);
    this.#batch.release();
  }
}
