import { setTimeout as sleep } from "node:timers/promises";
import { Client as StompJs } from "@stomp/stompjs";
import { WebSocket } from "ws";
import { connect } from "../src/protocols/stomp-node/index.ts";

const BODY = "x".repeat(256);
const UNDER_WAY = 2000;
const LOGIN = { login: "guest", passcode: "guest" };

interface Loop {
  send(): void;
  close(): Promise<void>;
}

type OpenLoop = (url: string, destination: string, onText: (text: string) => void) => Promise<Loop>;

const openOurs: OpenLoop = async (url, destination, onText) => {
  const client = await connect(url, LOGIN);
  await client.subscribe({ destination }, (message) => onText(message.content.text()));
  return { send: () => void client.post({ destination }, BODY), close: () => client.close() };
};

const openStompJs: OpenLoop = async (url, destination, onText) => {
  const client = new StompJs({
    webSocketFactory: () => new WebSocket(url, "v12.stomp"),
    connectHeaders: LOGIN,
    heartbeatOutgoing: 0,
  });
  await new Promise((resolve) => {
    client.onConnect = resolve;
    client.activate();
  });
  client.subscribe(destination, (message) => onText(message.body));
  return { send: () => client.publish({ destination, body: BODY }), close: () => client.deactivate({ force: true }) };
};

/** Messages a second that a client sends to itself over WebSocket and reads as text, after a second of warm-up. */
async function measure(open: OpenLoop, url: string, seconds: number): Promise<number> {
  let received = 0;
  let isRunning = true;
  const loop: Loop = await open(url, `/queue/${crypto.randomUUID()}`, (text) => {
    if (text === BODY) received++;
    if (isRunning) loop.send();
  });
  for (let sent = 0; sent < UNDER_WAY; sent++) loop.send();
  await sleep(1000);
  const [before, startedAt] = [received, performance.now()];
  await sleep(seconds * 1000);
  const rate = (received - before) / ((performance.now() - startedAt) / 1000);
  isRunning = false;
  await loop.close();
  return rate;
}

/** How many times as fast our client is as `@stomp/stompjs`. */
export async function compareClients(url: string, seconds: number): Promise<number> {
  return (await measure(openOurs, url, seconds)) / (await measure(openStompJs, url, seconds));
}
