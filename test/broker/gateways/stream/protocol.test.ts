import { connect as connectTls } from "node:tls";
import fc from "fast-check";
import { afterAll, afterEach, assert, beforeAll, expect, onTestFinished, test } from "vitest";
import { type EmbeddedBroker, startBroker } from "../../../../src/index.ts";
import { Code, Key, RESPONSE } from "../../../../src/protocols/stream/commands.ts";
import { writeList, writeText } from "../../../../src/protocols/stream/fields.ts";
import { createAuthority } from "../../../support/authority.ts";
import { atLength } from "../../../support/client.ts";
import { startConfigured } from "../../../support/configured.ts";
import { apiAt } from "../../../support/http.ts";
import { ALL_SCOPES, createSigner, scoped } from "../../../support/identity-provider.ts";
import { readAuth, startWithAuth } from "../../../support/logins.ts";
import { startOperated, temporaryFolder } from "../../../support/operated.ts";
import { entryOf, frameOf, publishOf, RawStreamClient, subBatchOf } from "../../../support/streams.ts";

let broker: EmbeddedBroker;
const errors: unknown[] = [];
beforeAll(async () => {
  const logger = { debug() {}, info() {}, warn() {}, error: (fields) => void errors.push(fields) };
  broker = await startBroker({ streamPort: 0, httpPort: 0, maxMessageBytes: 1000, logger });
});
afterEach(() => assert.deepEqual(errors, []));
afterAll(() => broker.close());

const api = (line: string, body?: object) => apiAt(broker.httpUrl!)(line, body);
const open = (user?: string, password?: string) => RawStreamClient.open(broker.streamUrl, user, password);
const named = (name: string) => (writer) => writeText(writer, name);
const GROUP = { "single-active-consumer": "true", name: "group" };

async function withPublisher(stream: string) {
  const client = await open();
  expect([await client.create(stream), await client.declare(0, stream)]).toEqual([Code.ok, Code.ok]);
  return client;
}

async function publish(client: RawStreamClient, id: number) {
  client.socket.write(publishOf(0, id, [entryOf("m")]));
  expect(await client.confirmed()).toEqual([id]);
}

test("each refusal has its code, and the connection goes on", async () => {
  const client = await withPublisher("codes");
  await api("PUT queues/%2F/classic", {});
  expect(await client.create("codes")).toBe(Code.streamExists);
  for (const name of ["", "amq.x", "x".repeat(256), "classic"])
    expect(await client.create(name)).toBe(Code.preconditionFailed);
  for (const properties of [{ "max-age": "1 h" }, { "max-length-bytes": "much" }])
    expect(await client.create("bad", properties)).toBe(Code.preconditionFailed);
  expect(await client.code("delete", named("classic"))).toBe(Code.noStream);
  expect(await client.declare(1, "classic")).toBe(Code.noStream);
  expect(await client.declare(0, "codes")).toBe(Code.preconditionFailed);
  expect([await client.declare(1, "codes", "r"), await client.declare(2, "codes", "r")]).toEqual([1, 17]);
  expect(await client.code("deletePublisher", (writer) => writer.uint8(9))).toBe(Code.noPublisher);
  expect([await client.subscribe(0, "codes"), await client.subscribe(0, "codes")]).toEqual([1, 3]);
  expect(await client.subscribe(1, "codes", { "single-active-consumer": "true" })).toBe(Code.preconditionFailed);
  expect(await client.code("unsubscribe", (writer) => writer.uint8(9))).toBe(Code.noSubscription);
  const offset = await client.request("queryOffset", (writer) => writeText(writeText(writer, "nobody"), "codes"));
  expect([offset.code, offset.fields.uint64()]).toEqual([Code.noOffset, 0]);
  client.socket.write(publishOf(9, 4, [entryOf("a"), entryOf("b")]));
  expect((await client.refused()).flat()).toEqual([4, Code.noPublisher, 5, Code.noPublisher]);
  client.socket.write(frameOf(Key.credit, (writer) => writer.uint8(9).uint16(1)));
  expect((await client.next(RESPONSE | Key.credit)).uint16()).toBe(Code.noSubscription);
});

test("an item past a limit is refused alone, and its neighbours are stored", async () => {
  const client = await withPublisher("limits");
  const data = entryOf("x");
  const bad = [
    entryOf("x".repeat(1000)),
    subBatchOf(1, 1, 1001, data),
    subBatchOf(5, 1, 13, data),
    subBatchOf(0, 2, 13, data),
  ];
  client.socket.write(publishOf(0, 1, [data, ...bad, data]));
  for (const id of [2, 3, 4, 5]) expect(await client.refused()).toEqual([[id, Code.preconditionFailed]]);
  expect(await client.confirmed()).toEqual([1, 6]);
  await client.subscribe(0, "limits");
  expect(await client.chunk()).toEqual([0, 2]);
});

