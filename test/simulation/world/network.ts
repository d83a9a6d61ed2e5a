import type { Network, PeerMessage, PeerObserver } from "../../../src/cluster/network.ts";
import type { Clock, Timer } from "../../../src/runtime/clock.ts";
import { type Frame, LinkEnd } from "./link-end.ts";
import { PausableClock } from "./pausable-clock.ts";
import type { Random } from "./random.ts";

/** Breaks the promise of order on purpose, for protocols that claim not to need it. Nothing is lost on a live link. */
export interface Disorder {
  readonly types: readonly string[];
  /** The chance that such a message is held back, and again the chance that it is repeated. */
  readonly chance: number;
  readonly longestMilliseconds: number;
  /** Whether a late message may travel on a later link. */
  readonly outlivesLink?: boolean;
}

type Handler = (from: string, message: never, payload: Buffer) => void;

/** One process's view of the network. An exception in a handler is not caught, so that it fails the simulation. */
export class SimulatedNode implements Network {
  readonly self: string;
  /** Run all of the process on this, so that it stops with `crash` and `pause`. */
  readonly clock: PausableClock;
  readonly peers = new Set<string>();
  readonly ends = new Map<string, LinkEnd>();
  wantsLinks = false;
  readonly #world: SimulatedNetwork;
  readonly #handlers = new Map<string, Handler>();
  readonly #observers: PeerObserver[] = [];

  constructor(world: SimulatedNetwork, self: string, clock: PausableClock) {
    this.#world = world;
    this.self = self;
    this.clock = clock;
  }

  /** As in the real network, no link is made before this is called. All nodes know each other's address. */
  setAddresses(_addresses?: ReadonlyMap<string, string>): void {
    this.wantsLinks = true;
    this.#world.redial();
  }

  async close(): Promise<void> {
    this.wantsLinks = false;
    await new Promise<void>((resolve) => this.clock.soon(resolve));
    for (const end of this.ends.values()) {
      end.flush();
      end.close();
    }
  }

  isFresh(node: string): boolean {
    return this.ends.get(node)?.isFresh ?? false;
  }

  send<Message extends PeerMessage>(node: string, message: Message, payload?: Uint8Array): void {
    if (!this.peers.has(node)) return;
    const end = this.ends.get(node)!;
    const frame: Frame = { kind: "message", header: JSON.stringify(message), payload: Buffer.from(payload ?? []) };
    const { disorder, random } = this.#world;
    if (!disorder?.types.includes(message.type)) return end.send(frame);
    const sendLate = () =>
      this.clock.after(random.fraction() * disorder.longestMilliseconds, () => {
        (disorder.outlivesLink ? this.ends.get(node) : end)?.send(frame);
      });
    if (random.chance(disorder.chance)) sendLate();
    else end.send(frame);
    if (random.chance(disorder.chance)) sendLate();
  }

  sentBytes(node: string): number {
    return this.ends.get(node)?.sentBytes ?? 0;
  }

  hasArrived(node: string, sentBytes: number): boolean {
    return (this.ends.get(node)?.other.receivedBytes ?? Infinity) >= sentBytes;
  }

  handle<Message extends PeerMessage>(
    type: Message["type"],
    handler: (from: string, message: Message, payload: Buffer) => void,
  ): void {
    this.#handlers.set(type, handler);
  }

  observe(observer: PeerObserver): void {
    this.#observers.push(observer);
  }

  addEnd(node: string): LinkEnd {
    const world = this.#world;
    const tell = (event: keyof PeerObserver, wasSilent = false) =>
      this.#observers.forEach((observer) => observer[event]?.(node, wasSilent));
    const end = new LinkEnd({
      clock: this.clock,
      random: world.random,
      delay: () => world.delay(node, this.self),
      bytesPerMillisecond: () => world.bytesPerMillisecond(this.self, node),
      isInboundBlocked: () => world.isBlocked(node, this.self),
      up: () => {
        this.peers.add(node);
        tell("up");
      },
      received: (header, payload) => {
        const [message, lent] = [JSON.parse(header), Buffer.from(payload)];
        this.#handlers.get(message.type)?.(node, message as never, lent);
        // The real buffer is reused, so a handler that keeps it must come to grief here too.
        lent.fill(0xdd);
      },
      refreshed: () => tell("refreshed"),
      closed: (wasSilent) => {
        this.ends.delete(node);
        if (this.peers.delete(node)) tell("down", wasSilent);
        world.redial();
      },
    });
    this.ends.set(node, end);
    return end;
  }
}

/** The links between simulated nodes, and all that can go wrong with them. */
export class SimulatedNetwork {
  readonly random: Random;
  disorder: Disorder | undefined;
  bytesPerMillisecond = (_from: string, _to: string): number => Infinity;
  /** How long one write takes to arrive. */
  delay = (_from: string, _to: string): number => 0.05 + this.random.fraction() * (this.random.chance(0.02) ? 40 : 0.5);
  readonly #clock: Clock;
  readonly #nodes = new Map<string, SimulatedNode>();
  readonly #blocked = new Set<string>();
  readonly #dialling = new Set<string>();
  readonly #flaps = new Set<Timer>();

