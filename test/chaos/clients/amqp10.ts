import rhea from "rhea";
import type { Ledger, Outcome } from "../ledger.ts";
import type { Reader } from "../stream-ledger.ts";
import type { Traffic, Visit } from "../traffic.ts";

const ENDINGS = [
  "disconnected",
  "connection_close",
  "connection_error",
  "session_close",
  "sender_close",
  "receiver_close",
];

function connect({ node, signal, end }: Visit) {
  const login = { username: "guest", password: "guest", reconnect: false, tcp_no_delay: true };
  const container = rhea.create_container().on("error", end);
  const connection = container.connect({ host: "127.0.0.1", port: node.amqp, ...login });
  for (const event of ENDINGS) {
    connection.on(event, ({ error, sender, receiver, session }) =>
      end(`${event} ${(error ?? (sender ?? receiver ?? session ?? connection).error)?.description ?? ""}`),
    );
  }
  signal.addEventListener("abort", () => connection.socket?.destroy());
  return connection;
}

export function publish(traffic: Traffic, ledger: Ledger, queue: string) {
  traffic.keepConnected(`the publisher of ${ledger.name}`, (visit) => {
    const sender = connect(visit).open_sender(`/queues/${queue}`);
    for (const event of ["accepted", "released", "rejected"])
      sender.on(event, ({ delivery }) => delivery.answer(event === "accepted" ? "confirmed" : "in-doubt"));
    const send = ({ body }) =>
      new Promise<Outcome>((resolve) => {
        sender.send({ durable: true, body: rhea.message.data_section(body) }).answer = resolve;
      });
    sender.once("sendable", () => void traffic.publish(visit, ledger, send));
  });
}

export function consume(traffic: Traffic, ledger: Ledger, queue: string) {
  traffic.keepConnected(`a consumer of ${queue}`, (visit) => {
    const receiver = connect(visit).open_receiver({ source: `/queues/${queue}`, credit_window: 50 });
    receiver.on("message", ({ message }) => ledger.receive(message.body.content, !message.first_acquirer));
  });
}

export function read(traffic: Traffic, reader: Reader, stream: string) {
  traffic.keepConnected(`a reader of ${stream}`, (visit) => {
    const start = "rabbitmq:stream-offset-spec";
    const filter = { [start]: rhea.types.wrap_described(rhea.types.wrap_ulong(reader.next), start) };
    const source = { address: `/queues/${stream}`, filter };
    connect(visit)
      .open_receiver({ source, credit_window: 50 })
      .on("message", ({ message }) =>
        reader.take(message.message_annotations["x-stream-offset"], message.body.content),
      );
  });
}
