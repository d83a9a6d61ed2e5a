import type { Broker } from "../../session/broker.ts";
import type { Link } from "../../sockets/listener.ts";
import { StreamConnection, type StreamSettings } from "./connection.ts";

/** Returns what accepts a connection. All of them are told when streams have been deleted. */
export function createGateway(broker: Broker, settings: StreamSettings): (link: Link) => void {
  const connections = new Set<StreamConnection>();
  let isReviewDue = false;
  const review = (): void => {
    isReviewDue = false;
    for (const { links } of connections) links?.loseDeletedStreams();
  };
  broker.observe((definition) => {
    if (isReviewDue || definition.kind !== "queue" || definition.type !== "stream") return;
    // One review serves for all the streams that one change deletes.
    isReviewDue = true;
    queueMicrotask(review);
  });
  return (link) => {
    const connection = new StreamConnection(link, broker, settings);
    connections.add(connection);
    link.socket.once("close", () => connections.delete(connection));
  };
}
