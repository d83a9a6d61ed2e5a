import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { connect as dialSocket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { connect, header, rabbitmq, stomp12 } from "../../../../src/protocols/stomp-node/index.ts";
import { createAuthority } from "../../../support/authority.ts";
import { RawStomp } from "../../../support/raw-stomp.ts";
import { gist, start } from "./fixture.ts";

const GUEST = "CONNECT|login:guest|passcode:guest";
const APP = { defaultUser: "app", defaultPassword: "secret" };

async function answerTo(frame: string, url: string, webSocketOptions = {}) {
  const client = await RawStomp.dial(url, webSocketOptions);
  client.send(frame);
  return gist([await client.next()])[0];
}

test.for([
  ["https://other.example", "ERROR Bad CONNECT"],
  ["http://localhost.other.example", "ERROR Bad CONNECT"],
  ["null", "ERROR Bad CONNECT"],
  ["http://localhost:5173", "CONNECTED 1.0"],
  ["http://[::1]", "CONNECTED 1.0"],
  ["https://app.example", "CONNECTED 1.0"],
])("a page from %s that tries guest, or no login, gets %s", async ([origin, answer]) => {
  const { urls } = await start({ wsAllowedOrigins: ["https://App.example/"] });
  for (const frame of [GUEST, "CONNECT"]) expect(await answerTo(frame, urls.ws, { origin })).toBe(answer);
});

test("a page from another site can log in as an ordinary user, but not by default", async () => {
  const { urls } = await start({ ...APP, stompDefaultLogin: { user: "app", password: "secret" } });
  const page = { origin: "https://other.example" };
  expect(await answerTo("CONNECT", urls.ws, page)).toBe("ERROR Bad CONNECT");
  expect(await answerTo("CONNECT|login:app|passcode:secret", urls.ws, page)).toBe("CONNECTED 1.0");
});

test.for([
  [{}, GUEST, "ERROR Bad CONNECT"],
  [{}, "CONNECT", "ERROR Bad CONNECT"],
  [{ loopbackUsers: [] }, GUEST, "CONNECTED 1.0"],
  [{ loopbackUsers: [] }, "CONNECT", "ERROR Bad CONNECT"],
  [{ ...APP, stompDefaultLogin: { user: "app", password: "secret" } }, "CONNECT", "CONNECTED 1.0"],
] as const)("behind a proxy, with %j, %s gets %s", async ([options, frame, answer]) => {
  const { urls } = await start(options);
  expect(await answerTo(frame, urls.ws, { headers: { "x-forwarded-for": "192.0.2.1" } })).toBe(answer);
  expect(await answerTo(frame, urls.ws)).toBe("CONNECTED 1.0");
});

test.for(["tcp", "ws"])("a refused login ends its connection over %s", async (transport) => {
  const client = await RawStomp.dial((await start()).urls[transport]);
  client.send("CONNECT|login:guest|passcode:wrong", GUEST);
  expect(gist(await client.lastFrames())).toEqual(["ERROR Bad CONNECT"]);
});

test("a mistyped login leaves no password in the log", async () => {
  const entries = [];
  const record = (fields, message) => entries.push({ ...fields, message });
  const { broker, urls } = await start({ logger: { debug: record, info: record, warn: record, error: record } });
  const frames = [
    "CONNECT|login:guest|passcode=hunter2",
    "CONNECT|login:guest passcode:hunter2",
    "CONNECT|login:guest:hunter2",
    "passcode:hunter2|login guest",
    "passcode:hunter2|content-length:hunter2",
  ];
  for (const frame of frames) {
    const client = await RawStomp.dial(urls.tcp);
    client.send(frame);
    await client.lastFrames();
  }
  const wrongPort = dialSocket(broker.amqpPort, "127.0.0.1").end("hunter2\n").resume();
  await once(wrongPort, "close");
  expect(entries.filter(({ message }) => message === "closing a connection")).toHaveLength(frames.length);
  expect(entries).toContainEqual(expect.objectContaining({ message: "login refused", user: "guest:…" }));
  expect(entries).toContainEqual(expect.objectContaining({ protocol: "unknown" }));
  expect(JSON.stringify(entries)).not.toContain("hunter");
});

test("frames in the body of an HTTP request are never reached", async () => {
  const client = await RawStomp.dial((await start()).urls.tcp);
  client.write("POST / HTTP/1.1\r\nHost: localhost\r\n\r\n\0CONNECT\n\n\0");
  expect(gist(await client.lastFrames())).toEqual(["ERROR Illegal command"]);
});

test("before a login, little is buffered", async () => {
  const { urls } = await start();
  const [bare, web] = [await RawStomp.dial(urls.tcp), await RawStomp.dial(urls.ws)];
  for (const client of [bare, web]) client.write(`CONNECT\n\n${"x".repeat(4_000_000)}`);
  expect([gist(await bare.lastFrames()), await web.lastFrames()]).toEqual([["ERROR Frame too large"], []]);
});

test("WebSocket connections count against the limit on connections", async () => {
  const { urls } = await start({ maxConnections: 1 });
  await RawStomp.logIn(urls.ws);
  await expect(RawStomp.dial(urls.ws)).rejects.toThrow(/ECONNRESET|hang up|EPIPE/);
});

test.for(["SEND|destination:/topic/a", "SEND|destination:/amq/queue/none", "SUBSCRIBE|destination:q"])(
  "permissions apply to %s",
  async (frame) => {
    const definitions = {
      vhosts: [{ name: "/" }],
      users: [{ name: "guest", password: "guest", tags: [] }],
      permissions: [{ user: "guest", vhost: "/", configure: "", write: "", read: "" }],
    };
    const { urls } = await start({ definitions });
    const client = await RawStomp.logIn(urls.tcp);
    client.send(frame);
    expect(gist(await client.lastFrames())).toEqual(["ERROR access_refused"]);
  },
);

test("an alarm holds a sender and nobody else", async () => {
  const { broker, urls, openChannel } = await start({ diskFreeLimit: 2 ** 60 });
  const sender = await RawStomp.logIn(urls.tcp);
  await sender.exchange("SUBSCRIBE|destination:q");
  sender.send("SEND|destination:q|receipt:1");
  await (await RawStomp.logIn(urls.tcp)).exchange("SUBSCRIBE|destination:other");
  expect((await (await openChannel()).checkQueue("q")).messageCount).toBe(0);
  await broker.close();
  expect(gist(await sender.lastFrames())).toEqual(["ERROR connection_forced"]);
});

test.for(["stompTlsUrl", "wssUrl"])("messages pass over %s", async (url) => {
  const folder = await mkdtemp(join(tmpdir(), "leveret-test-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  const { ca, issue } = createAuthority(folder);
  const tls = { ...issue("server"), port: 0 };
  const { broker } = await start({ stompTls: tls, wsTls: tls });
  const client = await connect(broker[url], { tls: { ca } });
  await client.send({ destination: "q" }, "hello");
  expect((await (await client.subscribe({ destination: "q" })).next()).value.content.text()).toBe("hello");
  await client.close();
});

const extended = rabbitmq.extend({
  commands: {
    CONNECT: { required: { team: header.text } },
    WHOAMI: { sender: "client" },
    YOUARE: { sender: "server", required: { name: header.text } },
  },
});
const WHOAMI = (_headers, _content, peer) => peer.send.YOUARE({ name: peer.userName });

test("an extension adds commands, and its handlers refuse frames in order", async () => {
  const SEND = async (_headers, content) => {
    await new Promise(setImmediate);
    if (content.text() === "bad") throw new Error("not this one");
  };
  const { urls, openChannel } = await start({ stomp: { specification: extended, handlers: { WHOAMI, SEND } } });
  const client = await RawStomp.logIn(urls.tcp, "team:a");
  const answers = await client.exchange("SEND|destination:q||bad", "WHOAMI|receipt:1", "SEND|destination:q||good");
  expect(answers).toMatchObject([
    { command: "ERROR", body: "not this one" },
    { command: "YOUARE", headers: { name: "guest" } },
    { command: "RECEIPT" },
  ]);
  expect((await (await openChannel()).get("q")).content.toString()).toBe("good");
});

test("the STOMP command does not get round the rules for CONNECT", async () => {
  const CONNECT = ({ team }) => Promise.reject(new Error(`no team ${team}`));
  const { broker, urls } = await start({ stomp: { specification: extended, handlers: { WHOAMI, CONNECT } } });
  const client = await RawStomp.dial(urls.tcp);
  client.send("STOMP", "STOMP|team:a", "SEND|destination:q|receipt:1");
  expect(gist(await client.lastFrames())).toEqual(["ERROR Missing header", "ERROR Refused"]);
  expect(broker.statistics().connections).toBe(0);
});

test.for([
  [{ specification: extended }, "WHOAMI: the server has no handler"],
  [{ specification: stomp12 }, "an extension of rabbitmq"],
  [{ handlers: { SNED() {} } }, "SNED: has a handler"],
] as const)("an extension that cannot work stops the start", async ([stomp, message]) => {
  await expect(start({ stomp })).rejects.toThrow(message);
});
