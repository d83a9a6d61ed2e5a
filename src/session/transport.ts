import type { Socket } from "node:net";
import type { FieldTable } from "../protocols/amqp091/field-table.ts";
import type { BrokerError } from "../runtime/broker-error.ts";
import type { MessageStats } from "../vhost/message-stats.ts";

/** A connection, as operators see it. */
export interface ConnectionDetails {
  /** Such as `AMQP 0-9-1`. */
  readonly protocol: string;
  readonly socket: Socket;
  /** Set for a bridge inside the broker, whose socket is not connected and so cannot name it. */
  readonly name?: string;
  readonly mechanism: string;
  readonly clientProperties: FieldTable;
  /** In seconds. */
  readonly heartbeat: number;
  readonly frameMax?: number;
  readonly channelMax?: number;
  /** Set if the gateway also awaits acks for messages that came from no queue. It counts both kinds. */
  readonly unackedCount?: number | undefined;
  /** An alarm is holding its publishes. */
  readonly isBlocked: boolean;
}

/** As RabbitMQ names a connection. */
export function connectionNameOf({
  remoteAddress,
  remotePort,
  localAddress,
  localPort,
}: ConnectionDetails["socket"]): string {
  // Joined, since a template would keep all its pieces for as long as the connection lasts.
  return [`${remoteAddress}:${remotePort}`, `${localAddress}:${localPort}`].join(" -> ");
}

/** A connection, as the broker sees it. */
export interface Transport {
  describe(): ConnectionDetails;
  /** Adds its traffic so far. Only a transport with a socket of its own has any. */
  addBytesTo?(stats: MessageStats): void;
  /** The peer is not reading fast enough. The transport calls `Client.drained` when that is over. */
  readonly isCongested: boolean;
  /** So much is waiting for the peer that even what cannot wait in a queue must be refused. */
  readonly isOverflowing: boolean;
  /** Closes the connection, and tells the peer why. */
  fail(error: BrokerError): void;
}
