import { expect, test } from "vitest";
import { SimulatedClock } from "./clock.ts";
import { SimulatedNetwork, type SimulatedNode } from "./network.ts";
import { Random } from "./random.ts";
import { forEachSeed } from "./seeds.ts";

const NAMES = ["a", "b", "c"];

async function linkedPair() {
  const clock = new SimulatedClock();
  const network = new SimulatedNetwork(clock, new Random(1));
  const [a, b] = [network.start("a"), network.start("b")];
  const events: string[] = [];
  for (const node of [a, b]) {
    node.observe({ down: () => events.push(`${node.self} down`), refreshed: () => events.push(`${node.self} fresh`) });
    node.setAddresses();
  }
  await clock.advance(1000);
  return { clock, network, a, b, events };
}

/** Every node counts to every other, from 0 on each link, through random faults. Returns all that happened. */
async function countThroughFaults(seed: number): Promise<string[]> {
  const [clock, random] = [new SimulatedClock(), new Random(seed)];
  const network = new SimulatedNetwork(clock, random);
  const nodes = new Map<string, SimulatedNode>();
  const trace: string[] = [];
  let links = 0;
  const start = (name: string) => {
    const node = network.start(name);
    const state = new Map<string, { link: number; sent: number; heard: number; theirLink?: number }>();
    const newestHeard = new Map<string, number>();
    node.observe({
      up(peer) {
        expect(state.has(peer)).toBe(false);
        state.set(peer, { link: ++links, sent: 0, heard: 0 });
      },
      down(peer) {
        expect(state.delete(peer)).toBe(true);
        trace.push(`${clock.now()} ${name} lost ${peer}`);
      },
    });
    node.handle<{ type: "count"; link: number; count: number }>("count", (from, { link, count }) => {
      const mine = state.get(from)!;
      expect(link).toBeGreaterThanOrEqual(newestHeard.get(from) ?? 0);
      newestHeard.set(from, link);
      expect([link, count, node.clock.isPaused]).toEqual([(mine.theirLink ??= link), mine.heard++, false]);
    });
    const speak = () => {
      for (const [peer, mine] of state) node.send(peer, { type: "count", link: mine.link, count: mine.sent++ });
      node.clock.after(random.between(0, 200), speak);
    };
    speak();
    node.setAddresses();
    nodes.set(name, node);
  };
  NAMES.forEach(start);
  for (let step = 0; step < 25; step++) {
    const name = random.pick(NAMES);
    random.pick<() => unknown>([
      () => trace.push(network.partition(NAMES)),
      () => network.heal(),
      () => network.cut(name, random.pick(NAMES)),
      () => network.pause(name),
      () => network.resume(name),
      () => {
        network.crash(name, { isSilent: random.chance(0.5) });
        start(name);
      },
    ])();
    await clock.advance(random.between(0, 2000));
  }
  network.heal();
  for (const name of NAMES) network.resume(name);
  await clock.advance(4000);
  for (const node of nodes.values()) expect(NAMES.filter((peer) => node.isFresh(peer))).toHaveLength(2);
  return trace;
}

test("links keep their contract through all faults, and come back", async () => {
  expect(await forEachSeed(25, countThroughFaults)).toBeGreaterThan(0);
});

test("a seed repeats a run", async () => {
  expect(await countThroughFaults(3)).toEqual(await countThroughFaults(3));
});

test("a partition makes a peer stale first, and down after the silence", async () => {
  const { clock, network, a, events } = await linkedPair();
  network.split(["a"], ["b"]);
  await clock.advance(1600);
  expect([a.isFresh("b"), events]).toEqual([false, []]);
  await clock.advance(800);
  expect(events.sort()).toEqual(["a down", "b down"]);
});

test("a short pause keeps the link, and a node that wakes is stale until it is answered", async () => {
  const { clock, network, a, events } = await linkedPair();
  network.pause("a");
  await clock.advance(1600);
  network.resume("a");
  expect(a.isFresh("b")).toBe(false);
  await clock.advance(300);
  expect(events.sort()).toEqual(["a fresh", "b fresh"]);
});

test("disorder delays and repeats the chosen types alone, and loses none", async () => {
  const { clock, network, a, b } = await linkedPair();
  network.disorder = { types: ["unruly"], chance: 0.3, longestMilliseconds: 100 };
  const heard = { unruly: [] as number[], orderly: [] as number[] };
  const numbers = Array.from({ length: 50 }, (_, index) => index);
  for (const [type, list] of Object.entries(heard)) {
    b.handle(type, (_from, _message, payload) => list.push(payload[0]));
    for (const number of numbers) a.send("b", { type }, Uint8Array.of(number));
  }
  await clock.advance(500);
  expect(heard.orderly).toEqual(numbers);
  expect(heard.unruly.length).toBeGreaterThan(50);
  expect([...new Set(heard.unruly)]).not.toEqual(numbers);
  expect(new Set(heard.unruly)).toEqual(new Set(numbers));
});
