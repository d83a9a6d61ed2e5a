import { expect, onTestFinished, test } from "vitest";
import { codec, DURABLE_HEADER, ODD_BARE_MESSAGE, Peer, types } from "../../support/amqp10.ts";
import { atLength, text } from "../../support/client.ts";
import { depth, fill, numbers, useBrokers } from "./fixture.ts";

const { api, connect, migrate, amqpUrl, version } = useBrokers();
const ONLY_4 = "RabbitMQ 3 stores every message in AMQP 0-9-1";
const run = (vhost: string, ...words: string[]) => migrate(["--vhost", vhost, "--yes", ...words]).ended;
const data = (text: string) => codec.data_section(Buffer.from(text));

async function peerOf(side, vhost: string) {
  const peer = await Peer.connect(amqpUrl(side, vhost), { hostname: `vhost:${vhost}` });
  onTestFinished(() => peer.close());
  return peer;
}

async function newVhost(name: string) {
  await api("rabbitmq", "PUT", `vhosts/${name}`);
  return { old: await connect("rabbitmq", name), peer: await peerOf("rabbitmq", name) };
}

async function receive(side, vhost: string, queue: string, count: number) {
  const link = await (await peerOf(side, vhost)).receiver(`/queues/${queue}`);
  await atLength(() => expect(link.arrived.length).toBe(count));
  return link.arrived;
}

const IN_AMQP10 = [
  { subject: "first", to: "/somewhere", message_id: 7, body: data("same") },
  { subject: "second", to: "/somewhere", message_id: 7, body: data("same") },
  { body: data("same") },
  { correlation_id: types.wrap_binary(Buffer.of(255)), group_id: "g", group_sequence: 3, body: { a: [1, "b"] } },
  { creation_time: new Date(1_700_000_000_123), reply_to: "me", reply_to_group_id: "r", body: "text" },
  { message_annotations: { "x-opt-kind": types.wrap_symbol("s") }, application_properties: { n: 1 }, body: data("") },
].map((message) => codec.encode({ durable: true, ...message }));
const IN_AMQP091 = [
  { headers: { table: { a: 1 }, list: [1, "b"], "x-own": { b: ["c"] }, long: "x".repeat(300) }, userId: "guest" },
  { type: "order", appId: "shop", replyTo: "answers", messageId: "m", timestamp: 1_700_000_000, persistent: true },
  {},
];

test.for(["classic", "quorum"])(
  "consumers of either protocol get from a mixed %s queue what RabbitMQ gave",
  async (type, { skip }) => {
    skip(version() < 4, ONLY_4);
    // Each queue has a twin in a vhost that stays, to show what RabbitMQ delivers.
    const count = IN_AMQP10.length + 1 + IN_AMQP091.length;
    for (const vhost of [type, `${type}-twin`]) {
      const { old, peer } = await newVhost(vhost);
      for (const queue of ["for091", "for10"]) {
        const sender = await peer.sender(`/queues/${await old.declare(queue, { "x-queue-type": type })}`);
        for (const [index, message] of IN_AMQP10.entries()) {
          expect(await sender.publish(message)).toBe("accepted");
          if (IN_AMQP091[index]) await old.publish("", queue, "same", IN_AMQP091[index]);
        }
        expect(await sender.publish(Buffer.concat([DURABLE_HEADER, ODD_BARE_MESSAGE]))).toBe("accepted");
      }
    }
    expect(await run(type)).toMatchObject({
      code: 0,
      output: expect.stringContaining(`Moved ${2 * count} messages. RabbitMQ has 0,`),
    });

    const seenBy = async (side, vhost: string) => {
      const { channel } = await connect(side, vhost);
      const in091 = [];
      for (let got; (got = await channel.get("for091"));) {
        // Leveret's quorum queues also give a count of 0.
        const headers = { "x-delivery-count": 0, ...got.properties.headers };
        in091.push([got.fields.redelivered, { ...got.properties, headers }, got.content]);
      }
      const arrived = await receive(side, vhost, "for10", count);
      expect(arrived.at(-1).bytes.subarray(-ODD_BARE_MESSAGE.length)).toEqual(ODD_BARE_MESSAGE);
      return {
        in091,
        in10: arrived.map(({ message }) => ({ ...message, delivery_count: message.delivery_count ?? 0 })),
      };
    };
    const moved = await seenBy("leveret", type);
    expect(moved).toEqual(await seenBy("rabbitmq", `${type}-twin`));
    expect(moved.in10[2]).toMatchObject({ subject: "second", to: "/somewhere", message_id: 7 });
    expect(moved.in091[1][1].headers).toMatchObject({ table: { a: 1 }, list: [1, "b"] });
  },
);

