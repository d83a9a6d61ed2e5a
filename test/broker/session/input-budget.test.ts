import { request } from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { InputBudget } from "../../../src/sockets/input-budget.ts";
import { eventually } from "../../support/client.ts";
import { apiAt } from "../../support/http.ts";
import { startOperated } from "../../support/operated.ts";
import { publishFrames, RawClient } from "../../support/raw-client.ts";
import { RawStomp } from "../../support/raw-stomp.ts";
import { gist } from "../gateways/stomp/fixture.ts";

const MEBIBYTE = 2 ** 20;
const BUDGET_BYTES = MEBIBYTE;
const TRANSPORTS = ["stomp", "ws"] as const;

/** A broker with a small input budget, whose memory alarm is off until the test raises it. */
async function start(settings = {}) {
  const resident = vi.spyOn(process.memoryUsage, "rss").mockReturnValue(0);
  onTestFinished(() => void vi.restoreAllMocks());
  const operated = await startOperated({
    memoryLimit: { bytes: 8 * BUDGET_BYTES },
    stompPort: 0,
    wsPort: 0,
    ...settings,
  });
  const { broker, ports } = operated;
  const client = await operated.connect();
  await client.declare("work");
  return {
    ...operated,
    client,
    setAlarm: async (isRaised: boolean) => {
      resident.mockReturnValue(isRaised ? 2 ** 50 : 0);
      await eventually(() => expect(broker.context.flow.alarms.has("memory")).toBe(isRaised));
    },
    bytesRead: () => [...broker.clients].reduce((sum, each) => sum + each.transport.describe().socket.bytesRead, 0),
    openStomp: (transport: string) => RawStomp.logIn(`${transport}://127.0.0.1:${ports.get(transport)}/ws`),
    openRaw: async () => {
      const raw = await RawClient.dial(`amqp://guest:guest@127.0.0.1:${ports.get("amqp")}`);
      onTestFinished(() => raw.destroy());
      await raw.handshake();
      await raw.call(1, "channel.open");
      return raw;
    },
  };
}

const sendOf = (body: string) => `SEND|destination:/amq/queue/work||${body}`;
/** A body in which every part differs, so that one in the wrong place shows. */
const bodyOf = (name: string, bytes: number) =>
  Array.from({ length: bytes / 1024 }, (_, index) => `${name}:${index}`.padEnd(1024)).join("");

test("messages larger than the budget get through whole, from interleaved channels and every protocol", async () => {
  const { client, connect, openStomp } = await start();
  const senders: ((body: string) => void)[] = [];
  for (let index = 0; index < 4; index++) {
    const { connection } = await connect();
    // The client sends a frame of each channel in turn.
    for (const channel of await Promise.all([1, 2, 3].map(() => connection.createChannel())))
      senders.push((body) => channel.sendToQueue("work", Buffer.from(body)));
    for (const stomp of await Promise.all(TRANSPORTS.map(openStomp))) senders.push((body) => stomp.send(sendOf(body)));
  }
  const bodies = [...senders, ...senders].map((send, index) => {
    const body = bodyOf(`${index}`, 1.5 * BUDGET_BYTES);
    send(body);
    return body;
  });
  const received = new Set(await client.drain("work", bodies.length));
  expect(bodies.filter((body) => received.has(body)).length).toBe(bodies.length);
});

test("publishers that stop half way hold up nobody for long, and can finish later", async () => {
  const { client, openRaw, openStomp, bytesRead } = await start();
  const [raw, stomp] = [await openRaw(), await openStomp("stomp")];
  const frames = publishFrames(1, { routingKey: "work" }, Buffer.alloc(4 * MEBIBYTE));
  raw.write(frames.subarray(0, 2 * MEBIBYTE));
  await eventually(() => expect(bytesRead()).toBeGreaterThan(2 * MEBIBYTE));
  stomp.write(`SEND\ndestination:/amq/queue/work\n\n${"x".repeat(2 * MEBIBYTE)}`);
  await eventually(() => expect(bytesRead()).toBeGreaterThan(4 * MEBIBYTE));

  expect(await client.send("work", ["small", Buffer.alloc(MEBIBYTE)])).not.toContain("nack");
  raw.write(frames.subarray(2 * MEBIBYTE));
  stomp.write("\0");
  await client.untilCount("work", 4);
});