test("a bad frame ends its own connection with its code", async () => {
  const bystander = await withPublisher("bad-frames");
  const cut = publishOf(0, 1, [entryOf("abc").subarray(0, -1)]);
  const cases: [Buffer, number][] = [
    [frameOf(99), Code.unknownFrame],
    [frameOf(Key.delete, (writer) => writer.uint32(1).uint16(50)), Code.unknownFrame],
    [cut, Code.unknownFrame],
    [Buffer.from("00100001", "hex"), Code.frameTooLarge],
  ];
  for (const [bytes, code] of cases) {
    const client = await open();
    await client.declare(0, "bad-frames");
    client.socket.write(bytes);
    expect(await client.closingCode()).toBe(code);
  }
  for (const [bytes, code] of [
    [frameOf(Key.delete, (writer) => writeText(writer.uint32(1), "bad-frames")), 13],
    [Buffer.from("00002001", "hex"), 14],
  ] as const) {
    const stranger = new RawStreamClient(broker.streamUrl);
    stranger.socket.write(bytes);
    expect(await stranger.closingCode()).toBe(code);
  }
  await publish(bystander, 1);
  await bystander.subscribe(0, "bad-frames");
  expect(await bystander.chunk()).toEqual([0, 1]);
});

test("damaged requests cause no internal error", async () => {
  await withPublisher("fuzz");
  const sound = [
    publishOf(0, 1, [entryOf("a"), subBatchOf(0, 1, 13, entryOf("b"))]),
    frameOf(Key.subscribe, (writer) =>
      writeText(writer.uint32(1).uint8(1), "fuzz").uint16(5).uint64(1).uint16(9).uint32(0),
    ),
    frameOf(Key.storeOffset, (writer) => writeText(writeText(writer, "name"), "fuzz").uint64(1)),
    frameOf(Key.metadata, (writer) => writeList(writer.uint32(1), ["fuzz"], writeText)),
  ];
  const edit = fc.tuple(fc.constantFrom(...sound), fc.nat(), fc.nat(255));
  const property = fc.asyncProperty(fc.array(edit, { minLength: 1 }), async (edits) => {
    const client = await open();
    await client.declare(0, "fuzz");
    const frames = edits.map(([frame, at, byte]) =>
      Buffer.from(frame).fill(byte, 4 + (at % (frame.length - 4)), 5 + (at % (frame.length - 4))),
    );
    client.socket.end(Buffer.concat(frames));
    await client.closed;
  });
  await fc.assert(property, { seed: 25, numRuns: 50 });
  expect(errors).toEqual([]);
});

test("credit counts chunks, and the API shows how far a consumer lags", async () => {
  const client = await withPublisher("credit");
  await client.subscribe(3, "credit", {}, 1);
  await publish(client, 1);
  expect(await client.chunk()).toEqual([0, 1]);
  for (const id of [2, 3]) await publish(client, id);
  const connection = (await api("GET stream/publishers/%2F/credit")).body[0].connection_details.name;
  const path = `stream/connections/%2F/${encodeURIComponent(connection)}`;
  expect((await api(`GET ${path}`)).body).toMatchObject({ protocol: "stream", frame_max: 2 ** 20 });
  expect((await api(`GET ${path}/consumers`)).body).toMatchObject([
    { subscription_id: 3, credits: 0, consumed: 1, offset: 0, offset_lag: 2, activity_status: "up" },
  ]);
  expect(client.has(Key.deliver)).toBe(false);
  client.socket.write(frameOf(Key.credit, (writer) => writer.uint8(3).uint16(1)));
  expect(await client.chunk()).toEqual([1, 2]);
});

test("version 2 of a delivery tells where the stream's last batch begins, however far behind it is", async () => {
  const client = await withPublisher("far");
  client.socket.write(publishOf(0, 1, Array(500).fill(entryOf("x".repeat(900)))));
  await client.confirmed();
  await publish(client, 501);
  await client.code("commandVersions", (writer) => writer.uint32(1).uint16(Key.deliver).uint16(1).uint16(2));
  await client.subscribe(0, "far", {}, 1);
  const { view } = (await client.next(Key.deliver)).block;
  expect([view.getBigUint64(1), view.getBigUint64(9 + 24)]).toEqual([500n, 0n]);
});

