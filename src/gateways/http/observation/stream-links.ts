import type { Client } from "../../../session/client.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import type { StreamConnection } from "../../stream/connection.ts";
import type { StreamConsumerJson, StreamPublisherJson } from "../answers.ts";

export interface StreamLinksDetails {
  readonly user: string;
  readonly publishers: readonly StreamPublisherJson[];
  /** Only the stream's leader knows the lag, under the reader's id. */
  readonly consumers: readonly (Omit<StreamConsumerJson, "offset_lag"> & { readonly readerId: string | undefined })[];
}

export function speaksStreamProtocol({ transport }: Client): boolean {
  return transport.describe().protocol === "stream";
}

/** The client must speak the stream protocol. */
export function streamLinksOf(client: Client): StreamLinksDetails {
  const { links, link } = client.transport as StreamConnection;
  const { name, vhost, access } = client;
  const user = access.userName;
  const peer = { peer_host: link.peer.address, peer_port: link.peer.port };
  const shared = (stream: HostedQueue) => ({
    queue: { name: stream.name, vhost: vhost.name },
    connection_details: { name, node: vhost.context.cluster.nodeName, user, ...peer },
  });
  return {
    user,
    publishers: [...(links?.publishers.values() ?? [])].map(
      ({ stream, id, reference, published, confirmed, errored }) => {
        return { ...shared(stream), publisher_id: id, reference, published, confirmed, errored };
      },
    ),
    consumers: [...(links?.subscriptions.values() ?? [])].map(
      ({ stream, id, properties, consumer, credit, consumed, offset }) => {
        const isInGroup = properties.get("single-active-consumer") === "true";
        return {
          ...shared(stream),
          subscription_id: id,
          properties: Object.fromEntries(properties),
          active: consumer !== undefined,
          activity_status: isInGroup ? (consumer ? "single_active" : "waiting") : "up",
          credits: credit,
          consumed,
          offset,
          readerId: consumer?.id,
        };
      },
    ),
  };
}