  constructor(clock: Clock, random: Random) {
    this.#clock = clock;
    this.random = random;
  }

  /** Starts a process under this name, after crashing the one that had it. */
  start(name: string): SimulatedNode {
    this.crash(name);
    const node = new SimulatedNode(this, name, new PausableClock(this.#clock));
    this.#nodes.set(name, node);
    return node;
  }

  /** Kills the process. Its peers see their sockets close, or after a power cut only silence. */
  crash(name: string, { isSilent = false } = {}): void {
    const node = this.#nodes.get(name);
    this.#nodes.delete(name);
    node?.clock.kill();
    for (const end of node?.ends.values() ?? []) end.other.sever(!isSilent);
  }

  pause(name: string): void {
    this.#nodes.get(name)?.clock.pause();
  }

  resume(name: string): void {
    this.#nodes.get(name)?.clock.resume();
    this.redial();
  }

  /** Resets the link. Each direction loses a tail, each end notices in its own time, and the nodes link again. */
  cut(one: string, other: string): void {
    const end = this.#nodes.get(one)?.ends.get(other) ?? this.#nodes.get(other)?.ends.get(one);
    end?.sever(true);
    end?.other.sever(true);
  }

  /** Silently stops all that goes one way, until `heal`. */
  block(from: string, to: string): void {
    this.#blocked.add(`${from}>${to}`);
  }

  /** A node on neither side is a bridge: it still reaches both. */
  split(side: readonly string[], otherSide: readonly string[]): void {
    for (const route of routesBetween(side, otherSide)) this.#blocked.add(route);
  }

  /** Splits and joins the two sides by turns, until `heal`. */
  flap(side: readonly string[], otherSide: readonly string[], longestMilliseconds = 4000): void {
    const toggle = (isSplit: boolean): void => {
      if (isSplit) this.split(side, otherSide);
      else this.#unblock(routesBetween(side, otherSide));
      const timer = this.#clock.after(this.random.fraction() * longestMilliseconds, () => {
        this.#flaps.delete(timer);
        toggle(!isSplit);
      });
      this.#flaps.add(timer);
    };
    toggle(true);
  }

  /** Makes a partition of a random kind among two or more nodes, and describes it. */
  partition(names: readonly string[]): string {
    const left = [...names];
    const order = names.map(() => left.splice(this.random.between(0, left.length - 1), 1)[0]);
    const kind = this.random.pick(["halves", "alone", "bridge", "one-way", "flapping"]);
    if (kind === "bridge" && order.length > 2) order.pop();
    const side = order.splice(0, kind === "alone" ? 1 : Math.floor(order.length / 2));
    if (kind === "flapping") this.flap(side, order);
    else if (kind !== "one-way") this.split(side, order);
    else {
      const [senders, receivers] = this.random.chance(0.5) ? [side, order] : [order, side];
      for (const from of senders) for (const to of receivers) this.block(from, to);
    }
    return `${kind}: ${side} | ${order}`;
  }

  heal(): void {
    for (const timer of this.#flaps) timer.cancel();
    this.#flaps.clear();
    this.#unblock([...this.#blocked]);
  }

  isBlocked(from: string, to: string): boolean {
    return this.#blocked.size > 0 && this.#blocked.has(`${from}>${to}`);
  }

  /** Soon links each pair that can have a link and has none. */
  redial(): void {
    for (const one of this.#nodes.values()) {
      for (const other of this.#nodes.values()) {
        const pair = `${one.self}>${other.self}`;
        if (one.self >= other.self || this.#dialling.has(pair) || !this.#canLink(one, other)) continue;
        this.#dialling.add(pair);
        this.#clock.after(this.random.between(1, this.random.chance(0.2) ? 500 : 40), () => {
          this.#dialling.delete(pair);
          if (!this.#canLink(one, other)) return this.redial();
          const [chooser, follower] = [one.addEnd(other.self), other.addEnd(one.self)];
          [chooser.other, follower.other] = [follower, chooser];
          chooser.open();
        });
      }
    }
  }

  #canLink(one: SimulatedNode, other: SimulatedNode): boolean {
    const isReady = (node: SimulatedNode, { self: peer }: SimulatedNode) =>
      this.#nodes.get(node.self) === node &&
      node.wantsLinks &&
      !node.clock.isPaused &&
      !node.ends.has(peer) &&
      !this.isBlocked(node.self, peer);
    return isReady(one, other) && isReady(other, one);
  }

  #unblock(routes: readonly string[]): void {
    for (const route of routes) this.#blocked.delete(route);
    for (const node of this.#nodes.values()) for (const end of node.ends.values()) end.retry();
    this.redial();
  }
}

function routesBetween(side: readonly string[], otherSide: readonly string[]): string[] {
  return side.flatMap((one) => otherSide.flatMap((other) => [`${one}>${other}`, `${other}>${one}`]));
}
