import { expect, test } from "vitest";
import { numbered, StockedNode } from "./stocked-node.ts";
import { Machine } from "../world/machine.ts";
import { Random } from "../world/random.ts";
import { declareQueue } from "../world/user.ts";

test("while writes fail, each rejected message still reaches its dead-letter queue once", async () => {
  for (let seed = 1; seed <= 20; seed++) {
    const node = await new StockedNode({}, seed).start();
    const { clock, disk } = node.machine;
    const bodies = numbered("letter", 100);
    const table = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "right" };
    await clock.run(declareQueue(node.client, "work", table));
    await node.publish("work", ...bodies);
    await node.take("work", Infinity, false);
    node.session.settle(0, true, "reject");
    // Writes begin to fail at any moment of the letters' way.
    await node.wait(seed / 10);
    disk.failureRate = 1;
    await node.wait(5000);
    disk.failureRate = 0;
    await node.wait(10_000);
    expect(await node.take("right")).toEqual(bodies);
  }
});

test("a new folder that takes no journal stops the start, and opens undamaged later", async () => {
  const machine = new Machine(new Random(1), {});
  machine.disk.failingSyncs = /journal/;
  await expect(machine.clock.run(machine.start())).rejects.toThrow("EIO");
  machine.disk.failingSyncs = undefined;
  await machine.clock.run(machine.start());
  expect(machine.damage).toEqual([]);
});
