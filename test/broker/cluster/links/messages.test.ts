import { createHash, randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { MAX_FRAME_BYTES } from "../../../../src/cluster/links/frames.ts";
import { note, openPair, until } from "./fixture.ts";

const digest = (bytes: Uint8Array) => createHash("sha1").update(bytes).digest("hex");

test("messages of all sizes arrive in order and whole, in both directions, and payloads are copied", async () => {
  const { a, b } = await openPair();
  const sizes = [0, 1, 300, 70_000, 262_144, 5, 3_000_000, 0, 40_000_000, 17];
  for (const [from, to] of [
    [a.network, b.network],
    [b.network, a.network],
  ]) {
    const received: unknown[] = [];
    to.handle("bytes", (sender, message, payload) => received.push([sender, message, digest(payload)]));
    const sent = sizes.map((size) => {
      const [message, payload] = [{ type: "bytes", size, text: "é🐇" }, randomBytes(size)];
      const expected = [from.self, message, digest(payload)];
      from.send(to.self, message, payload);
      payload.fill(0);
      return expected;
    });
    await until(() => expect(received).toEqual(sent));
  }
});

test("a payload of over 512 MiB arrives, and one past the limit is refused without harm to the link", async () => {
  const { a, b } = await openPair({}, true);
  // Pages that are never written take no memory.
  const bytes = Buffer.alloc(MAX_FRAME_BYTES);
  const size = 513 * 2 ** 20;
  bytes.write("end", size - 3);
  b.network.handle("bytes", (_from, _message, payload) => b.events.push(`${payload.length} ${payload.subarray(-3)}`));
  expect(() => a.network.send("b", { type: "bytes" }, bytes)).toThrow(/larger than the limit/);
  a.network.send("b", { type: "bytes" }, bytes.subarray(0, size));
  await b.hears("up a", `${size} end`);
});

test("a message of an unknown type, or for a node with no link, is ignored", async () => {
  const { a, b } = await openPair();
  a.network.send("b", { type: "from-the-future" }, Buffer.from("?"));
  a.network.send("c", note("nobody"));
  a.network.send("b", note("known"));
  await b.hears("up a", "known");
  expect(b.log).toEqual([]);
});

test("an exception in a handler is logged and ends the link, with all that followed on it", async () => {
  const { a, b } = await openPair();
  b.network.handle("poison", () => {
    throw new Error("bad");
  });
  a.network.send("b", { type: "poison" });
  a.network.send("b", note("after"));
  await b.hears("up a", "down a", "up a");
  expect(b.log.join()).toMatch(/error in handling a message/);
});

test("close sends what is waiting first", async () => {
  const { a, b } = await openPair();
  a.network.send("b", note("large"), Buffer.alloc(30_000_000));
  a.network.send("b", note("last"));
  await a.network.close();
  await b.hears("up a", "large", "last", "down a");
  expect(a.events).toEqual(["up b", "down b"]);
});

test("a peer that does not read loses its link, though not from inside send", async () => {
  const { a, proxy } = await openPair({ maxUnsentBytes: 2 ** 20 });
  proxy.drop("forward");
  for (let count = 0; count < 200; count++) a.network.send("b", note("bulk"), Buffer.alloc(250_000));
  expect(a.events).toEqual(["up b"]);
  await a.hears("up b", "down b");
  expect(a.log.join()).toMatch(/does not keep up/);
});
