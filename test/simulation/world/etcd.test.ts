import { expect, test } from "vitest";
import { ProcessClock, SimulatedClock } from "./clock.ts";
import { SimulatedEtcd } from "./etcd.ts";
import { Random } from "./random.ts";

const create = (key: string, isUrgent = false) => ({
  conditions: new Map([[key, 0]]),
  operations: [{ key, value: "value", isDurable: true }],
  isUrgent,
});

async function twoNodes() {
  const clock = new SimulatedClock();
  const etcd = new SimulatedEtcd(clock, new Random(1));
  const join = async (name: string) => {
    const process = new ProcessClock(clock);
    const { store, membership } = etcd.connect(name, process);
    const keys: string[] = [];
    const see = (entries) => void keys.push(...entries.map(({ key }) => key));
    see(await clock.run(store.open(see)));
    return { store, keys, process, holders: () => [...membership.leaseHolders].sort() };
  };
  return { clock, etcd, join, a: await join("a"), b: await join("b") };
}

test("one of two rival commits wins, and a later node is given the result", async () => {
  const { clock, join, a, b } = await twoNodes();
  const outcomes = await clock.run(Promise.all([a.store.commit(create("key")), b.store.commit(create("key"))]));
  expect(new Set(outcomes)).toEqual(new Set([true, false]));
  expect([a.keys, b.keys, (await join("c")).keys]).toEqual([["key"], ["key"], ["key"]]);
});

test("a node that is cut off holds up ordinary commits until its lease ends, and catches up later", async () => {
  const { clock, etcd, a, b } = await twoNodes();
  etcd.fail("b");
  await clock.run(a.store.commit(create("urgent", true)), 10);
  expect(a.holders()).toEqual(["a", "b"]);
  await clock.run(a.store.commit(create("ordinary")), 5100);
  expect([a.holders(), b.holders(), b.keys]).toEqual([["a"], ["a"], []]);
  etcd.recover("b");
  await clock.advance(3100);
  expect([b.holders(), b.keys]).toEqual([["a", "b"], a.keys]);
});

test("while etcd is down commits fail and no lease ends, not even a dead node's", async () => {
  const { clock, etcd, a, b } = await twoNodes();
  await clock.advance(10);
  etcd.fail();
  b.process.kill();
  await expect(clock.run(a.store.commit(create("key")))).rejects.toThrow(/etcd/);
  await clock.advance(20_000);
  expect(a.holders()).toEqual(["b"]);
  etcd.recover();
  await clock.advance(3100);
  expect(a.holders()).toEqual(["a", "b"]);
  await clock.advance(2000);
  expect(a.holders()).toEqual(["a"]);
});

test("of commits with an unknown outcome, some take effect", async () => {
  const { clock, etcd, a } = await twoNodes();
  etcd.unknownOutcomeRate = 1;
  for (let key = 0; key < 20; key++) await expect(clock.run(a.store.commit(create(`${key}`)))).rejects.toThrow(/etcd/);
  await clock.advance(5000);
  expect(a.keys.length).toBeGreaterThan(0);
  expect(a.keys.length).toBeLessThan(20);
});
