import { expect, test } from "vitest";
import { SILENCE_MILLISECONDS } from "../../../src/cluster/links/liveness.ts";
import { atLength, numbers, text } from "../../support/client.ts";
import { type FaultyCluster, faultyCluster, expectScenarios, type Scenario } from "../../support/faulty-cluster.ts";
import { RawClient } from "../../support/raw-client.ts";

const PERSISTENT = { persistent: true };
const QUORUM = { "x-queue-type": "quorum" };
/** Shorter than a lease, so it runs out while a node is away. */
const EXPIRY = 3000;
const REPLY_TO = "amq.rabbitmq.reply-to";
const BODIES = numbers(200);

/** By a policy, so that the time starts only when the scenarios are set up. */
async function startExpiry({ apiOf }: FaultyCluster) {
  await apiOf("b")("PUT operator-policies/%2F/expiry", { pattern: "expiring", definition: { expires: EXPIRY } });
}

/** Node `a` leads the queue, and its consumer is on node `b`. Once that has left, the queue must go after all. */
function consumedElsewhere(queue: string, queueArguments = {}, options = {}, joinsLate = false): Scenario {
  return async function* ({ clientOf, view, untilInSync, untilLinks }) {
    const client = await clientOf("b");
    await (await clientOf("a")).declare(queue, queueArguments, options);
    await untilInSync(queue);
    const early = joinsLate ? undefined : await client.consume(queue);
    yield;
    if (joinsLate) await untilLinks("b", 1);
    const consumer = early ?? (await client.consume(queue));
    expect(new Set(await client.send(queue, BODIES, PERSISTENT))).toEqual(new Set(["ack"]));
    yield;
    expect(consumer.isCancelled).toBe(false);
    await client.send(queue, ["last"], PERSISTENT);
    await atLength(() => expect([...new Set(consumer.messages.map(text))]).toEqual([...BODIES, "last"]));
    await client.channel.cancel(consumer.tag);
    await view.untilHeldBy(queue, []);
  };
}

const MIRRORED_QUEUES = {
  "a mirrored queue that expires": consumedElsewhere("mirrored.expiring"),
  "a mirrored auto-delete queue": consumedElsewhere("mirrored.auto", {}, { autoDelete: true }),
};

test("a leader that is frozen deletes and drops nothing when it wakes", async () => {
  const cluster = await faultyCluster();
  const { nodes, clientOf, untilInSync } = cluster;
  const scenarios: Record<string, Scenario> = {
    ...MIRRORED_QUEUES,
    "a quorum queue that expires": consumedElsewhere("quorum.expiring", QUORUM, {}, true),

    async *"an expiring queue that a client has polled meanwhile"() {
      const client = await clientOf("a");
      await client.declare("lone.expiring");
      await client.send("lone.expiring", ["kept"], PERSISTENT);
      yield;
      const polled = client.channel.get("lone.expiring").then(text, String);
      yield;
      expect(await polled).toBe("kept");
    },

    async *"a transaction whose ack the new leader knows nothing of"() {
      const client = await clientOf("b");
      await (await clientOf("a")).declare("input", QUORUM);
      await client.declare("output");
      await untilInSync("input");
      await client.send("input", ["job"]);
      const raw = await RawClient.dial(nodes.b.amqpUrl);
      await raw.handshake();
      for (const method of ["channel.open", "tx.select"] as const) await raw.call(1, method);
      await raw.call(1, "basic.get", { queue: "input" });
      raw.send(1, "basic.ack", { deliveryTag: 1 });
      raw.publish(1, { routingKey: "output" }, "result");
      yield;
      expect(text(await client.take("input"))).toBe("job");
      raw.send(1, "tx.commit");
      expect(await raw.next()).toMatchObject({ name: "channel.close", replyCode: 406 });
      expect(await client.count("output")).toBe(0);
      yield;
    },

    async *"direct replies to a caller on that node"() {
      const [caller, server] = [await clientOf("a"), await clientOf("b")];
      await server.declare("requests");
      const replies: string[] = [];
      await caller.channel.consume(REPLY_TO, (reply) => replies.push(text(reply)), { noAck: true });
      await caller.publish("", "requests", "question", { replyTo: REPLY_TO });
      const { replyTo } = (await server.take("requests")).properties;
      yield;
      await cluster.untilLinks("b", 1);
      await server.publish("", replyTo, "during");
      yield;
      expect(await server.publish("", replyTo, "after")).toBe("ack");
      await atLength(() => expect(replies).toEqual(["after"]));
    },
  };
  await expectScenarios(cluster, scenarios, [
    () => startExpiry(cluster).then(() => nodes.a.child.kill("SIGSTOP")),
    async () => {
      await cluster.view.untilLeaseless("a");
      nodes.a.child.kill("SIGCONT");
      await cluster.untilLogged("a", "the link to a node is up", 4);
      await cluster.untilDeleting("a");
    },
  ]);
});

test("a leader that is cut off from the network does not take its consumers for gone", async () => {
  const cluster = await faultyCluster();
  await expectScenarios(cluster, MIRRORED_QUEUES, [
    async () => {
      await startExpiry(cluster);
      await (await cluster.clientOf("c")).declare("later", { "x-expires": SILENCE_MILLISECONDS + EXPIRY + 500 });
      cluster.isolate("a");
      cluster.etcdProxies.a.cut();
    },
    async () => {
      await cluster.view.untilHeldBy("later", []);
      cluster.etcdProxies.a.pass();
      await cluster.untilLogged("a", "in touch with etcd");
      cluster.heal();
      await cluster.untilDeleting("a");
    },
  ]);
});

test("a link that is reset is neither a consumer that left nor a requeue", async () => {
  const cluster = await faultyCluster();
  const { clientOf } = cluster;
  let resets = 0;
  async function reset() {
    const links = (name: string) => cluster.nodes[name].logs.filter(({ msg }) => msg === "the link to a node is up");
    const before = links("b").length;
    cluster.cut();
    cluster.heal();
    await cluster.untilLogged("b", "the link to a node is up", before + 2);
    resets++;
  }
  const scenarios: Record<string, Scenario> = {
    ...MIRRORED_QUEUES,
    async *"a delivery limit"() {
      const client = await clientOf("b");
      await (await clientOf("a")).declare("limited", { ...QUORUM, "x-delivery-limit": 2 });
      await cluster.untilInSync("limited");
      await client.send("limited", ["innocent"]);
      const { messages } = await client.consume("limited");
      yield;
      while (resets < 4) {
        const count = messages.length;
        await reset();
        await atLength(() => expect(messages.length).toBeGreaterThan(count));
      }
      yield;
      expect(messages.at(-1).fields.redelivered).toBe(true);
      expect(messages.at(-1).properties.headers?.["x-delivery-count"] ?? 0).toBe(0);
    },
  };
  await expectScenarios(cluster, scenarios, [() => startExpiry(cluster).then(reset), () => cluster.untilDeleting("a")]);
});