test("dead letters that differ only in their subjects keep them, their order and their deaths", async ({ skip }) => {
  skip(version() < 4, ONLY_4);
  const { old, peer } = await newVhost("dead");
  await old.declare("dead", { "x-queue-type": "quorum" });
  await old.declare("q", { "x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
  const sender = await peer.sender("/queues/q");
  const subjects = numbers(1500);
  await Promise.all(subjects.map((subject) => sender.publish({ subject, user_id: "guest", body: data("") })));
  await atLength(async () => expect(await depth(old, "dead")).toBe(subjects.length));
  expect((await run("dead")).code).toBe(0);
  const messages = (await receive("leveret", "dead", "dead", subjects.length)).map(({ message }) => message);
  expect(messages.map(({ subject }) => subject)).toEqual(subjects);
  expect(`${messages[0].user_id}`).toBe("guest");
  expect(messages[0].message_annotations["x-opt-deaths"]).toMatchObject([{ queue: "q", reason: "expired", count: 1 }]);
});

test("what cannot be read twice stays on RabbitMQ, until a flag accepts the loss", async ({ skip }) => {
  skip(version() < 4, ONLY_4);
  const { old } = await newVhost("once");
  await fill(old, await old.declare("auto", {}, { autoDelete: true }), ["a"]);
  await fill(old, await old.declare("limited", { "x-queue-type": "quorum", "x-delivery-limit": 0 }), ["a"]);
  const headers = { price: { "!": "decimal", value: { places: 2, digits: 5 } } };
  await fill(old, await old.declare("decimal"), ["a"], { headers });
  await fill(old, await old.declare("mistyped"), ["1"], { type: "amqp-1.0" });
  const names = ["auto", "limited", "decimal", "mistyped"];
  await atLength(async () => expect(await api("rabbitmq", "GET", "queues/once/auto")).toMatchObject({ consumers: 0 }));

  const refused = await run("once", "--risk-delivery-limit");
  expect(refused.code).toBe(1);
  for (const name of names) {
    expect(refused.output).toMatch(new RegExp(`once +${name} .*AMQP 1.0.*--only-amqp091`));
    expect(await depth(old, name)).toBe(1);
  }
  expect(await run("once", "--risk-delivery-limit", "--only-amqp091")).toMatchObject({
    code: 0,
    output: expect.stringMatching(/lose subject, to[^]*Moved 4 messages/),
  });
});

test.for(["classic", "quorum"])(
  "messages that RabbitMQ cannot give to AMQP 0-9-1 keep their places in a %s queue",
  async (type, { skip }) => {
    skip(version() < 4, ONLY_4);
    const vhost = `foreign-${type}`;
    const { old, peer } = await newVhost(vhost);
    await old.declare("dead", { "x-queue-type": type });
    await old.declare("q", { "x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
    const sender = await peer.sender("/queues/q");
    const uuid = Buffer.alloc(16, 1);
    const values = [types.wrap_uuid(uuid), types.wrap_char(65), "plain", types.wrap_uuid(uuid), "plain"];
    for (const [index, value] of values.entries())
      await sender.publish({ subject: `${index}`, user_id: "guest", application_properties: { value }, body: "b" });
    await atLength(async () => expect(await depth(old, "dead")).toBe(5));
    expect(await run(vhost)).toMatchObject({
      code: 0,
      output: expect.stringContaining("Moved 5 messages. RabbitMQ has 0,"),
    });

    const here = await connect("leveret", vhost);
    expect((await here.channel.get("dead")).properties).toMatchObject({
      userId: "guest",
      headers: {
        "x-death": [{ queue: "q", reason: "expired", count: 1, "routing-keys": ["q"], time: { "!": "timestamp" } }],
      },
    });
    const messages = (await receive("leveret", vhost, "dead", 4)).map(({ message }) => message);
    expect(messages.map(({ subject }) => subject)).toEqual(numbers(4, 1));
    expect(messages[2].application_properties.value).toEqual(uuid);
  },
);

test.for(["classic", "quorum"])(
  "a consumer of a %s queue on RabbitMQ gets its messages once and in order",
  async (type, { skip }) => {
    skip(version() < 4, ONLY_4);
    const vhost = `busy-${type}`;
    const { old } = await newVhost(vhost);
    await fill(old, await old.declare("q", { "x-queue-type": type }), numbers(300));
    const arrived = [];
    await old.channel.prefetch(1);
    await old.channel.consume("q", (message) => arrived.push(message));
    const following = migrate(["--vhost", vhost, "--yes", "--follow"]);
    await atLength(() => expect(following.output).toContain("left to its consumers"));
    old.channel.ack(arrived[0]);
    await atLength(() => expect(arrived.length).toBe(2));
    expect([text(arrived[1]), arrived[1].fields.redelivered]).toEqual(["1", false]);
    await old.connection.close();
    const here = await connect("leveret", vhost);
    await atLength(async () => expect(await depth(here, "q")).toBe(299));
    expect(await here.drain("q")).toEqual(numbers(299, 1));
    following.child.kill();
    expect((await following.ended).code).toBe(0);
  },
);

test("queues of every kind, with odd names and messages, move without a flag", async () => {
  await api("rabbitmq", "PUT", "vhosts/kinds");
  const old = await connect("rabbitmq", "kinds");
  const quorum = { "x-queue-type": "quorum" };
  const queues = {
    "a/b c%2F é": {},
    ranked: { "x-max-priority": 5 },
    single: { "x-single-active-consumer": true },
    "single quorum": { ...quorum, "x-single-active-consumer": true },
    unlimited: version() < 4 ? quorum : { ...quorum, "x-delivery-limit": -1 },
    "full and perishable": { "x-max-length": 150, "x-message-ttl": 900_000, "x-expires": 900_000 },
  };
  const bodies = ["", "x".repeat(300_000), ...numbers(148)];
  const odd = [
    { contentType: "tëxt", contentEncoding: "", correlationId: "", replyTo: "a/b", expiration: "900000" },
    { messageId: "urn:uuid:01010101-0101-0101-0101-010101010101", headers: { none: null, bytes: Buffer.of(255) } },
    { headers: { "x-death": "mine", "x-routing-key": "other", "x-exchange": "other", CC: ["nowhere"] } },
    {},
  ];
  for (const [name, table] of Object.entries(queues)) {
    await old.declare(name, table);
    for (const [index, body] of bodies.entries())
      old.channel.sendToQueue(name, Buffer.from(body), odd[index % odd.length]);
  }
  await old.channel.waitForConfirms();
  expect(await run("kinds")).toMatchObject({
    code: 0,
    output: expect.stringContaining("Moved 900 messages. RabbitMQ has 0,"),
  });
  const here = await connect("leveret", "kinds");
  for (const name of Object.keys(queues)) expect(await here.drain(name)).toEqual(bodies);
});
