import { expect, test } from "vitest";
import { note, openNode, openPair, until } from "./fixture.ts";

test("nodes that dial each other at once get one link", async () => {
  for (let round = 0; round < 30; round++) {
    const [a, b] = [await openNode("a"), await openNode("b")];
    const dials = [() => a.dial("b", b.address), () => b.dial("a", a.address)];
    for (const dial of round % 2 ? dials : dials.reverse()) dial();
    await Promise.all([a.hears("up b"), b.hears("up a")]);
    a.network.send("b", note("hello"));
    b.network.send("a", note("hello"));
    await Promise.all([a.hears("up b", "hello"), b.hears("up a", "hello")]);
    expect([a.log, b.log]).toEqual([[], []]);
    await Promise.all([a.network.close(), b.network.close()]);
  }
});

test("a cut link goes down, and comes back by itself", async () => {
  const { a, b, proxy } = await openPair();
  proxy.cut();
  await Promise.all([a.hears("up b", "down b"), b.hears("up a", "down a")]);
  expect([a.network.peers.size, a.network.isFresh("b")]).toEqual([0, false]);
  proxy.pass();
  await Promise.all([a.hears("up b", "down b", "up b"), b.hears("up a", "down a", "up a")]);
});

test("a node that has moved is dialled at its new address", async () => {
  const { a, b } = await openPair();
  await b.network.close();
  a.dial("b", (await openNode("b")).address);
  await a.hears("up b", "down b", "up b");
  expect(a.network.peers.has("b")).toBe(true);
});

test.for(["a", "b"] as const)("when %s restarts unseen, its old link ends first and is heard no more", async (name) => {
  const pair = await openPair();
  const [old, survivor] = name === "a" ? [pair.a, pair.b] : [pair.b, pair.a];
  pair.proxy.drop();
  old.network.send(survivor.network.self, note("old"));
  const restarted = await openNode(name);
  restarted.network.observe({ up: (node) => restarted.network.send(node, note("new")) });
  restarted.dial(survivor.network.self, survivor.address);
  await survivor.hears(`up ${name}`, `down ${name}`, `up ${name}`, "new");
  pair.proxy.pass();
  await old.network.close();
  restarted.network.send(survivor.network.self, note("newer"));
  await survivor.hears(`up ${name}`, `down ${name}`, `up ${name}`, "new", "newer");
  expect(restarted.events).toHaveLength(1);
});

test.for([undefined, "forward", "backward"] as const)("a silent peer is stale before it is down (%s)", async (way) => {
  const { a, b, proxy } = await openPair();
  const wasFresh: boolean[] = [];
  a.network.observe({ down: () => wasFresh.push(b.network.isFresh("a")) });
  b.network.observe({ down: () => wasFresh.push(a.network.isFresh("b")) });
  proxy.drop(way);
  await Promise.all([a.hears("up b", "down b"), b.hears("up a", "down a")]);
  expect(wasFresh).toEqual([false, false]);
  proxy.pass();
  await until(() => expect([a.network.isFresh("b"), b.network.isFresh("a")]).toEqual([true, true]));
});

test("a stall of this process is not the peer's silence, and answers from before it do not count", async () => {
  const { a, b } = await openPair({}, true);
  a.network.observe({ refreshed: (node) => a.events.push(`refreshed ${node}`) });
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2600);
  expect(a.network.isFresh("b")).toBe(false);
  await a.hears("up b", "refreshed b");
  expect([a.network.isFresh("b"), b.events]).toEqual([true, ["up a"]]);
});

test("part of a frame counts as life", async () => {
  const { a, b, proxy } = await openPair();
  // One read for each tenth of a second makes the frame outlast the silence, with all pings stuck behind it.
  let reads = 0;
  proxy.onBytes = (_bytes, direction) => {
    if (direction === "backward" || ++reads > 30) return;
    proxy.drop("forward");
    setTimeout(() => proxy.pass(), 100);
  };
  a.network.send("b", note("slow"), Buffer.alloc(20_000_000));
  await b.hears("up a", "slow");
  expect([reads > 30, a.events]).toEqual([true, ["up b"]]);
});

test("pings pass the bulk data that waits for a slow link", async () => {
  const { a, b, proxy } = await openPair();
  proxy.throttle(4e6);
  a.network.send("b", note("bulk"), Buffer.alloc(12e6));
  let wasStale = false;
  await until(() => {
    wasStale ||= !a.network.isFresh("b") || !b.network.isFresh("a");
    expect(b.events).toEqual(["up a", "bulk"]);
  });
  expect(wasStale).toBe(false);
});
