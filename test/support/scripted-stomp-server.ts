import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import { createServer } from "node:net";
import { createServer as createTlsServer } from "node:tls";
import { onTestFinished } from "vitest";
import { createWebSocketStream, WebSocketServer } from "ws";
import { createEndpoint, FrameReader, FrameWriter, rabbitmq } from "../../src/protocols/stomp/index.ts";
import { requirePackages } from "./system-packages.ts";

/** A key and its self-signed certificate for 127.0.0.1, in one text. */
function createCredentials() {
  requirePackages("openssl");
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=test";
  const options = { encoding: "utf8", stdio: "pipe" } as const;
  return execFileSync("openssl", [...request.split(" "), "-addext", "subjectAltName=IP:127.0.0.1"], options);
}

/**
 * A STOMP server for one test. It records each frame, accepts any login and sends each receipt.
 * A function in `script` replaces that answer for its command; `peer.answer(headers)` still gives the receipt.
 */
export async function startScriptedServer({ scheme = "stomp", specification = rabbitmq, script = {} } = {}) {
  const frames = [];
  const peers = [];

  function serve(socket) {
    const writer = new FrameWriter();
    const answer = ({ receipt }) => receipt && peer.RECEIPT({ "receipt-id": receipt });
    const usual = { CONNECT: () => peer.CONNECTED({ version: "1.2" }) };
    const handlerFor = (command) => (headers, content) => {
      frames.push({ command, headers, text: content.text(), peer: peers.indexOf(peer) });
      (script[command] ?? usual[command] ?? answer)(headers, peer, content);
    };
    const handlers = Object.fromEntries(Object.keys(specification.commands).map((name) => [name, handlerFor(name)]));
    const endpoint = createEndpoint(specification, "server", handlers, (...frame) => {
      writer.write(...frame);
      socket.write(writer.take());
    });
    const deliver = (subscription, body, id = body) =>
      peer.MESSAGE({ subscription, destination: "/queue/a", "message-id": id, ack: `ack-${id}` }, body);
    const peer = { ...endpoint, socket, answer, deliver, heartBeats: 0 };
    peers.push(peer);
    const reader = new FrameReader(endpoint.apply);
    socket.on("data", (bytes) => {
      if (bytes.length === 1) peer.heartBeats++;
      reader.push(bytes);
    });
    socket.on("error", () => socket.destroy());
  }

  const pem = scheme === "stomp+ssl" || scheme === "wss" ? createCredentials() : undefined;
  const keys = { key: pem, cert: pem };
  const server = {
    stomp: () => createServer(serve),
    "stomp+ssl": () => createTlsServer(keys, serve),
    ws: () => createHttpServer(),
    wss: () => createHttpsServer(keys),
  }[scheme]();
  if (scheme.startsWith("ws")) {
    new WebSocketServer({ server }).on("connection", (socket) => serve(createWebSocketStream(socket)));
  }
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const peer of peers) peer.socket.destroy();
  });
  return {
    url: `${scheme}://127.0.0.1:${server.address().port}`,
    tls: pem && { ca: pem },
    script,
    frames,
    peers,
    seen: (command) => frames.filter((frame) => frame.command === command),
  };
}
