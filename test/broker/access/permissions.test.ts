import { describe, expect, test } from "vitest";
import { eventually } from "../../support/client.ts";
import { startOperated } from "../../support/operated.ts";

const body = Buffer.from("body");
const only = (names: string[]) => (names.length === 0 ? "" : `^(${names.join("|")})$`);

async function start() {
  const operated = await startOperated();
  const exchanges = ["source", "target"].map((name) => ({ name, type: "topic" }));
  await operated.define({ exchanges, queues: [{ name: "work" }] }, { vhost: "/" });
  await operated.grant("app");
  return { ...operated, client: await operated.connect("app") };
}

// Each right is "kind of right, name of resource".
test.for<[string, string[], (channel) => unknown]>([
  ["queue.declare", ["configure new"], (channel) => channel.assertQueue("new")],
  [
    "queue.declare with a dead-letter exchange",
    ["configure new", "read new", "write target"],
    (channel) => channel.assertQueue("new", { deadLetterExchange: "target" }),
  ],
  ["queue.delete", ["configure work"], (channel) => channel.deleteQueue("work")],
  ["queue.purge", ["read work"], (channel) => channel.purgeQueue("work")],
  ["queue.bind", ["write work", "read source"], (channel) => channel.bindQueue("work", "source", "key")],
  ["queue.unbind", ["write work", "read source"], (channel) => channel.unbindQueue("work", "source", "key")],
  ["exchange.declare", ["configure new"], (channel) => channel.assertExchange("new", "direct")],
  [
    "exchange.declare with an alternate exchange",
    ["configure new", "read new", "write target"],
    (channel) => channel.assertExchange("new", "direct", { alternateExchange: "target" }),
  ],
  ["exchange.delete", ["configure source"], (channel) => channel.deleteExchange("source")],
  ["exchange.bind", ["write target", "read source"], (channel) => channel.bindExchange("target", "source", "key")],
  ["exchange.unbind", ["write target", "read source"], (channel) => channel.unbindExchange("target", "source", "key")],
  ["basic.publish", ["write source"], (channel) => channel.publish("source", "key", body)],
  ["basic.publish to the default exchange", ["write amq.default"], (channel) => channel.sendToQueue("work", body)],
  ["basic.get", ["read work"], (channel) => channel.get("work")],
  ["basic.consume", ["read work"], (channel) => channel.consume("work", () => {})],
  ["a passive declare", [], (channel) => channel.checkQueue("work")],
])("%s needs %j, and no more", async ([, needed, action]) => {
  const { client, grant } = await start();
  const attemptWith = async (rights: string[]) => {
    const patterns = ["configure", "write", "read"].map((kind) =>
      only(rights.filter((right) => right.startsWith(kind)).map((right) => right.split(" ")[1])),
    );
    await grant("app", ...patterns);
    return client.refusal(action);
  };
  for (const lacking of needed) {
    const refusal = `^channel 403 .* access to \\w+ '${lacking.split(" ")[1]}' in vhost '/' refused for user 'app'$`;
    expect(await attemptWith(needed.filter((right) => right !== lacking))).toMatch(new RegExp(refusal));
  }
  expect(await attemptWith(needed)).toBe("accepted");
});

test("patterns are not anchored, and apply to generated names", async () => {
  const { client, grant } = await start();
  await grant("app", "mid");
  expect(await client.refusal((channel) => channel.assertQueue("amidst"))).toBe("accepted");
  expect(await client.refusal((channel) => channel.assertQueue(""))).toMatch(/403 .* queue 'amq\.gen-/);
});

describe("on an open connection", () => {
  test("losing write stops a channel that has already published on the route", async () => {
    const { client, grant } = await start();
    await client.send("work", ["allowed"]);
    await grant("app", ".*", "", ".*");
    await expect(client.send("work", ["refused"])).rejects.toThrow(/closed/);
    expect((await (await client.openChannel()).checkQueue("work")).messageCount).toBe(1);
  });

  test("losing read cancels a consumer", async () => {
    const { client, grant } = await start();
    const consumer = await client.consume("work");
    await grant("app", ".*", ".*", "");
    await client.send("work", ["private"]);
    await eventually(() => expect(consumer.isCancelled).toBe(true));
    expect(consumer.messages).toEqual([]);
  });

  test("losing the whole permission stops consumers, publishes and new connections", async () => {
    const { client, broker, remove, connect } = await start();
    const consumer = await client.consume("work");
    await remove(broker.context.catalog.all("permission").at(-1));
    await eventually(() => expect(consumer.isCancelled).toBe(true));
    expect(await client.refusal((channel) => channel.sendToQueue("work", body))).toMatch(/^channel 403/);
    await expect(connect("app")).rejects.toThrow(/ConnectionClose|530/);
  });

  test.for([
    ["user", "app"],
    ["vhost", "/"],
  ] as const)("deleting the %s closes it", async ([kind, name]) => {
    const { client, broker, remove } = await start();
    const closed = new Promise((resolve) => client.connection.once("close", resolve));
    await remove(broker.context.catalog.get(kind, name));
    expect(await closed).toMatchObject({ code: 320, message: expect.stringContaining(`${kind} '${name}' is deleted`) });
  });
});

describe("topic permissions", () => {
  const topics = (user = "app") => ({
    topic_permissions: [{ user, vhost: "/", exchange: "source", write: String.raw`^chat\.{username}$`, read: "^news" }],
  });

  test("limit the keys that are published and bound, on their own exchange only", async () => {
    const { client, define } = await start();
    await define(topics());
    const outcomes = [];
    for (const action of [
      (channel) => channel.publish("source", "chat.app", body),
      (channel) => channel.publish("source", "chat.other", body),
      (channel) => channel.publish("source", "chat.app", body, { BCC: ["chat.other"] }),
      (channel) => channel.publish("target", "chat.other", body),
      (channel) => channel.bindQueue("work", "source", "news.#"),
      (channel) => channel.bindQueue("work", "source", "#"),
      (channel) => channel.bindExchange("target", "source", "#"),
    ]) {
      outcomes.push((await client.refusal(action)).replace(/^channel 403 .* access to (topic '.*?').*/, "$1"));
    }
    const [accepted, other, all] = ["accepted", "topic 'chat.other'", "topic '#'"];
    expect(outcomes).toEqual([accepted, other, other, accepted, accepted, all, all]);
  });

  test("reach a channel that has already published with the key", async () => {
    const { client, define } = await start();
    expect(await client.publish("source", "chat.other", "before")).toBe("ack");
    await define(topics());
    await expect(client.publish("source", "chat.other", "after")).rejects.toThrow(/closed/);
  });

  test("take a user's name as text, not as a pattern", async () => {
    const { define, grant, connect } = await start();
    await grant("a.p");
    await define(topics("a.p"));
    const client = await connect("a.p");
    expect(await client.refusal((channel) => channel.publish("source", "chat.a.p", body))).toBe("accepted");
    expect(await client.refusal((channel) => channel.publish("source", "chat.app", body))).toMatch(/^channel 403/);
  });
});
