import { expect, test } from "vitest";
import { openSession } from "../world/user.ts";
import { QUEUE } from "./clients.ts";
import { awaitConfirm, castOf, expectRecovery } from "./scripts.ts";

test.for([
  ["its queue's leader", 0],
  ["another node", 1],
] as const)("a consumer on %s is sent no more than its credit, whatever it settles", ([, index]) =>
  expectRecovery(
    "quorum",
    3,
    async (world) => {
      const { clients } = castOf(world)[index];
      for (let count = 0; count < 9; count++) await awaitConfirm(world, clients!.publish(true)!);
      const session = openSession(clients!.client);
      let deliveries = 0;
      const output = { deliver: () => deliveries++, cancelled() {} };
      const request = {
        queue: QUEUE,
        tag: "tag",
        isAutoAck: false,
        credit: 3,
        accepted() {},
        createOutput: () => output,
      };
      await world.clock.run(session.consume(request));
      await world.pass(100);
      session.settle(0, true, "requeue");
      await world.pass(100);
      expect(deliveries).toBe(3);

      session.consumers.get("tag")!.setCredit(2);
      await world.pass(100);
      expect(deliveries).toBe(5);
      await world.clock.run(session.close());
    },
    1,
  ),
);
