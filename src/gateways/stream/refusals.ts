import { Code, StreamError } from "../../protocols/stream/commands.ts";
import { BrokerError, type ErrorKind } from "../../runtime/broker-error.ts";
import { LeaderlessError } from "../../vhost/queue-handle.ts";

const CODES: Record<ErrorKind, number> = {
  "not-found": Code.noStream,
  "access-refused": Code.accessRefused,
  locked: Code.preconditionFailed,
  "precondition-failed": Code.preconditionFailed,
  "not-allowed": Code.accessRefused,
  disconnect: Code.streamUnavailable,
  expired: Code.accessRefused,
  malformed: Code.preconditionFailed,
  "unknown-type": Code.preconditionFailed,
  unsupported: Code.preconditionFailed,
  overloaded: Code.internalError,
  unavailable: Code.streamUnavailable,
};

/** The code with which an error answers a request. Throws the error on if it is no refusal. */
export function refusalCodeOf(error: unknown): number {
  // A stream without a leader is reported to other protocols as missing, but these clients should try again.
  if (error instanceof LeaderlessError) return Code.streamUnavailable;
  if (error instanceof BrokerError) return CODES[error.kind];
  if (error instanceof StreamError) return error.code;
  throw error;
}
