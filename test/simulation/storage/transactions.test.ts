import { expect, test } from "vitest";
import { numbered, StockedNode } from "./stocked-node.ts";
import { declareQueue } from "../world/user.ts";

test.for([1, 1000])("%i messages that a transaction has rejected stay rejected after a power cut", async (count) => {
  const node = await new StockedNode().start();
  const { machine } = node;
  const bodies = numbered("letter", count);
  const table = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "right" };
  await machine.clock.run(declareQueue(node.client, "work", table));
  await node.publish("work", ...bodies);
  await node.take("work", Infinity, false);
  await node.wait(1000);
  node.session.selectTransactions();
  node.session.settle(0, true, "reject");
  await machine.clock.run(node.session.requireTransaction().commit());
  machine.cutPower();

  await node.start();
  await machine.clock.run(declareQueue(node.client, "work", table));
  await node.wait(1000);
  expect([await node.take("work"), [...new Set(await node.take("right"))]]).toEqual([[], bodies]);
});