test.for(["amqp", ...TRANSPORTS])("blocked %s publishers share one budget, and lose nothing", async (protocol) => {
  const { client, openRaw, openStomp, setAlarm, bytesRead } = await start();
  const [publishers, each, body] = [20, 200, "x".repeat(10_000)];
  await setAlarm(true);
  for (let index = 0; index < publishers; index++) {
    const raw = protocol === "amqp" ? await openRaw() : undefined;
    const stomp = raw ? undefined : await openStomp(protocol);
    for (let count = 0; count < each; count++) {
      raw?.publish(1, { routingKey: "work" }, body);
      stomp?.send(sendOf(body));
    }
  }
  let lastRead = 0;
  await vi.waitUntil(() => lastRead === (lastRead = bytesRead()), { interval: 100, timeout: 10_000 });
  expect(lastRead).toBeLessThan(2 * BUDGET_BYTES + publishers * 256 * 1024);
  await setAlarm(false);
  await client.untilCount("work", publishers * each);
});

test("an alarm that garbage keeps up clears by itself", async () => {
  const { broker } = await startOperated({ memoryLimit: { bytes: process.memoryUsage.rss() + 200 * MEBIBYTE } });
  const { alarms } = broker.context.flow;
  const buffers = Array.from({ length: 100 }, () => Buffer.alloc(4 * MEBIBYTE, 1));
  await eventually(() => expect(alarms.has("memory")).toBe(true));
  buffers.length = 0;
  await vi.waitUntil(() => !alarms.has("memory"), { timeout: 5000 });
});

/** A STOMP consumer that has the first of three jobs, and gets the next only when it settles that one. */
async function startConsuming(transport: string, settings = {}) {
  const started = await start(settings);
  await started.client.send(await started.client.declare("jobs"), ["1", "2", "3"]);
  const stomp = await started.openStomp(transport);
  stomp.send("SUBSCRIBE|id:s|destination:/amq/queue/jobs|ack:client|prefetch-count:1");
  const { ack } = (await stomp.next()).headers;
  await started.setAlarm(true);
  return { ...started, stomp, ack };
}

test.for(TRANSPORTS)("on %s, settlements pass a blocked SEND, and receipts keep their order", async (transport) => {
  const { client, stomp, ack, setAlarm } = await startConsuming(transport);
  const send = (name: string, more = "") => `SEND|destination:/amq/queue/work|receipt:${name}${more}||${name}`;
  stomp.send(send("a"), "BEGIN|transaction:t", send("b", "|transaction:t"), "COMMIT|transaction:t");
  stomp.send(`ACK|id:${ack}|receipt:ack`, send("c"));
  const second = await stomp.next();
  stomp.send(`NACK|id:${second.headers.ack}|requeue:false`);
  expect(gist([second, await stomp.next()])).toEqual(["2", "3"]);
  expect(await client.count("work")).toBe(0);

  await setAlarm(false);
  expect(gist(await stomp.exchange())).toEqual(["RECEIPT a", "RECEIPT b", "RECEIPT ack", "RECEIPT c"]);
  expect(await client.drain("work")).toEqual(["a", "b", "c"]);
});

test("no ACK passes the ACK of a transaction, whose message it may cover", async () => {
  const { stomp, ack, setAlarm, broker } = await startConsuming("stomp");
  stomp.send(sendOf("a"), "BEGIN|transaction:t", `ACK|id:${ack}|transaction:t`, "ABORT|transaction:t", `ACK|id:${ack}`);
  await eventually(() => expect([...broker.clients].some((each) => each.transport.describe().isBlocked)).toBe(true));
  await setAlarm(false);
  expect((await stomp.next()).body).toBe("2");
  expect(await stomp.exchange()).toEqual([]);
});

