import { BrokerError } from "../../runtime/broker-error.ts";
import type { Eventually } from "../../runtime/eventually.ts";
import { Connection, type Timeout } from "../../session/connection.ts";

/** What AMQP 0-9-1 and 1.0 share: steps of the connection itself that may wait, and a close that the peer answers. */
export abstract class BaseAmqpConnection extends Connection {
  /** Goes on with a step when its outcome is known. Later frames wait for that. */
  protected after<Value>(
    outcome: Eventually<Value>,
    proceed: (value: Value) => void,
    fail: (error: unknown) => void,
  ): void {
    if (!(outcome instanceof Promise)) return proceed(outcome);
    const { inbox } = this.link;
    const { phase } = this;
    inbox.hold();
    void outcome
      .then((value) => this.phase === phase && proceed(value))
      .catch(fail)
      .then(() => inbox.release());
  }

  protected timedOut(timeout: Timeout, reason: string): void {
    if (timeout === "heartbeats") this.heartbeatsMissed(reason);
    else this.fail(new BrokerError(timeout === "input" ? "overloaded" : "not-allowed", reason));
  }

  /** Must close the connection. */
  protected abstract heartbeatsMissed(reason: string): void;

  /** Call this after sending a close. */
  protected awaitCloseAnswer(): void {
    if (this.hasPeerEnded) this.end();
    else this.awaitPeer("the peer did not answer the close");
  }
}
