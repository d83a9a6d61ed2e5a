import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, connect, createServer as createPlainServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { connect as connectSecurely, createServer, TLSSocket } from "node:tls";
import { expect, onTestFinished, test, vi } from "vitest";
import { ByteWriter } from "../../../../src/bytes/byte-writer.ts";
import { writeFrame } from "../../../../src/cluster/links/frames.ts";
import { loopbackPortsOf, staysOnMachine } from "../../../../src/cluster/links/encryption.ts";
import { createAuthority } from "../../../support/authority.ts";
import { note, openNode, openPair, openProxy, SECRET } from "./fixture.ts";

function certificates() {
  const folder = mkdtempSync(join(tmpdir(), "leveret-links-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const { ca, issue } = createAuthority(folder);
  const { key, cert } = issue("node");
  return { ca, key, cert };
}

function frame(header: string, payload: Buffer): Buffer {
  const writer = new ByteWriter();
  writeFrame(writer, header, payload);
  return writer.written();
}

/** Sends the bytes, and returns all that came back before the node hung up. */
async function answerTo(port: number, bytes: Buffer): Promise<Buffer> {
  const chunks: Buffer[] = [];
  const socket = connect(port, "127.0.0.1").on("error", () => {});
  socket.on("data", (chunk) => chunks.push(chunk)).write(bytes);
  await new Promise((resolve) => socket.once("close", resolve));
  return Buffer.concat(chunks);
}

const GREETING = frame("leveret-link", Buffer.alloc(32));

test.for([
  ["another secret", "b", { secret: "another" }, /same cluster secret/, /does not have this cluster's secret/],
  ["another cluster", "b", { clusterId: "two" }, /another cluster.*"theirs":"two"/, /another cluster.*"theirs":"one"/],
  ["newer versions only", "b", { versions: { oldest: 8, newest: 9 } }, /no protocol version.*"oldest":8/, /upgrade/],
  ["older versions only", "b", { versions: { oldest: 1, newest: 1 } }, /no protocol version.*"oldest":1/, /upgrade/],
  ["a name that was not dialled", "c", {}, /"dialled":"b","reached":"c"/, /"dialled":"b","reached":"c"/],
  ["the dialler's name", "a", {}, /this node's name/, /this node's name/],
] as const)(
  "a node with %s gets no link, and both logs say why",
  async ([, name, options, diallerLog, acceptorLog]) => {
    const [dialler, acceptor] = [await openNode("a"), await openNode(name, options)];
    dialler.dial("b", acceptor.address);
    await Promise.all([dialler.logs(diallerLog), acceptor.logs(acceptorLog)]);
    expect([dialler.events, acceptor.events]).toEqual([[], []]);
  },
);

test("a node that once hangs up on a proof is not said to have another secret", async () => {
  const [a, b] = [await openNode("a"), await openNode("b")];
  let attempts = 0;
  const relay = createPlainServer((socket) => {
    socket.on("error", () => {});
    if (attempts++ === 0) return void socket.resume().end(GREETING);
    const onward = connect(b.network.port, "127.0.0.1").on("error", () => {});
    socket.pipe(onward).pipe(socket);
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void relay.close());
  a.dial("b", `127.0.0.1:${(relay.address() as AddressInfo).port}`);
  await a.hears("up b");
  expect(a.log).toEqual([]);
});

test("nodes whose versions overlap link", async () => {
  const [a, b] = [await openNode("a"), await openNode("b", { versions: { oldest: 1, newest: 9 } })];
  b.dial("a", a.address);
  await a.hears("up b");
  expect(a.network.peers).toEqual(new Set(["b"]));
});

test.for([
  ["another protocol", Buffer.from("GET / HTTP/1.1\r\n\r\n"), 0],
  ["nothing", Buffer.alloc(0), 0],
  ["a message in place of a greeting", frame(JSON.stringify(note("early")), Buffer.alloc(0)), 0],
  [
    "a message in place of a proof",
    Buffer.concat([GREETING, frame('{"type":"note"}', Buffer.alloc(32))]),
    GREETING.length,
  ],
  ["a large frame", Buffer.concat([GREETING, frame("{}", Buffer.alloc(5000)).subarray(0, 8)]), GREETING.length],
] as const)("a stranger who sends %s is told a nonce at most", async ([, bytes, answerBytes]) => {
  const a = await openNode("a");
  expect((await answerTo(a.network.port, bytes)).length).toBeLessThanOrEqual(answerBytes);
  await a.logs(bytes.length === 0 ? /took too long/ : /does not speak|does not have/);
  expect(a.events).toEqual([]);
});

test("the secret never crosses, and a recorded handshake is no use again", async () => {
  const [a, b] = [await openNode("a"), await openNode("b")];
  const proxy = await openProxy(b.network.port);
  const seen = { forward: [] as Buffer[], backward: [] as Buffer[] };
  proxy.onBytes = (bytes, direction) => seen[direction].push(bytes);
  a.dial("b", proxy.address);
  await b.hears("up a");
  await a.network.close();
  await b.hears("up a", "down a");
  expect(Buffer.concat([...seen.forward, ...seen.backward]).includes(SECRET)).toBe(false);
  await answerTo(b.network.port, Buffer.concat(seen.forward));
  await b.logs(/does not have this cluster's secret/);
  expect(b.events).toEqual(["up a", "down a"]);
});

test.for(["the secret", "certificates"])("with %s, TLS carries messages both ways, and hides them", async (means) => {
  const { a, b, proxy } = await openPair(
    means === "the secret" ? {} : { tls: { ...certificates(), requestCert: true } },
  );
  const seen: Buffer[] = [];
  proxy.onBytes = (bytes) => seen.push(bytes);
  a.network.send("b", note("private"), Buffer.alloc(3_000_000));
  b.network.send("a", note("private"), Buffer.alloc(3_000_000));
  await Promise.all([a.hears("up b", "private"), b.hears("up a", "private")]);
  a.network.send("b", note("last"));
  await a.network.close();
  await b.hears("up a", "private", "last", "down a");
  expect(Buffer.concat(seen).includes("private")).toBe(false);
});

test.for([
  ["neither node asks for it", false, false, 0],
  ["the dialler asks for it", true, false, 2],
  ["the acceptor asks for it", false, true, 2],
] as const)("a link over loopback is encrypted only on request: %s", async ([, dialler, acceptor, secureEnds]) => {
  const write = vi.spyOn(TLSSocket.prototype, "write");
  onTestFinished(() => write.mockRestore());
  const a = await openNode("a", { encryptsLoopback: dialler });
  const b = await openNode("b", { encryptsLoopback: acceptor });
  a.dial("b", b.address);
  await Promise.all([a.hears("up b"), b.hears("up a")]);
  expect(new Set(write.mock.contexts).size).toBe(secureEnds);
});

test.for([
  ["127.0.0.1", "::ffff:127.0.0.1", true],
  ["::1", "::1", true],
  ["10.0.0.1", "10.0.0.2", false],
  ["127.0.0.1", "10.0.0.2", false],
  ["fd00::1", "::1", false],
] as const)("a link whose ends see the peers %s and %s stays on the machine: %s", ([ours, theirs, isLocal]) => {
  const dialler = loopbackPortsOf({ remoteAddress: ours, remotePort: 25_672, localPort: 40_000 });
  const acceptor = loopbackPortsOf({ remoteAddress: theirs, remotePort: 40_000, localPort: 25_672 });
  expect([staysOnMachine(dialler, acceptor), staysOnMachine(acceptor, dialler)]).toEqual([isLocal, isLocal]);
});

/** A node `a` that dials `b` through a relay, which passes the handshake on and lets `meddle` deal with `b`'s hello. */
async function dialThrough(meddle: (hello: Buffer, toDialler: Socket, toAcceptor: Socket) => void) {
  const [a, b] = [await openNode("a"), await openNode("b")];
  const relay = createPlainServer((toDialler) => {
    const toAcceptor = connect(b.network.port, "127.0.0.1");
    for (const end of [toDialler, toAcceptor]) end.on("error", () => {});
    toDialler.pipe(toAcceptor).on("end", () => toDialler.end());
    toAcceptor.on("data", (bytes) => {
      if (bytes.includes('"from":"b"')) meddle(bytes, toDialler, toAcceptor);
      else toDialler.write(bytes);
    });
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void relay.close());
  a.dial("b", `127.0.0.1:${(relay.address() as AddressInfo).port}`);
  return { a, b };
}

test("what is slipped in behind the handshake, before encryption begins, is not taken for the peer's", async () => {
  const forged = frame(JSON.stringify(note("forged")), Buffer.alloc(0));
  const { a, b } = await dialThrough((hello, toDialler) => {
    toDialler.write(Buffer.concat([hello, forged, forged.subarray(0, 10)]));
  });
  await b.hears("up a");
  b.network.send("a", note("true"));
  await a.hears("up b", "true");
  expect(a.log).toEqual([]);
});

test.for([
  ["a certificate", () => certificates()],
  ["another key", () => ({ ciphers: "TLS_AES_128_GCM_SHA256", pskCallback: () => Buffer.alloc(32) })],
] as const)("whoever relays the handshake cannot take the link over with %s", async ([, credentials]) => {
  const impostor = createServer(credentials());
  const { a, b } = await dialThrough((hello, toDialler, toAcceptor) => {
    toDialler.unpipe(toAcceptor).write(hello);
    impostor.emit("connection", toDialler);
  });
  await a.logs(/could not encrypt the link/);
  expect([a.events, b.events]).toEqual([[], []]);
});

test("a certificate from an unknown authority is refused, and so is a peer without TLS", async () => {
  const b = await openNode("b", { tls: certificates() });
  const [a, c] = [await openNode("a", { tls: certificates() }), await openNode("c")];
  for (const node of [a, c]) node.dial("b", b.address);
  await Promise.all([a.logs(/certificate/), c.logs(/TLS is set alike/)]);
  expect([a.events, b.events, c.events]).toEqual([[], [], []]);
});

test("a proof does not pass from one TLS session to another, even with a trusted certificate between", async () => {
  const tls = certificates();
  const [a, b] = [await openNode("a", { tls }), await openNode("b", { tls })];
  const relay = createServer(tls, (socket) => {
    const onward = connectSecurely({ host: "127.0.0.1", port: b.network.port, ca: tls.ca });
    for (const end of [socket, onward]) end.on("error", () => {});
    socket.pipe(onward).pipe(socket);
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void relay.close());
  a.dial("b", `127.0.0.1:${(relay.address() as AddressInfo).port}`);
  await b.logs(/does not have this cluster's secret/);
  expect([a.events, b.events]).toEqual([[], []]);
});

test("an address that cannot be read is logged", async () => {
  const a = await openNode("a");
  a.dial("b", "127.0.0.1");
  expect(a.log.join()).toMatch(/host:port/);
});
