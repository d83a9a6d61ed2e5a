import type { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Random } from "../simulation/world/random.ts";
import { type Entry, Ledger, type Outcome, type Promises } from "./ledger.ts";

const BATCH = 4;
const BURST = 30;
const BURST_CHANCE = 0.01;
const PAUSE_MILLISECONDS = 200;
const MOST_UNANSWERED = 100;
/** Without this, a slow machine would spend itself on large bodies, and starve the leases in etcd. */
const MOST_UNANSWERED_BYTES = 3 * 2 ** 20;
const RECONNECT_MILLISECONDS = 400;

/** A node's name, and its ports on loopback. They stay the same when it restarts. */
export interface Address {
  name: string;
  amqp: number;
  ws: number;
  mqtt: number;
  stream: number;
  http: number;
}

/** One connection of a client. `end` is for whatever makes it useless, and `signal` tells the client to close it. */
export interface Visit {
  readonly node: Address;
  readonly signal: AbortSignal;
  readonly end: (reason: unknown) => void;
}

/** Runs the clients of all workloads, and keeps their ledgers. */
export class Traffic {
  readonly nodes: Address[];
  readonly random: Random;
  readonly ledgers: Ledger[] = [];
  readonly note: (text: string) => void;
  phase: "preparing" | "publishing" | "draining" = "preparing";
  /** Those of the clients that reconnect by themselves. */
  readonly ownSockets = new Set<Socket>();
  readonly #visits = new Set<Visit>();
  #isStopped = false;

  constructor(nodes: Address[], random: Random, note: (text: string) => void) {
    this.nodes = nodes;
    this.random = random;
    this.note = note;
  }

  ledger(name: string, promises: Promises, bytesOf?: (id: number) => number): Ledger {
    this.ledgers.push(new Ledger(name, promises, bytesOf));
    return this.ledgers.at(-1)!;
  }

  /**
   * Connects to a random node, and to another whenever that visit ends. Clients have no heartbeats or timeouts, so that
   * reconnecting cannot hide a hang of the broker.
   */
  keepConnected(client: string, begin: (visit: Visit) => unknown): void {
    if (this.#isStopped) return;
    const controller = new AbortController();
    const { signal } = controller;
    const node = this.random.pick(this.nodes);
    const end = (reason: unknown) => {
      if (!this.#visits.delete(visit)) return;
      this.note(`${client} leaves ${node.name}: ${reason}`);
      controller.abort();
      setTimeout(() => this.keepConnected(client, begin), RECONNECT_MILLISECONDS);
    };
    const visit = { node, signal, end };
    this.#visits.add(visit);
    this.note(`${client} goes to ${node.name}`);
    (async () => begin(visit))().catch(end);
  }

  /** Calls `act` several times a second, while there is publishing and the visit lasts. */
  async repeat({ signal }: Pick<Visit, "signal">, act: () => unknown): Promise<void> {
    for (; !signal.aborted && !this.#isStopped; await sleep(this.random.between(0, 2 * PAUSE_MILLISECONDS)))
      if (this.phase === "publishing") await act();
  }

  /** Sends the ledger's messages, without waiting for each outcome. Those that have none when the visit ends are in doubt. */
  publish(visit: Pick<Visit, "signal">, ledger: Ledger, send: (entry: Entry) => Promise<Outcome>): Promise<void> {
    const unanswered = new Set<number>();
    let unansweredBytes = 0;
    visit.signal.addEventListener("abort", () => unanswered.forEach((id) => ledger.answer(id, "in-doubt")));
    const sendNext = async () => {
      const entry = ledger.next();
      unanswered.add(entry.id);
      unansweredBytes += entry.body.length;
      const outcome = await send(entry).catch((error) => this.note(`${ledger.name} ${entry.id} fails: ${error}`));
      ledger.answer(entry.id, outcome ?? "in-doubt");
      unanswered.delete(entry.id);
      unansweredBytes -= entry.body.length;
    };
    const hasRoom = () => unanswered.size < MOST_UNANSWERED && unansweredBytes < MOST_UNANSWERED_BYTES;
    return this.repeat(visit, () => {
      const batch = this.random.chance(BURST_CHANCE) ? BURST : BATCH;
      for (let count = 0; count < batch && hasRoom(); count++) void sendNext();
    });
  }

  async untilDraining(): Promise<void> {
    while (this.phase !== "draining") await sleep(100);
  }

  /** Drops about half of the connections, without a goodbye. */
  dropClients(): void {
    for (const visit of this.#visits) if (this.random.chance(0.5)) visit.end("dropped");
    for (const socket of this.ownSockets) if (this.random.chance(0.5)) socket.destroy();
  }

  stop(): void {
    this.#isStopped = true;
    this.phase = "draining";
    for (const visit of this.#visits) visit.end("the run is over");
  }
}
