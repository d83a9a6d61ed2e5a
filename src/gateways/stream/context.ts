import type { Connection } from "../../session/connection.ts";
import type { Session } from "../../session/session.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { StreamOptions } from "./options.ts";
import type { Output } from "./output.ts";

/** What the publishers and subscriptions of one connection share. */
export interface StreamContext {
  readonly session: Session;
  readonly output: Output;
  readonly options: StreamOptions;
  readonly connection: Pick<Connection, "log"> & { fail(error: unknown): void };
  /** Ends the connection's publishers and subscriptions on the stream, and tells the client to make them anew. */
  lose(stream: HostedQueue): void;
}
