import { expect, test } from "vitest";
import { removeExchange, removeQueue } from "../../../src/vhost/removal.ts";
import { sleep } from "../world/clock.ts";
import { Machine } from "../world/machine.ts";
import { Random } from "../world/random.ts";
import { connect } from "../world/user.ts";
import { createLedger, WaitingWorkload } from "./waiting-workload.ts";

test("a delayed exchange gets a new queue when it loses its own, and takes that with it when it goes", async () => {
  const random = new Random(1);
  const machine = new Machine(random, {});
  const scenario = async () => {
    const { broker } = await machine.start();
    const client = connect(broker);
    const ledger = createLedger();
    const workload = new WaitingWorkload(client, machine.process, random, ledger);
    await workload.declare();
    const exchange = client.vhost.requireExchange("later");
    await removeQueue(exchange.hiddenQueue!);
    for (let step = 0; step < 30; step++) await workload.step();
    await workload.drain();
    expect(ledger.owed.arrived.size).toBeGreaterThan(0);

    await removeExchange(client.vhost, exchange, () => true);
    await sleep(machine.process, 1000);
    const { catalog } = broker.context;
    expect([catalog.all("queue").filter(({ exchangeId }) => exchangeId), catalog.all("tombstone")]).toEqual([[], []]);
  };
  await machine.clock.run(scenario());
});
