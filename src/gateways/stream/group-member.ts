import { Key } from "../../protocols/stream/commands.ts";
import type { OffsetSpec } from "../../protocols/stream/fields.ts";
import type { Request } from "../../protocols/stream/requests.ts";
import type { Message } from "../../queue/message.ts";
import type { Subscription } from "../../queue/subscribers.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Membership, Reader } from "../../stream/reading.ts";
import type { StreamContext } from "./context.ts";
import type { StreamSubscription } from "./subscription.ts";

/**
 * A subscription's place in a group of single active consumers. The stream's leader sends it notices. It passes each to
 * the client as a consumer update, and starts or stops the subscription. Its steps run one at a time.
 */
export class GroupMember implements Reader {
  readonly priority = 0;
  readonly isExclusive = false;
  readonly isAutoAck = false;
  readonly cancelsOnFailover = true;
  readonly room = Infinity;
  readonly roomBytes = Infinity;
  readonly membership: Membership;
  unackedCount = 0;
  readonly #context: StreamContext;
  readonly #subscription: StreamSubscription;
  /** Unset while it is not in the group. */
  #place: Subscription | undefined = undefined;
  #steps = Promise.resolve();
  #question: { correlationId: number; resolve(start?: OffsetSpec): void } | undefined = undefined;
  /** What the client was told last. */
  #isActive = false;
  #isClosed = false;

  constructor(context: StreamContext, subscription: StreamSubscription, membership: Membership) {
    this.#context = context;
    this.#subscription = subscription;
    this.membership = membership;
  }

  /** Calls `accepted` before the first consumer update. Rejects with `BrokerError`. */
  async join(accepted?: () => void): Promise<void> {
    const place = await this.#subscription.stream.handle.subscribe(this);
    if (!place) throw new BrokerError("access-refused", `${this.#subscription.stream.describe()} in exclusive use`);
    accepted?.();
    if (this.#isClosed) return place.cancel();
    this.#place = place;
    place.wake();
  }

  canTake(): boolean {
    return this.#place !== undefined;
  }

  deliver({ body, bodyStart, lane, position }: Message): void {
    const isActive = body.view.getUint8(bodyStart) === 1;
    const place = this.#place;
    this.unackedCount++;
    this.#then(async () => {
      if (this.#place === place) await this.#become(isActive);
      this.unackedCount--;
      if (this.#place === place) this.#subscription.stream.handle.settle(lane, position, 1, 1, "ack");
    });
  }

  /** The group ends with its leader, and forms again under the next. */
  cancelled(): void {
    const { stream } = this.#subscription;
    if (this.#place === undefined) return;
    this.#place = undefined;
    this.#subscription.deactivate();
    this.#then(async () => {
      if (stream.isGone) return this.#context.lose(stream);
      await this.#become(false);
      if (!this.#isClosed) await this.join();
    });
  }

  answered({ correlationId, start }: Request<"consumerUpdate">): void {
    if (this.#question?.correlationId === correlationId) this.#question.resolve(start);
  }

  /** Resolves when no step is left that could use the subscription's id. */
  async close(): Promise<void> {
    const place = this.#place;
    this.#isClosed = true;
    this.#place = undefined;
    this.#question?.resolve();
    await place?.cancel();
    await this.#steps;
  }

  #then(step: () => Promise<void>): void {
    this.#steps = this.#steps
      .then(() => (this.#isClosed ? undefined : step()))
      .catch((error: unknown) => {
        if (!(error instanceof BrokerError)) this.#context.connection.fail(error);
        else if (!this.#isClosed) this.#context.lose(this.#subscription.stream);
      });
  }

  async #become(isActive: boolean): Promise<void> {
    if (isActive === this.#isActive) return;
    this.#isActive = isActive;
    this.#subscription.deactivate();
    const start = await this.#ask(isActive);
    if (isActive && this.#place) await this.#subscription.activate(start);
    // The place may have been lost meanwhile.
    if (!this.#place) this.#subscription.deactivate();
  }

  /** Resolves to where the client wants to begin, if it says. */
  async #ask(isActive: boolean): Promise<OffsetSpec | undefined> {
    const { output, connection, options } = this.#context;
    const { id, stream } = this.#subscription;
    const correlationId = output.request(Key.consumerUpdate, (writer) => writer.uint8(id).uint8(Number(isActive)));
    const deadline = stream.vhost.context.turn.clock.after(options.requestTimeout, () => {
      const problem = `a consumer update was not answered within ${options.requestTimeout} ms`;
      connection.fail(new BrokerError("precondition-failed", problem));
    });
    const start = await new Promise<OffsetSpec | undefined>((resolve) => (this.#question = { correlationId, resolve }));
    deadline.cancel();
    return start;
  }
}
