// Corners of RabbitMQ's behaviour that its client libraries count on.
import { expect } from "vitest";
import { deadLettersTo, deaths } from "../../support/client.ts";
import { test } from "../../support/fixture.ts";
import { methodFrame, publishFrames } from "../../support/raw-client.ts";

test("a consumer gets what was published just before its cancel", async ({ client, openRaw, declareQueue }) => {
  await declareQueue(client.channel, "work", {});
  const raw = await openRaw();
  await raw.call(1, "basic.consume", { queue: "work", consumerTag: "leaving", noAck: true });
  raw.write(
    publishFrames(1, { routingKey: "work" }, "last"),
    methodFrame(1, "basic.cancel", { consumerTag: "leaving" }),
  );
  expect([(await raw.next()).name, (await raw.next()).name]).toEqual(["basic.deliver", "basic.cancel-ok"]);
});

test("a full shared prefetch window stops a no-ack consumer too", async ({ client, declareQueue }) => {
  for (const name of ["acked", "unacked"]) await declareQueue(client.channel, name, {});
  await client.channel.prefetch(1, true);
  const [acking, free] = [await client.consume("acked"), await client.consume("unacked", { noAck: true })];
  await client.send("acked", ["fills the window"]);
  await acking.received(1);
  await client.send("unacked", ["waits"]);
  expect(await free.received(0)).toEqual([]);
  client.channel.ack(acking.messages[0]);
  expect(await free.received(1)).toEqual(["waits"]);
});

test("a commit returns a mandatory message whose queue has gone", async ({ client, openRaw, declareQueue }) => {
  await declareQueue(client.channel, "work", {});
  const raw = await openRaw();
  await raw.call(1, "tx.select");
  raw.publish(1, { routingKey: "work", mandatory: true }, "late");
  await raw.call(1, "queue.delete", { queue: "work" });
  raw.send(1, "tx.commit");
  expect([(await raw.next()).name, (await raw.next()).name]).toEqual(["basic.return", "tx.commit-ok"]);
});

test("x-death entries from old brokers are merged and counted", async ({ client, declareQueue }) => {
  await declareQueue(client.channel, "dead", {});
  await declareQueue(client.channel, "work", { arguments: deadLettersTo("dead") });
  const history = ["a", "b", "a", "work", "work"].map((queue) => ({ queue, reason: "rejected" }));
  await client.send("work", ["old"], { headers: { "x-death": history } });
  await client.rejectNext("work");
  expect(deaths(await client.take("dead"))).toEqual(["work rejected 3", "a rejected 2", "b rejected 1"]);
});

test("the error of a bad publish waits a moment for the channel's next request", async ({ openRaw }) => {
  const raw = await openRaw();
  await raw.call(2, "channel.open");
  raw.write(
    publishFrames(1, { exchange: "missing" }, "lost"),
    methodFrame(2, "basic.qos"),
    methodFrame(1, "basic.qos"),
  );
  expect([(await raw.next()).name, (await raw.next()).name]).toEqual(["basic.qos-ok", "channel.close"]);
});

test("a new secret is accepted", async ({ openRaw }) => {
  const raw = await openRaw();
  raw.send(0, "connection.update-secret", { newSecret: Buffer.from("new") });
  expect((await raw.next()).name).toBe("connection.update-secret-ok");
});

test("a repeated connection.close is answered, and the broker hangs up if the client does not", async ({ openRaw }) => {
  const raw = await openRaw();
  await raw.call(0, "connection.close");
  await raw.call(0, "connection.close");
  expect((await raw.closed()).frames).toEqual([]);
});
