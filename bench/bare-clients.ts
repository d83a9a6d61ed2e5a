import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { connect, type Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { type ConnectionOptions, connect as connectSecurely } from "node:tls";
import { WebSocket } from "ws";
import { PROTOCOL_HEADER } from "../src/protocols/amqp091/frames.ts";
import { methodCode, type MethodName } from "../src/protocols/amqp091/methods.ts";
import { methodFrame } from "../test/support/raw-client.ts";

/**
 * Requests, each with bytes that its reply must contain. They are encoded once, so the client is not the bottleneck.
 */
type Script = readonly (readonly [request: Buffer, reply: Buffer])[];

const AMQP_OPEN: Script = [
  [Buffer.from(PROTOCOL_HEADER), codeOf("connection.start")],
  [
    methodFrame(0, "connection.start-ok", { mechanism: "PLAIN", response: Buffer.from("\0guest\0guest") }),
    codeOf("connection.tune"),
  ],
  [
    Buffer.concat([
      methodFrame(0, "connection.tune-ok", { channelMax: 2047, frameMax: 131_072, heartbeat: 60 }),
      methodFrame(0, "connection.open", { virtualHost: "/" }),
    ]),
    codeOf("connection.open-ok"),
  ],
  [methodFrame(1, "channel.open"), codeOf("channel.open-ok")],
];
const AMQP_OPEN_AND_CLOSE: Script = [...AMQP_OPEN, [methodFrame(0, "connection.close"), codeOf("connection.close-ok")]];
const STOMP_CONNECT: Script = [
  [Buffer.from("CONNECT\naccept-version:1.2\nhost:/\nlogin:guest\npasscode:guest\n\n\0"), Buffer.from("CONNECTED")],
];

/** Opens a connection and a channel, and leaves them open. */
export async function openAmqp(url: string): Promise<Socket> {
  const socket = dial(url);
  await runScript(socket, AMQP_OPEN);
  return socket;
}

/** Each of these connects, logs in and leaves. */
export const logInAmqp = (url: string): Promise<void> => runAndDisconnect(dial(url), AMQP_OPEN_AND_CLOSE);
export const logInAmqps = (options: ConnectionOptions): Promise<void> =>
  runAndDisconnect(connectSecurely(options).setNoDelay(), AMQP_OPEN_AND_CLOSE);
export const logInStomp = (url: string): Promise<void> => runAndDisconnect(dial(url), STOMP_CONNECT);

export async function logInWebStomp(url: string): Promise<void> {
  const socket = new WebSocket(url, "v12.stomp", { perMessageDeflate: false });
  await once(socket, "open");
  await runScript(socket, STOMP_CONNECT);
  socket.terminate();
}

/** Resolves to the answer's bytes. `fetch` would cost more than a small request does. */
export async function callApi(method: string, url: string, body?: object): Promise<Buffer> {
  const options = { method, auth: "guest:guest", headers: { "content-type": "application/json" } };
  const [response] = (await once(request(url, options).end(JSON.stringify(body)), "response")) as [IncomingMessage];
  const answer = await buffer(response);
  if (response.statusCode! >= 300) throw new Error(`${method} ${url}: ${response.statusCode} ${answer.toString()}`);
  return answer;
}

function dial(url: string): Socket {
  const { hostname, port } = new URL(url);
  return connect({ host: hostname, port: Number(port), noDelay: true });
}

async function runAndDisconnect(socket: Socket, script: Script): Promise<void> {
  await runScript(socket, script);
  socket.destroy();
}

function runScript(socket: Socket | WebSocket, script: Script): Promise<void> {
  const isWeb = socket instanceof WebSocket;
  const say = (bytes: Buffer): unknown => (isWeb ? socket.send(bytes) : socket.write(bytes));
  return new Promise((resolve, reject) => {
    let step = 0;
    socket.on("error", reject);
    socket.on("close", () => step < script.length && reject(new Error(`the broker hung up at step ${step}`)));
    socket.on(isWeb ? "message" : "data", (bytes: Buffer) => {
      if (step === script.length || !bytes.includes(script[step]![1])) return;
      if (++step === script.length) resolve();
      else say(script[step]![0]);
    });
    say(script[0]![0]);
  });
}

function codeOf(name: MethodName): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(methodCode(name));
  return bytes;
}
