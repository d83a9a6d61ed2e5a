import { describe, expect, onTestFinished, test, vi } from "vitest";
import { WebSocket } from "ws";
import {
  connect,
  ConnectionLostError,
  header,
  NotSentError,
  ServerError,
  stomp12,
} from "../../../src/protocols/stomp-node/index.ts";
import { connect as connectInBrowser } from "../../../src/protocols/stomp/index.ts";
import { startScriptedServer } from "../../support/scripted-stomp-server.ts";

const destination = "/queue/a";
const until = (read) => expect.poll(read, { interval: 5, timeout: 20_000 });

async function setUp({ scheme = "stomp", script = {}, ...options } = {}) {
  const server = await startScriptedServer({
    scheme: scheme === "browser" ? "ws" : scheme,
    script,
    specification: options.specification,
  });
  if (scheme === "browser") vi.stubGlobal("WebSocket", WebSocket);
  const errors = [];
  const states = [];
  const client = await (scheme === "browser" ? connectInBrowser : connect)(server.url, {
    tls: server.tls,
    reconnect: { minDelayMs: 2, maxDelayMs: 10 },
    onError: (error) => errors.push(error),
    onStateChange: (state) => states.push(state),
    ...options,
  });
  onTestFinished(async () => {
    await Promise.allSettled([client.close()]);
    vi.unstubAllGlobals();
  });
  return { server, client, errors, states, peer: server.peers[0] };
}

/** Drops the connection and holds up the next one. Resolves with a function that lets it through. */
async function cutOff(server) {
  const next = new Promise((resolve) => (server.script.CONNECT = (_, peer) => resolve(peer)));
  server.peers.at(-1).socket.destroy();
  const peer = await next;
  delete server.script.CONNECT;
  return () => peer.CONNECTED({ version: "1.2" });
}

describe.each(["stomp", "stomp+ssl", "ws", "wss", "browser"])("over %s", (scheme) => {
  test("messages go both ways, in order, and are acknowledged", async () => {
    const { server, client, peer, errors, states } = await setUp({ scheme });
    const texts = Array.from({ length: 3000 }, (_, index) => `é${index}`.padEnd(500));
    for (const text of texts) if (!client.post({ destination }, text)) await client.drained();
    await client.send({ destination }, "last");
    expect(server.seen("SEND").map((frame) => frame.text)).toEqual([...texts, "last"]);

    const stream = await client.subscribe({ destination, ack: "client-individual" });
    texts.forEach((text, index) => peer.deliver(stream.id, text, String(index)));
    const received = [];
    for await (const message of stream) {
      message.ack();
      if (received.push(message) === texts.length) break;
    }
    await client.close();
    expect(received.map((message) => message.content.text())).toEqual(texts);
    expect(server.seen("ACK").map((frame) => frame.headers.id)).toEqual(texts.map((_, index) => `ack-${index}`));
    expect(server.frames.slice(-2).map((frame) => frame.command)).toEqual(["UNSUBSCRIBE", "DISCONNECT"]);
    expect({ errors, states }).toEqual({ errors: [], states: ["connected", "closed"] });
  });

  test("a reconnection subscribes again, sends what waited, and reports what is in doubt", async () => {
    const { server, client, errors, states, peer } = await setUp({ scheme, script: { SEND: () => {} } });
    const stream = await client.subscribe({ destination, ack: "client" });
    peer.deliver(stream.id, "old");
    const { value: old } = await stream.next();
    client.post({ destination }, "posted");
    const inDoubt = client.send({ destination }, "in doubt").catch((error) => error);
    await until(() => server.seen("SEND").length).toBe(2);
    const letThrough = await cutOff(server);
    delete server.script.SEND;
    expect(await inDoubt).toBeInstanceOf(ConnectionLostError);
    expect(errors).toMatchObject([{ unconfirmedPosts: 1 }]);

    const reused = Buffer.from("first");
    expect(client.post({ destination }, reused)).toBe(false);
    reused.fill(0);
    const waited = client.send({ destination }, "second");
    letThrough();
    await waited;
    expect(old.ack()).toBe(false);
    server.peers[1].deliver(stream.id, "new");
    expect((await stream.next()).value.content.text()).toBe("new");
    const again = server.frames.filter((frame) => frame.peer === 1).map((frame) => frame.text || frame.command);
    expect(again).toEqual(["CONNECT", "SUBSCRIBE", "first", "second"]);
    expect(states).toEqual(["connected", "reconnecting", "connected"]);
  });
});

