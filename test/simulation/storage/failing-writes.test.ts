import { expect, test } from "vitest";
import { numbered, StockedNode } from "./stocked-node.ts";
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
