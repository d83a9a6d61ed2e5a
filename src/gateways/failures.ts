import type { Connection } from "../session/connection.ts";

/** All that a client is told of an error that is the broker's own fault. */
export const INTERNAL_ERROR_TEXT = "see the broker's log";

export function logInternalError(connection: Connection, error: unknown): void {
  connection.log("error", { error }, "closing a connection after an internal error");
}

/** A close is routine if the client has done nothing wrong, as when the node stops. */
export function logClose(connection: Connection, reason: string, isRoutine: boolean): void {
  connection.log(isRoutine ? "debug" : "warn", { reason }, "closing a connection");
}
