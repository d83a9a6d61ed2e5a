import { expect, onTestFinished, test } from "vitest";
import { atLength, numbers } from "../../../support/client.ts";
import { Deployment } from "../../../support/deployments.ts";
import { sharedEtcd } from "../../../support/etcd.ts";
import { apiAt } from "../../../support/http.ts";
import { Offset, RawStreamClient, streamClient } from "../../../support/streams.ts";

const etcd = sharedEtcd();

test("clients of other nodes carry on through a failover, and a group forms again", async () => {
  const cluster = await Deployment.start("quorum", etcd, { streamPort: 0, httpPort: 0 });
  onTestFinished(() => cluster.close());
  const [a, , c] = cluster.nodes;
  const api = apiAt(a.httpUrl!);
  const [writer, reader] = [await streamClient(a.streamUrl), await streamClient(c.streamUrl)];
  await writer.createStream({ stream: "s" });
  expect((await api("GET queues/%2F/s")).body.node).toBe("b");
  const publisher = await writer.declarePublisher({ stream: "s", publisherRef: "p" });
  const bodies: string[] = [];
  const consumer = await reader.declareConsumer(
    { stream: "s", offset: Offset.first(), consumerRef: "c" },
    (message) => {
      bodies.push(String(message.content));
    },
  );
  const member = await RawStreamClient.open(c.streamUrl);
  await member.subscribe(0, "s", { "single-active-consumer": "true", name: "g" });
  (await member.update()).answer({ offset: 1e6 });
  await consumer.storeOffset(7n);
  expect(await consumer.queryOffset()).toBe(7n);

  let sent = 0;
  const send = async () => {
    await publisher.send(Buffer.from(String(sent++)));
    await publisher.flush();
    await new Promise(setImmediate);
  };
  await send();
  const failover = { isOver: false };
  void cluster.failOver().then(() => (failover.isOver = true));
  while (!failover.isOver) await send();
  await send();
  await atLength(() => expect(bodies.length).toBeGreaterThanOrEqual(sent));
  expect(bodies).toEqual(numbers(sent));
  expect([await consumer.queryOffset(), await publisher.getLastPublishingId()]).toEqual([7n, BigInt(sent)]);

  for (const isActive of [false, true]) {
    const update = await member.update();
    expect(update.isActive).toBe(isActive);
    update.answer({ offset: sent - 1 });
  }
  expect(await member.chunk()).toEqual([sent - 1, 1]);
  const listed = { connection_details: { node: "c" }, offset: sent - 1, offset_lag: 0 };
  expect((await api("GET stream/consumers")).body).toMatchObject([listed, listed]);
});
