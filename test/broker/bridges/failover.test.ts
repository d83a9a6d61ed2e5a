import { expect, onTestFinished, test } from "vitest";
import { addShovel } from "../../support/bridges.ts";
import { atLength } from "../../support/client.ts";
import { Deployment } from "../../support/deployments.ts";
import { sharedEtcd } from "../../support/etcd.ts";
import { connect } from "../../support/http.ts";
import { sharedBroker } from "./fixture.ts";

const etcd = sharedEtcd();
const near = sharedBroker();

test("a bridge's consumer in another cluster ends with its leader, so that it cannot come back beside a successor", async () => {
  const far = await Deployment.start("quorum", etcd, {});
  onTestFinished(() => far.close());
  const { amqpUrl } = far.nodes[0];
  const client = await connect(amqpUrl);
  await client.declare("from", { "x-queue-type": "quorum" });
  await near.client.declare("to");
  await addShovel(near.api, "far", { "src-uri": amqpUrl, "src-queue": "from", "dest-queue": "to" });
  await atLength(async () => expect((await client.channel.checkQueue("from")).consumerCount).toBe(1));

  await far.failOver();
  await client.send("from", ["after"]);
  expect(await near.client.drain("to", 1)).toEqual(["after"]);
  expect(near.logs.join()).toContain("the consumer was cancelled");
});