test("what is sent just before the socket closes still counts", async () => {
  const client = await withPublisher("parting");
  const query = frameOf(Key.statistics, (writer) => writeText(writer.uint32(1), "parting"));
  const store = frameOf(Key.storeOffset, (writer) => writeText(writeText(writer, "me"), "parting").uint64(0));
  client.socket.end(Buffer.concat([query, publishOf(0, 1, [entryOf("a")]), store]));
  await atLength(async () => expect((await api("GET stream/%2F/parting/tracking")).body.offsets).toEqual({ me: 0 }));
  expect((await api("GET queues/%2F/parting")).body.messages).toBe(1);
});

test("deleting a stream ends its publishers and subscriptions with one metadata update", async () => {
  const client = await withPublisher("doomed");
  await client.subscribe(0, "doomed");
  await client.subscribe(1, "doomed", GROUP);
  await api("DELETE queues/%2F/doomed");
  const update = await client.next(Key.metadataUpdate);
  expect([update.uint16(), update.text()]).toEqual([Code.streamUnavailable, "doomed"]);
  expect([
    await client.create("doomed"),
    await client.declare(0, "doomed"),
    await client.subscribe(1, "doomed"),
  ]).toEqual([1, 1, 1]);
  expect(client.has(Key.metadataUpdate)).toBe(false);
});

test("in a partition's group the old member answers before the new one is told, and takes over again when that one leaves", async () => {
  await api("PUT stream/super-streams/%2F/parts", { partitions: 2 });
  const [first, second] = [await open(), await open()];
  const properties = { ...GROUP, "super-stream": "parts" };
  await first.declare(0, "parts-1");
  for (const id of [1, 2]) await publish(first, id);
  await first.subscribe(0, "parts-1", properties);
  (await first.update()).answer({ offset: 1 });
  expect(await first.chunk()).toEqual([1, 1]);

  await second.subscribe(0, "parts-1", properties);
  const stepDown = await first.update();
  await publish(first, 3);
  expect([stepDown.isActive, first.has(Key.deliver), second.has(Key.consumerUpdate)]).toEqual([false, false, false]);
  stepDown.answer();
  expect((await second.update()).isActive).toBe(true);

  second.socket.destroy();
  (await first.update()).answer({ offset: 2 });
  expect(await first.chunk()).toEqual([2, 1]);
});

test("a member that never answers is disconnected, and the next is asked", async () => {
  const own = await startBroker({ streamPort: 0, streamOptions: { requestTimeout: 100 } });
  onTestFinished(() => own.close());
  const [silent, next] = [await RawStreamClient.open(own.streamUrl), await RawStreamClient.open(own.streamUrl)];
  await silent.create("s");
  for (const client of [silent, next]) await client.subscribe(0, "s", GROUP);
  await silent.closed;
  expect((await next.update()).isActive).toBe(true);
});

test("rights are those on the queue, and their loss ends what rests on them", async () => {
  const owner = await withPublisher("theirs");
  await api("PUT users/ann", { password: "secret", tags: "management" });
  const grant = (pattern: string) =>
    api("PUT permissions/%2F/ann", { configure: pattern, write: pattern, read: pattern });
  await grant("^mine$");
  const ann = await open("ann", "secret");
  const refusals = [
    await ann.create("other"),
    await ann.code("delete", named("theirs")),
    await ann.declare(0, "theirs"),
  ];
  refusals.push(
    await ann.subscribe(0, "theirs"),
    await ann.subscribe(0, "theirs", GROUP),
    await ann.code("statistics", named("theirs")),
  );
  expect(new Set(refusals)).toEqual(new Set([Code.accessRefused]));
  ann.socket.write(frameOf(Key.storeOffset, (writer) => writeText(writeText(writer, "ann"), "theirs").uint64(0)));
  expect([await ann.create("mine"), await ann.declare(0, "mine")]).toEqual([1, 1]);
  expect((await api("GET stream/%2F/theirs/tracking")).body.offsets).toEqual({});
  expect((await apiAt(broker.httpUrl!, "ann:secret")("GET stream/publishers")).body).toMatchObject([
    { queue: { name: "mine" } },
  ]);
  await publish(ann, 1);
  await grant("^$");
  ann.socket.write(publishOf(0, 2, [entryOf("m")]));
  expect(await ann.refused()).toEqual([[2, Code.accessRefused]]);
  await grant("^mine$");
  await ann.subscribe(0, "mine");
  await grant("^$");
  await ann.next(Key.metadataUpdate);
  await publish(owner, 1);
});

test("an operator's close ends the socket with no frame, which the JavaScript client would throw on", async () => {
  const client = await open();
  const name = `127.0.0.1:${client.socket.localPort} -> ${new URL(broker.streamUrl!).host}`;
  await api(`DELETE connections/${encodeURIComponent(name)}`);
  await client.closed;
  expect(client.has(Key.close)).toBe(false);
});

