import assert from "node:assert/strict";
import type { Message } from "../../../src/queue/message.ts";
import { bodyOf } from "../world/user.ts";

export interface Publish {
  readonly id: number;
  /** Stands for the session. Its publishes must stay in order. */
  readonly publisher: object;
  readonly queueId: string;
  readonly body: Buffer;
  mustSurvive: boolean;
  outcome?: "confirmed" | "nacked";
  wasNew?: boolean;
  wasAcked?: boolean;
  /** It may have been out for delivery at any time since, where no purge reaches it. */
  wasDispatched?: boolean;
  isPurged?: boolean;
}

/** What the clients of a cluster were told, and what follows from that. */
export class Ledger {
  readonly publishes: Publish[] = [];
  /** The purges whose outcome is not known, and which may yet take any message. */
  #openPurges = 0;
  #losses = 0;

  add(publisher: object, queueId: string, size: number, mustSurvive: boolean): Publish {
    const id = this.publishes.length;
    mustSurvive &&= this.#openPurges === 0;
    this.publishes.push({ id, publisher, queueId, mustSurvive, body: Buffer.alloc(size, `${id}/`) });
    return this.publishes[id];
  }

  identify(message: Message): Publish {
    const publish = this.publishes[Number.parseInt(bodyOf(message).toString("latin1", 0, 8))];
    assert(publish?.body.equals(bodyOf(message)), "a message is corrupt");
    return publish;
  }

  /** The operator has been told that the queue goes on from a copy that may lack anything, purges included. */
  forgive(): void {
    this.#losses++;
    for (const publish of this.publishes) publish.mustSurvive = publish.isPurged = false;
  }

  /** Returns what to call when the purge has been answered. All that was confirmed before it must then be gone. */
  beginPurge(queueId: string): (isBinding: boolean) => void {
    const losses = this.#losses;
    const doomed = this.publishes.filter((each) => each.queueId === queueId && each.outcome === "confirmed");
    for (const publish of this.publishes) publish.mustSurvive = false;
    this.#openPurges++;
    return (isBinding) => {
      this.#openPurges--;
      if (isBinding && losses === this.#losses)
        for (const publish of doomed) publish.isPurged ||= !publish.wasDispatched;
    };
  }

  dispatched(message: Message): void {
    const publish = this.identify(message);
    assert(!publish.isPurged, `message ${publish.id} came back from a purge`);
    publish.wasDispatched = true;
  }

  /** `latest` has, by publisher, the last new message that this consumer got. */
  delivered(message: Message, latest: Map<object, number>): Publish {
    const publish = this.identify(message);
    if (!message.isRedelivered) {
      assert(!publish.wasNew, `message ${publish.id} was delivered as new twice`);
      publish.wasNew = true;
      checkOrder(publish, latest);
    }
    return publish;
  }

  /** Judges all that the queue holds in the end, in its order. */
  audit(queueId: string, held: readonly Publish[]): void {
    const latest = new Map<object, number>();
    const found = new Set<Publish>();
    for (const publish of held) {
      assert(publish.queueId === queueId, `message ${publish.id} came back from a deleted queue`);
      assert(!publish.isPurged, `message ${publish.id} came back from a purge`);
      assert(!found.has(publish), `message ${publish.id} was stored twice`);
      found.add(publish);
      checkOrder(publish, latest);
    }
    for (const publish of this.publishes) {
      const isOwed = publish.queueId === queueId && publish.outcome === "confirmed" && publish.mustSurvive;
      assert(!isOwed || publish.wasAcked || found.has(publish), `confirmed message ${publish.id} was lost`);
    }
  }
}

function checkOrder({ id, publisher }: Publish, latest: Map<object, number>): void {
  assert(id > (latest.get(publisher) ?? -1), `message ${id} came after message ${latest.get(publisher)}`);
  latest.set(publisher, id);
}
