import type { Fields } from "../../protocols/amqp10/composites.ts";
import type { ProtocolError } from "../../protocols/amqp10/errors.ts";
import { AmqpLink, type LinkHost, SettleMode } from "./link.ts";

/** A link on which the broker sends, as far as the peer's credit goes. */
export abstract class OutgoingLink extends AmqpLink {
  readonly isSettled: boolean;
  /** Part of a delivery waits for the session's window, so the link takes no further message. */
  protected awaitsWindow = false;
  /** The peer's last flow, if that asked for all credit to be used up. */
  protected drain: object | undefined = undefined;

  constructor(host: LinkHost, request: Fields<"attach">) {
    super(host, request);
    this.isSettled = request.senderSettleMode === SettleMode.settled;
  }

  flow(flow: Fields<"flow">): void {
    const { deliveryCount = 0, linkCredit, drain, echo } = flow;
    // Deliveries that the peer had not seen yet have used part of what it grants.
    if (linkCredit !== undefined)
      this.credit = Math.max(0, linkCredit - Math.max(0, (this.deliveryCount - deliveryCount) | 0));
    this.drain = drain ? flow : undefined;
    this.creditChanged();
    if (drain) this.beginDrain();
    else if (echo) this.#sendFlow(false);
  }

  /** `credit` or `awaitsWindow` has changed, other than by a delivery. */
  protected creditChanged(): void {}

  /** Must deliver what there is, and then call `finishDrain`. */
  protected beginDrain(): void {
    this.finishDrain();
  }

  protected finishDrain(): void {
    this.deliveryCount = (this.deliveryCount + this.credit) >>> 0;
    this.credit = 0;
    this.drain = undefined;
    this.creditChanged();
    this.#sendFlow(true);
  }

  /** Call this after each delivery. */
  protected delivered(): void {
    this.credit--;
    this.deliveryCount = (this.deliveryCount + 1) >>> 0;
    if (this.host.output.isBlocked && !this.awaitsWindow) this.#awaitWindow();
  }

  protected override sendDetach(closed: boolean, error?: ProtocolError): void {
    this.#afterOwnDeliveries(() => super.sendDetach(closed, error));
  }

  #awaitWindow(): void {
    this.awaitsWindow = true;
    this.creditChanged();
    this.host.output.afterDeliveries(() => {
      this.awaitsWindow = false;
      this.creditChanged();
    });
  }

  #sendFlow(drain: boolean): void {
    const { handle, deliveryCount, credit: linkCredit } = this;
    this.#afterOwnDeliveries(() => this.host.output.sendFlow({ handle, deliveryCount, linkCredit, drain }));
  }

  #afterOwnDeliveries(action: () => void): void {
    if (this.awaitsWindow) this.host.output.afterDeliveries(action);
    else action();
  }
}