describe("connecting", () => {
  test("the address gives login and virtual host", async () => {
    const server = await startScriptedServer();
    await (await connect(`${server.url.replace("//", "//ann:p%40ss@")}/a%2Fb`)).close();
    expect(server.frames[0].headers).toMatchObject({ login: "ann", passcode: "p@ss", host: "a/b" });
  });

  test("a refusal, silence, an untrusted certificate, a wrong option and a wrong address each reject", async () => {
    const server = await startScriptedServer({
      script: { CONNECT: (_, peer) => peer.ERROR({ message: "Bad" }, "who?") },
    });
    await expect(connect(server.url)).rejects.toMatchObject({ name: "ServerError", message: "Bad: who?" });
    server.script.CONNECT = () => {};
    await expect(connect(server.url, { timeoutMs: 20 })).rejects.toThrow("no CONNECTED frame within 20 ms");
    await expect(connect(server.url, { passcod: "a" })).rejects.toThrow('there is no option "passcod"');
    await expect(connect(server.url, { reconnect: { attempt: 1 } })).rejects.toThrow('no option "reconnect.attempt"');
    await expect(connect(server.url, { tls: {} })).rejects.toThrow("is not encrypted");
    await expect(connect(server.url.replace("stomp", "amqp"))).rejects.toThrow("must start with stomp://");
    for (const scheme of ["stomp+ssl", "wss"]) {
      await expect(connect((await startScriptedServer({ scheme })).url)).rejects.toThrow("self-signed");
    }
  });

  test("heart-beats are sent, and a server without them is left", async () => {
    const CONNECT = (_, peer) => peer.CONNECTED({ version: "1.2", "heart-beat": [10, 10] });
    const sending = await setUp({ script: { CONNECT }, heartBeat: [10, 0] });
    await until(() => sending.peer.heartBeats).toBeGreaterThan(2);
    const listening = await setUp({ script: { CONNECT }, heartBeat: [0, 20], reconnect: false });
    await until(() => listening.client.state).toBe("closed");
    expect(listening.errors[0].message).toContain("no heart-beat from the server for 40 ms");
  });
});

describe("receipts", () => {
  test("an ERROR rejects its own frame, and leaves the others in doubt", async () => {
    const SEND = ({ receipt, bad }, peer) => bad && peer.ERROR({ message: "no", "receipt-id": receipt });
    const { client } = await setUp({ script: { SEND } });
    const results = await Promise.allSettled([client.send({ destination }), client.send({ destination, bad: "yes" })]);
    expect(results.map((result) => result.reason.constructor)).toEqual([ConnectionLostError, ServerError]);
  });

  test("closing waits for a late receipt", async () => {
    const { client, server, peer } = await setUp({ script: { SEND: () => {} } });
    const done = Promise.all([client.send({ destination }), client.close()]);
    await until(() => server.seen("SEND").length).toBe(1);
    peer.answer(server.seen("SEND")[0].headers);
    await done;
    await expect(client.send({ destination })).rejects.toThrow(NotSentError);
  });

  test("closing rejects if a post is in doubt", async () => {
    const { client } = await setUp({ script: { SEND: (_, peer) => peer.socket.destroy() } });
    client.post({ destination });
    await expect(client.close()).rejects.toMatchObject({ unconfirmedPosts: 1 });
  });

  test("work that cannot wait, or waited in vain, is refused aloud", async () => {
    const { client, server } = await setUp({ maxWaitingFrames: 2 });
    await cutOff(server);
    const sent = client.send({ destination }).catch((error) => error);
    client.post({ destination });
    expect(() => client.post({ destination })).toThrow("2 frames are already waiting");
    await expect(client.close()).rejects.toThrow("1 posted were not sent");
    expect(await sent).toBeInstanceOf(NotSentError);
  });
});

