import { expect, onTestFinished, test, vi } from "vitest";
import { PeerConnection } from "../../../src/cluster/links/connection.ts";
import { systemClock } from "../../../src/runtime/clock.ts";
import { type Client, deadLettersTo, eventually, numbers, text } from "../../support/client.ts";
import { embeddedCluster } from "../../support/cluster.ts";
import { sharedEtcd } from "../../support/etcd.ts";
import { connect } from "../../support/http.ts";

const etcd = sharedEtcd();
const QUORUM = { "x-queue-type": "quorum" };
const ROUNDS = 20;

async function clientsOfThreeNodes(): Promise<Client[]> {
  const { nodes } = await embeddedCluster(etcd, 3);
  return Promise.all(Object.values(nodes).map(({ amqpUrl }) => connect(amqpUrl)));
}

/** Lets `decide` choose when each message between nodes is sent. */
function interceptLinks(decide: (message, send: () => void) => unknown) {
  // oxlint-disable-next-line typescript/unbound-method -- It is called with its connection.
  const { send } = PeerConnection.prototype;
  onTestFinished(() => void vi.restoreAllMocks());
  return vi.spyOn(PeerConnection.prototype, "send").mockImplementation(function (this: PeerConnection, message, bytes) {
    const copy = bytes && Buffer.from(bytes);
    decide(message, () => send.call(this, message, copy));
  });
}

/** Each round trip lets the other side of a race get a little further. */
async function roundTrips(client: Client, count: number) {
  for (let left = count; left > 0; left--) await client.channel.checkExchange("amq.direct");
}

test("a conditional delete takes neither a message nor a consumer that came through another node", async () => {
  const [leader, user, deleter] = await clientsOfThreeNodes();
  const isDeleted = async (queue: string, conditions: object) =>
    (await deleter.refusal((channel) => channel.deleteQueue(queue, conditions))) === "accepted";

  for (let round = 0; round < ROUNDS; round++) {
    const table = round % 2 === 0 ? {} : QUORUM;
    const empty = await leader.declare(`empty.${round}`, table);
    const [wasEmpty, verdict] = await Promise.all([
      isDeleted(empty, { ifEmpty: true }),
      roundTrips(user, round).then(() => user.publish("", empty, empty, { mandatory: true })),
    ]);
    const found = wasEmpty ? user.returned.splice(0).map(text) : await user.drain(empty);
    expect([verdict, found]).toEqual(["ack", [empty]]);

    const unused = await leader.declare(`unused.${round}`, table);
    const channel = await user.openChannel();
    const [wasUnused, consumer] = await Promise.all([
      isDeleted(unused, { ifUnused: true }),
      roundTrips(user, round).then(() => user.consume(unused, {}, channel).catch(() => undefined)),
    ]);
    expect([unused, consumer === undefined]).toEqual([unused, wasUnused]);
  }
});

test("a delete whose leader is lost before it answers goes to the next leader", async () => {
  const { nodes } = await embeddedCluster(etcd, 3);
  const [leader, deleter] = [await connect(nodes.a.amqpUrl), await connect(nodes.c.amqpUrl)];
  await leader.declare("doomed", QUORUM);
  await deleter.send("doomed", numbers(3));
  let stopped: Promise<void> | undefined;
  interceptLinks(({ name }, send) => (name === "delete-queue" && !stopped ? (stopped = nodes.a.close()) : send()));

  expect(await deleter.channel.deleteQueue("doomed")).toEqual({ messageCount: 3 });
  expect(stopped).toBeDefined();
  expect(await deleter.hasQueue("doomed")).toBe(false);
});

test("a declare is answered though it takes longer than its queue may be unused", async () => {
  const [client] = await clientsOfThreeNodes();
  // Each change of definitions waits for the other nodes to answer a call.
  interceptLinks(({ type, name }, send) =>
    type === "call" && !name.includes("queue") ? setTimeout(send, 300) : send(),
  );
  expect(await client.declare("brief", { "x-expires": 50 })).toBe("brief");
});

test("dead letters keep their order on the way to a full queue on another node", async () => {
  const [source, target] = await clientsOfThreeNodes();
  const bodies = numbers(300);
  await target.declare("narrow", { "x-max-length": 5, "x-overflow": "reject-publish" });
  await source.declare("dying", { "x-message-ttl": 0, ...deadLettersTo("narrow") });
  await source.send("dying", bodies, { persistent: true });
  const arrived: string[] = [];
  await target.channel.prefetch(1);
  await target.channel.consume("narrow", (message) => {
    arrived.push(text(message));
    target.channel.ack(message);
  });
  await eventually(() => expect(arrived).toHaveLength(bodies.length));
  expect(arrived).toEqual(bodies);
});

test("a get does not spin while an expired message waits for a commit that has stalled", async () => {
  const [client, other] = await clientsOfThreeNodes();
  await client.declare("q", QUORUM);
  await other.declare("clock");
  const getter = await client.openChannel();
  /** Waits until a message with this time to live has expired. */
  const pass = (expiration: string) =>
    other.send("clock", [""], { expiration }).then(() => other.untilCount("clock", 0));
  await client.send("q", ["head"], { expiration: "500" });

  const withheld: (() => void)[] = [];
  const sending = interceptLinks(({ type }, send) => (type === "group" ? withheld.push(send) : send()));
  const verdict = client.send("q", ["uncommitted"]);
  await pass("500");
  const turns = vi.spyOn(systemClock, "soon");
  const got = getter.get("q");
  await pass("500");
  // Polling for the time to pass takes some hundred turns, and a spinning get takes tens of thousands.
  expect(turns.mock.calls.length).toBeLessThan(2000);

  sending.mockRestore();
  for (const release of withheld) release();
  expect([await verdict, text(await got)]).toEqual([["ack"], "uncommitted"]);
});