test("an alarm holds publishes back, and they are confirmed when it ends", async () => {
  const node = await startConfigured("stream.listeners.tcp.1 = 0");
  const { context, clients } = node.broker;
  const client = await RawStreamClient.open(node.urlOf("stream"));
  await client.create("s");
  await client.declare(0, "s");
  context.flow.setAlarm("journal", true);
  client.socket.write(publishOf(0, 1, [entryOf("m")]));
  await atLength(() => expect([...clients][0].transport.describe().isBlocked).toBe(true));
  expect(client.has(Key.publishConfirm)).toBe(false);
  context.flow.setAlarm("journal", false);
  expect(await client.confirmed()).toEqual([1]);
});

test("a login is refused with its code, and may be repeated only as the same user", async () => {
  const fresh = () => new RawStreamClient(broker.streamUrl);
  expect(await fresh().logIn("guest", "wrong")).toBe(Code.loginRefused);
  expect(await fresh().logIn("guest", "guest", "EXTERNAL")).toBe(Code.unknownMechanism);
  const lost = fresh();
  await lost.logIn("guest", "guest");
  expect(await lost.code("open", named("missing"))).toBe(Code.vhostRefused);
  const client = await open();
  expect([await client.logIn("guest", "guest"), await client.logIn("other", "x")]).toEqual([1, Code.userChanged]);
  await client.closed;
  expect(await (await open()).logIn("guest", "guest", "AMQPLAIN")).toBe(Code.mechanismChanged);
});

test("a new token extends a connection, and gives it its rights", async () => {
  const { pem, sign } = createSigner("fixed");
  const lines = [
    "auth_backends.1 = oauth2",
    "auth_oauth2.resource_server_id = broker",
    "auth_oauth2.signing_keys.fixed = key.pem",
  ];
  const { broker: own } = await startWithAuth(await readAuth(lines.join("\n"), { "key.pem": pem }), { streamPort: 0 });
  const token = await sign({ ...scoped("read:*/*"), exp: Date.now() / 1000 + 100 });
  const [renewed, lapsing] = [
    await RawStreamClient.open(own.streamUrl, "", token),
    await RawStreamClient.open(own.streamUrl, "", token),
  ];
  expect(await renewed.create("s")).toBe(Code.accessRefused);
  expect(await renewed.logIn("", await sign(scoped(...ALL_SCOPES)))).toBe(Code.ok);
  await own.advanceTime(200_000);
  await lapsing.closed;
  expect(await renewed.create("s")).toBe(Code.ok);
  expect(await renewed.logIn("", "forged")).toBe(Code.loginRefused);
});

test("open and metadata name the address that the client reached, unless keys say otherwise", async () => {
  const advertised = async (client: Awaited<ReturnType<typeof open>>) => {
    client.socket.write(frameOf(Key.metadata, (writer) => writer.uint32(1).uint32(0)));
    const fields = await client.next(RESPONSE | Key.metadata);
    fields.skip(10);
    const [host, port] = [fields.text(), String(fields.uint32())];
    expect(client.advertised).toEqual({ advertised_host: host, advertised_port: port });
    return `${host}:${port}`;
  };
  expect(await advertised(await open())).toBe(new URL(broker.streamUrl!).host);

  const folder = await temporaryFolder();
  const { ca, issue } = createAuthority(folder);
  issue("server");
  const lines = [
    "stream.listeners.tcp.1 = 0",
    "stream.listeners.ssl.1 = 0",
    "stream.advertised_host = front.example",
    "stream.advertised_port = 99",
    "ssl_options.certfile = server.pem",
    "ssl_options.keyfile = server.key",
  ];
  const node = await startConfigured(lines.join("\n"), folder);
  expect(await advertised(await RawStreamClient.open(node.urlOf("stream")))).toBe("front.example:99");
  const port = node.ports.get("stream+ssl");
  const socket = connectTls({ host: "127.0.0.1", port, ca, servername: "first.example" });
  expect(await advertised(await RawStreamClient.open(socket))).toBe(`first.example:${port}`);
});

test("a node that is out of touch with etcd says that it is unavailable, and not that access is refused", async () => {
  const { broker: fenced, ports } = await startOperated({ streamPort: 0 });
  const client = new RawStreamClient(`stream://127.0.0.1:${ports.get("stream")}`);
  await client.logIn("guest", "guest");
  fenced.context.fence.checkWith(() => "stale");
  expect(await client.code("open", named("/"))).toBe(Code.streamUnavailable);
});
