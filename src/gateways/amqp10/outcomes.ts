import { composite, parseAs } from "../../protocols/amqp10/composites.ts";
import type { ProtocolError } from "../../protocols/amqp10/errors.ts";
import type { SessionOutput } from "../../protocols/amqp10/session-output.ts";
import { type Disposition, State, writeSettlement } from "../../protocols/amqp10/transfers.ts";
import { entriesOf, valueAt } from "../../protocols/amqp10/values.ts";
import type { Outcome } from "../../queue/returns.ts";
import { Confirms } from "../../session/confirms.ts";
import type { Session } from "../../session/session.ts";
import type { Commit } from "../../storage/commit.ts";

/** Publishes whose delivery ids follow each other. */
interface Run {
  firstId: number;
  count: number;
}

/** Tells a publisher the outcomes of its unsettled messages. `accepted` is sent when a confirm would be. */
export class PublishOutcomes {
  readonly #session: Session;
  readonly #output: SessionOutput;
  readonly #confirms: Confirms;
  /** Of the publishes that wait for their commits, in order. */
  #runs: Run[] = [];
  #head = 0;

  constructor(session: Session, output: SessionOutput) {
    this.#session = session;
    this.#output = output;
    this.#confirms = new Confirms(session.client.vhost.context.turn, (first, last, isStored) =>
      this.#report(last - first + 1, isStored),
    );
  }

  get unconfirmedCount(): number {
    return this.#confirms.unconfirmedCount;
  }

  follow(id: number, commit: Commit): void {
    const runs = this.#runs;
    const last = runs.length > 0 ? runs[runs.length - 1]! : undefined;
    if (last !== undefined && last.firstId + last.count === id) last.count++;
    else runs.push({ firstId: id, count: 1 });
    this.#session.stats.publishedWithConfirm++;
    this.#confirms.add(commit);
  }

  release(id: number): void {
    writeSettlement(this.#output.outbox.open(), this.#output.channel, id, id, State.released);
  }

  reject(id: number, error: ProtocolError): void {
    const state = composite("rejected", { error: error.toValue() });
    this.#output.send(composite("disposition", { isReceiver: true, first: id, settled: true, state }));
  }

  /** Reports what is known by now. */
  flush(): void {
    this.#confirms.flush();
  }

  close(): void {
    this.#confirms.close();
  }

  #report(count: number, isStored: boolean): void {
    const { outbox, channel } = this.#output;
    if (isStored) this.#session.stats.confirmed += count;
    for (let left = count; left > 0;) {
      const run = this.#runs[this.#head]!;
      const taken = Math.min(left, run.count);
      writeSettlement(
        outbox.open(),
        channel,
        run.firstId,
        run.firstId + taken - 1,
        isStored ? State.accepted : State.rejected,
      );
      run.firstId += taken;
      run.count -= taken;
      left -= taken;
      if (run.count === 0) this.#head++;
    }
    if (this.#head * 2 < this.#runs.length) return;
    this.#runs = this.#runs.slice(this.#head);
    this.#head = 0;
  }
}

/**
 * What a consumer's disposition asks of the queue, or nothing if it only reports progress. `onAnnotations` is called if
 * it carries annotations for the message.
 */
export function outcomeOf({ state, isSettled, fields }: Disposition, onAnnotations: () => void): Outcome | undefined {
  if (state === State.accepted) return "ack";
  if (state === State.rejected) return "reject";
  if (state === State.released) return "release";
  if (state !== State.modified) return isSettled ? "requeue" : undefined;
  const { deliveryFailed, undeliverableHere, messageAnnotations } = parseAs("modified", valueAt(fields))!;
  if (entriesOf(messageAnnotations).size > 0) onAnnotations();
  return undeliverableHere ? "reject" : deliveryFailed ? "requeue" : "release";
}
