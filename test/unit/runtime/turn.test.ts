import { expect, test } from "vitest";
import { systemClock } from "../../../src/runtime/clock.ts";
import { Phase, Task, Turn } from "../../../src/runtime/turn.ts";

test("a task's exception is thrown at once, and a program that survives it loses no other task", () => {
  const immediates: (() => void)[] = [];
  const turn = new Turn({ ...systemClock, soon: (action) => void immediates.push(action) });
  const ran: string[] = [];
  const task = (phase, name: string) => new Task(turn, phase, () => void ran.push(name));
  const [before, after, later] = [task(Phase.seal, "before"), task(Phase.seal, "after"), task(Phase.write, "later")];
  const failing = new Task(turn, Phase.seal, () => {
    throw new Error("broken");
  });
  for (const each of [before, failing, after, later]) each.schedule();

  expect(immediates.shift()).toThrow("broken");
  expect(ran).toEqual(["before"]);
  immediates.shift()?.();
  expect(ran).toEqual(["before", "after", "later"]);
  after.schedule();
  immediates.shift()?.();
  expect(ran).toEqual(["before", "after", "later", "after"]);
});
