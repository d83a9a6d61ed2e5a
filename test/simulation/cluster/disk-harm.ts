import type { ClusterNode } from "./node.ts";
import type { QueueRecord } from "./queues.ts";
import type { World } from "./world.ts";
import { SimulatedDisk } from "../world/disk.ts";

/** How late etcd may still apply a write whose outcome was unknown. */
const LATE_WRITE_MILLISECONDS = 4500;
/** By then, etcd has a watermark that is above all that a node has said. */
export const WATERMARK_MILLISECONDS = 2200;

/** The ways in which one node's disk loses what it had synced. */
export class DiskHarm {
  readonly victim: ClusterNode;
  readonly #world: World;
  readonly #backups: Map<string, Buffer>[] = [];

  constructor(world: World, victim: ClusterNode) {
    this.#world = world;
    this.victim = victim;
  }

  takeBackup(): void {
    this.#backups.push(this.victim.disk.snapshot());
  }

  async strike(): Promise<void> {
    if (!this.#isDispensable()) return;
    this.#harm();
    if (this.#world.random.chance(0.7)) await this.victim.start();
  }

  /** At the worst moment: the victim and one other node have confirmed what the rest lack, and only that node stays down. */
  async strikeTheMajority(): Promise<void> {
    const world = this.#world;
    const { random } = world;
    const { victim } = this;
    if (!this.#isDispensable()) return;
    const sound = world.queues.live.filter(({ isQuorum }) => isQuorum);
    const others = world.nodes.filter((node) => node !== victim);
    const witnesses = others.filter(() => random.chance(0.3));
    const laggards = others.filter((node) => !witnesses.includes(node));
    if (witnesses.length === 0) witnesses.push(laggards.pop()!);
    for (const node of laggards) node.kill();
    await world.pass(random.pick([5, 1500]));
    this.takeBackup();
    for (let rounds = 4; rounds > 0; rounds--) await world.work();
    await world.pass(WATERMARK_MILLISECONDS + 500);
    if (!this.#isDispensable(sound)) return;
    for (const node of witnesses) node.kill();
    this.#harm();
    for (const node of [victim, ...laggards]) await node.start();
    await world.pass(random.pick([500, 5000]));
    await world.work();
  }

  #harm(): void {
    const { victim } = this;
    const { random, clock } = this.#world;
    const ways = [
      () => (victim.disk = new SimulatedDisk(random)),
      () => this.#spoil(/^segment/),
      () => this.#spoil(/^checkpoint/),
      () => this.#spoil(/^journal/, ["remove"]),
    ];
    // These look sound. Nothing can show them if all that they lose is from the node's last moments.
    const subtleWays = [() => this.#spoil(/^journal/, ["flip", "cut"]), () => this.#restore()];
    const isMarked = clock.now() - Math.max(victim.lastReplicatedAt, victim.lastTroubledAt) > WATERMARK_MILLISECONDS;
    this.#world.trace(`harm ${victim.name}`);
    const way = random.pick(isMarked && victim.core && random.chance(0.7) ? subtleWays : ways);
    victim.cutPower();
    way();
  }

  #restore(): void {
    if (this.#backups.length === 0) return;
    this.#world.trace("restore a backup");
    this.victim.restore(this.#world.random.pick([this.#backups.at(-1)!, ...this.#backups]));
  }

  /** Flips a bit in one of the files, cuts it short or removes it. */
  #spoil(pattern: RegExp, ways = ["flip", "cut", "remove"]): void {
    const { random } = this.#world;
    const { disk } = this.victim;
    const files = [...disk.snapshot()].filter(([name, bytes]) => pattern.test(name) && bytes.length > 0);
    if (files.length === 0) return;
    const [name, bytes] = random.pick(files);
    const [way, offset] = [random.pick(ways), random.between(0, bytes.length - 1)];
    this.#world.trace(`${way} ${name} at ${offset}`);
    bytes[offset] ^= 1;
    disk.tamper(name, way === "remove" ? undefined : way === "cut" ? bytes.subarray(0, offset) : bytes);
  }

  /** Whether the other nodes have all that each queue needs, whatever is under way. */
  #isDispensable(exceptions: QueueRecord[] = []): boolean {
    // A queue that becomes a classic one may be about to keep only the victim's copy.
    if (this.#world.queues.live.some(({ type, isConverting }) => isConverting && type === "classic")) return false;
    return this.#world.queues.liveWithStreams.every(
      (queue) => (queue.isQuorum && exceptions.includes(queue)) || this.#isDispensableFor(queue),
    );
  }

  #isDispensableFor({ id, name, isQuorum }: QueueRecord): boolean {
    const world = this.#world;
    const { victim } = this;
    if (isQuorum) {
      const replica = world.leaderOf(name)?.core!.multiNode!.sites.get(id)?.replica;
      const size = replica?.policy.members.length ?? 0;
      return (
        size >= 2 &&
        replica!.leadership!.successors().length >= size - 1 &&
        (replica!.log.rule?.pendingSince ?? Infinity) === Infinity
      );
    }
    const isWriting = world.clock.now() - victim.lastRosterWriteAt < (world.hasUpsetEtcd ? LATE_WRITE_MILLISECONDS : 5);
    return !isWriting && world.placementOf(id)?.members.some(({ node }) => node !== victim.name) === true;
  }
}