describe("subscriptions", () => {
  test("a slow reader holds the server back, and can still get receipts", async () => {
    const { client, peer } = await setUp();
    const stream = await client.subscribe({ destination });
    const count = 640; // 40 MiB, well over what the kernel buffers.
    for (let index = 0; index < count; index++) peer.deliver(stream.id, "x".repeat(65_536), String(index));
    // Each round trip on another connection is a chance for the first to read on.
    const other = await setUp();
    for (let round = 0; round < 300; round++) await other.client.send({ destination });
    expect(peer.socket.writableLength).toBeGreaterThan(0);
    await client.send({ destination });
    for (let index = 0; index < count; index++) {
      expect((await stream.next()).value.headers["message-id"]).toBe(String(index));
    }
  });

  test("async callbacks run one at a time, and their failures are reported", async () => {
    const { client, peer, errors } = await setUp();
    const steps = [];
    const { id } = await client.subscribe({ destination }, async ({ content }) => {
      steps.push(`start ${content.text()}`);
      await client.send({ destination });
      steps.push("end");
      throw new Error(content.text());
    });
    for (const text of "ab") peer.deliver(id, text);
    await until(() => errors.map((error) => error.message)).toEqual(["a", "b"]);
    expect(steps).toEqual(["start a", "end", "start b", "end"]);
  });

  test("one that is refused after a reconnection ends with the reason, and the rest go on", async () => {
    const { client, server, peer } = await setUp();
    const gone = await client.subscribe({ destination: "gone" });
    const kept = await client.subscribe({ destination });
    server.script.SUBSCRIBE = (headers, from) =>
      headers.destination === "gone" ? from.ERROR({ message: "not_found" }) : from.answer(headers);
    peer.socket.destroy();
    await expect(gone.next()).rejects.toThrow("has ended: not_found");
    await client.drained();
    expect(server.frames.at(-1)).toMatchObject({ command: "SUBSCRIBE", peer: 2, headers: { id: kept.id } });
  });

  test("STOMP 1.1 acknowledges by message-id and subscription", async () => {
    const { client, server, peer } = await setUp({ script: { CONNECT: (_, to) => to.CONNECTED({ version: "1.1" }) } });
    const { id } = await client.subscribe({ destination, ack: "client" }, (message) =>
      message.nack({ requeue: false }),
    );
    peer.deliver(id, "m");
    await until(() => server.seen("NACK").length).toBe(1);
    expect(server.seen("NACK")).toMatchObject([{ headers: { "message-id": "m", subscription: id, requeue: false } }]);
  });
});

test("a transaction commits on return, aborts on a throw, and does not outlive its connection", async () => {
  const { client, server, peer } = await setUp();
  const stream = await client.subscribe({ destination, ack: "client" });
  peer.deliver(stream.id, "m");
  const { value: message } = await stream.next();
  const aborted = client.transaction(
    (transaction) => (transaction.send({ destination }), Promise.reject(new Error("mine"))),
  );
  await expect(aborted).rejects.toThrow("mine");
  expect(await client.transaction((transaction) => (transaction.ack(message), 7))).toBe(7);
  const steps = server.frames.slice(2);
  expect(steps.map((frame) => frame.command)).toEqual(["BEGIN", "SEND", "ABORT", "BEGIN", "ACK", "COMMIT"]);
  expect(steps.map((frame) => frame.headers.transaction)).toEqual(
    [0, 0, 0, 3, 3, 3].map((at) => steps[at].headers.transaction),
  );

  await expect(client.transaction(async () => (await cutOff(server))())).rejects.toThrow(ConnectionLostError);
  expect(server.seen("COMMIT")).toHaveLength(1);
});

test("an extension's commands and headers work through the client", async () => {
  const specification = stomp12.extend({
    commands: {
      MESSAGE: { required: { level: header.integer() } },
      PING: { sender: "client", required: { number: header.integer() } },
      PONG: { sender: "server", required: { number: header.integer() } },
    },
  });
  const PING = (headers, peer) => (peer.PONG({ number: headers.number + 1 }), peer.answer(headers));
  const numbers = [];
  const handlers = { PONG: ({ number }) => numbers.push(number) };
  const { client, peer, errors } = await setUp({ specification, script: { PING }, handlers });
  peer.socket.write("MESSAGE\ndestination:a\nmessage-id:1\nsubscription:s\n\n\0");
  await client.request("PING", { number: 1 });
  expect(numbers).toEqual([2]);
  expect(errors.map((error) => error.message)).toEqual(['MESSAGE: header "level" is required']);
});

test("a timeout of Infinity waits for a slow server", async () => {
  const script = { CONNECT: (_, peer) => void setTimeout(() => peer.CONNECTED({ version: "1.2" }), 20) };
  const { client } = await setUp({ script, timeoutMs: Infinity });
  expect(client.state).toBe("connected");
});
