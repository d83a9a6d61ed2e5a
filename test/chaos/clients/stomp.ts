import { Client } from "@stomp/stompjs";
import { WebSocket } from "ws";
import type { Ledger, Outcome } from "../ledger.ts";
import type { Reader } from "../stream-ledger.ts";
import type { Traffic, Visit } from "../traffic.ts";

function connect({ node, signal, end }: Visit) {
  return new Promise<Client>((resolve) => {
    const socket = new WebSocket(`ws://127.0.0.1:${node.ws}/ws`, "v12.stomp");
    socket.on("error", end).on("close", () => end("closed"));
    signal.addEventListener("abort", () => socket.terminate());
    const client = new Client({
      webSocketFactory: () => socket,
      reconnectDelay: 0,
      heartbeatIncoming: 0,
      heartbeatOutgoing: 0,
      onConnect: () => resolve(client),
      onStompError: ({ headers, body }) => end(`${headers.message} ${body}`),
    });
    client.activate();
  });
}

export function publish(traffic: Traffic, ledger: Ledger, queue: string) {
  traffic.keepConnected(`the publisher of ${ledger.name}`, async (visit) => {
    const client = await connect(visit);
    const send = ({ id, body }) =>
      new Promise<Outcome>((resolve) => {
        const headers = { persistent: "true", receipt: `${id}` };
        client.watchForReceipt(headers.receipt, () => resolve("confirmed"));
        client.publish({ destination: `/amq/queue/${queue}`, headers, binaryBody: body });
      });
    await traffic.publish(visit, ledger, send);
  });
}

function subscribe(traffic: Traffic, queue: string, take: (body: Buffer, headers) => unknown, headersOf = () => ({})) {
  traffic.keepConnected(`a consumer of ${queue}`, async (visit) => {
    const client = await connect(visit);
    const receive = (message) => {
      if (visit.signal.aborted) return;
      take(Buffer.from(message.binaryBody), message.headers);
      message.ack();
    };
    client.subscribe(`/amq/queue/${queue}`, receive, {
      ack: "client-individual",
      "prefetch-count": "50",
      ...headersOf(),
    });
  });
}

export function consume(traffic: Traffic, ledger: Ledger, queue: string) {
  subscribe(traffic, queue, (body, { redelivered }) => ledger.receive(body, redelivered === "true"));
}

export function read(traffic: Traffic, reader: Reader, stream: string) {
  const take = (body: Buffer, headers) => reader.take(Number(headers["x-stream-offset"]), body);
  subscribe(traffic, stream, take, () => ({ "x-stream-offset": `offset=${reader.next}` }));
}