test("an ACK passes a blocked SEND when both have handlers that take time", async () => {
  const handlers = { SEND: async () => {}, ACK: async () => {} };
  const { stomp, ack, setAlarm } = await startConsuming("stomp", { stomp: { handlers } });
  stomp.send("SEND|destination:/amq/queue/work|receipt:a", `ACK|id:${ack}|receipt:ack`);
  expect((await stomp.next()).body).toBe("2");
  await setAlarm(false);
  expect(gist(await stomp.exchange())).toEqual(["RECEIPT a", "RECEIPT ack"]);
});

test.for([
  ["stomp", []],
  ["ws", ["DISCONNECT"]],
] as const)("a blocked SEND on %s outlasts a close after %j", async ([transport, lastFrames]) => {
  const { client, openStomp, setAlarm, broker } = await start();
  const stomp = await openStomp(transport);
  await setAlarm(true);
  stomp.send(sendOf("a"), sendOf("b"), ...lastFrames);
  await eventually(() => expect([...broker.clients].some((each) => each.transport.describe().isBlocked)).toBe(true));
  stomp.close();
  await setAlarm(false);
  expect(await client.drain("work", 2)).toEqual(["a", "b"]);
});

test.for(TRANSPORTS)(
  "on %s, blocked SENDs wait for a sender that has gone, but its deliveries do not",
  async (transport) => {
    const { client, stomp, setAlarm } = await startConsuming(transport);
    stomp.send(sendOf("a"), sendOf("b"));
    stomp.close();
    await client.untilCount("jobs", 3);
    await setAlarm(false);
    expect(await client.drain("work", 2)).toEqual(["a", "b"]);
  },
);

test("a closed WebSocket counts as a connection until its blocked SENDs are done", async () => {
  const { client, connect, openStomp, setAlarm } = await start({ maxConnections: 2 });
  const stomp = await openStomp("ws");
  await setAlarm(true);
  stomp.send(sendOf("a"));
  stomp.close();
  await stomp.lastFrames();
  await expect(connect()).rejects.toThrow(/ConnectionClose/);
  await setAlarm(false);
  expect(await client.drain("work", 1)).toEqual(["a"]);
  await vi.waitFor(() => connect(), { timeout: 5000 });
});

const PUBLISH = "exchanges/%2F/amq.default/publish";

test("unfinished HTTP bodies share the budget, hold up no small request, and can finish later", async () => {
  const charge = vi.spyOn(InputBudget.prototype, "charge");
  const { client, ports } = await start({ httpPort: 0, maxMessageBytes: 4 * MEBIBYTE });
  const url = `http://127.0.0.1:${ports.get("http")}`;
  const json = JSON.stringify({ routing_key: "work", properties: {}, payload: "x".repeat(2 * MEBIBYTE) });
  const uploads = Array.from({ length: 12 }, () => {
    const upload = request(`${url}/api/${PUBLISH}`, { method: "POST", auth: "guest:guest", agent: false });
    upload.on("error", () => {}).write(json.slice(0, -1));
    return upload;
  });
  const used = () => charge.mock.contexts.at(-1)?.usedBytes ?? 0;
  await eventually(() => expect(used()).toBeGreaterThan(2 * MEBIBYTE));
  const small = await apiAt(url)(`POST ${PUBLISH}`, { routing_key: "work", properties: {}, payload: "small" });
  expect(small.body).toEqual({ routed: true });
  expect(used()).toBeLessThan(10 * MEBIBYTE);

  for (const upload of uploads.splice(0, 4)) upload.destroy();
  for (const upload of uploads) upload.end("}");
  await client.untilCount("work", 1 + uploads.length);
  await eventually(() => expect(used()).toBeLessThan(64 * 1024));
});

test("a memory alarm moves cached messages to the disk", async () => {
  const { store, client, setAlarm } = await start();
  const bodies = Array.from({ length: 100 }, (_, index) => `${index}`.padEnd(100_000));
  await client.send("work", bodies);
  expect(store.unwrittenBytes).toBeGreaterThan(9 * MEBIBYTE);
  await setAlarm(true);
  await eventually(() => expect(store.unwrittenBytes).toBeLessThan(4 * MEBIBYTE));
  await setAlarm(false);
  expect(await client.drain("work")).toEqual(bodies);
});
