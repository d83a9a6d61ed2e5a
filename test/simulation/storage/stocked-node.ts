import type { Core } from "../../../src/server/core.ts";
import type { StorageSizes } from "../../../src/storage/message-store.ts";
import { sleep } from "../world/clock.ts";
import { Machine } from "../world/machine.ts";
import { Random } from "../world/random.ts";
import { bindToFanout, bodyOf, connect, declareQueue, messageFor, openSession } from "../world/user.ts";

export const QUEUE_NAMES = ["left", "right"];

/** A simulated node with two queues, for tests that go step by step. Each method runs the clock until it is done. */
export class StockedNode {
  readonly machine: Machine;
  core!: Core;
  client!: ReturnType<typeof connect>;
  session!: ReturnType<typeof openSession>;

  constructor(storage: Partial<StorageSizes> = {}, seed = 1) {
    this.machine = new Machine(new Random(seed), { storage });
  }

  async start(): Promise<this> {
    this.core = await this.machine.clock.run(this.machine.start());
    this.client = connect(this.core.broker);
    this.session = openSession(this.client);
    for (const name of QUEUE_NAMES) {
      await this.machine.clock.run(declareQueue(this.client, name).then(() => bindToFanout(this.client, name)));
    }
    return this;
  }

  stop(): Promise<void> {
    return this.machine.clock.run(this.client.close().then(() => this.core.close()));
  }

  /** Publishes one batch, to both queues if none is named, and says whether all of it was confirmed. */
  async publish(queue: string | undefined, ...bodies: string[]): Promise<boolean> {
    const commits = bodies.map((body) => this.session.publisher.publish(messageFor(queue, Buffer.from(body)), true));
    return (await this.machine.clock.run(Promise.all(commits.map((commit) => commit.outcome())))).every(Boolean);
  }

  async take(queue: string, limit = Infinity, isAutoAck = true): Promise<string[]> {
    const bodies: string[] = [];
    const get = () => this.session.get(queue, isAutoAck, (_tag, message) => bodies.push(bodyOf(message).toString()));
    while (bodies.length < limit && (await this.machine.clock.run(get())));
    return bodies;
  }

  wait(milliseconds: number): Promise<void> {
    return this.machine.clock.run(sleep(this.machine.clock, milliseconds));
  }

  /** Flips one bit of `text`, in the file that holds it, and returns that file's name. */
  corrupt(text: string): string {
    const [name, bytes] = [...this.machine.disk.snapshot()].find(([, contents]) => contents.includes(text))!;
    bytes[bytes.indexOf(text)] ^= 1;
    this.machine.disk.tamper(name, bytes);
    return name;
  }
}

export function numbered(prefix: string, count: number, length = 0): string[] {
  return Array.from({ length: count }, (_, index) => `${prefix} ${index};`.padEnd(length));
}
