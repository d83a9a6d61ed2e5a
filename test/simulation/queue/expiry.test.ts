import { expect, test } from "vitest";
import { numbered, StockedNode } from "../storage/stocked-node.ts";
import { messageFor } from "../world/user.ts";

test("a message expires in the middle of a backlog, though the cache cannot hold both its chunk and the head", async () => {
  for (let seed = 1; seed <= 10; seed++) {
    const node = await new StockedNode({ cacheBytes: 4096 }, seed).start();
    await node.publish("left", ...numbered("before", 10, 60_000));
    node.session.publisher.publish(
      messageFor("left", Buffer.alloc(60_000), { deliveryMode: 2, expiration: "1000" }),
      true,
    );
    await node.publish("left", ...numbered("after", 10, 60_000));
    await node.wait(1020);
    expect((await node.client.topology.useQueue("left").handle.counts()).ready).toBe(20);
  }
});
