import { expect, test } from "vitest";
import { CallGroup, Calls } from "../../../src/cluster/calls.ts";

test("giving up a group of calls spares those whose answers have arrived, even in the same read", async () => {
  const handlers = new Map();
  const ids: number[] = [];
  const calls = new Calls({
    self: "a",
    peers: new Set(["b"]),
    send: (_node, { id }) => void ids.push(id),
    handle: (type, handler) => handlers.set(type, handler),
    observe() {},
  } as never);
  const purge = calls.define("purge", () => 0);
  const group = new CallGroup();
  const [answered, unanswered] = [purge("b", {}, group), purge("b", {}, group)];
  handlers.get("answer")("b", { id: ids[0], result: 7 });
  group.cancel(new Error("detached"));
  await expect(unanswered).rejects.toThrow("detached");
  expect(await answered).toBe(7);
});
