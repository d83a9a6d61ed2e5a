import { expect, test, vi } from "vitest";
import { EPOCHS } from "../../../../src/session/unacked-page.ts";
import { RoutedQueue } from "../../../../src/cluster/queues/routed-queue.ts";

test("a delivery that is held through any number of changes of leader never settles another leader's message", async () => {
  const settle = vi.fn();
  const site = { served: undefined };
  const handle = new RoutedQueue(site as never, { network: {} } as never, "run");
  const changeLeader = () => {
    const get = async (receiver) => (receiver({ lane: 1 }, 0), true);
    Object.assign(site, { served: { queue: { get, settle } } });
    handle.reroute();
  };
  const takeLane = () => new Promise<number>((resolve) => void handle.get(({ lane }) => (resolve(lane), undefined)));

  changeLeader();
  const oldLane = await takeLane();
  for (let changes = 0; changes < EPOCHS; changes++) changeLeader();
  const newLane = await takeLane();
  handle.settle(oldLane, 7, 1, 0, "ack");
  expect(settle).not.toHaveBeenCalled();
  handle.settle(newLane, 7, 1, 0, "ack");
  expect(settle.mock.calls).toEqual([[1, 7, 1, 0, "ack"]]);
});
