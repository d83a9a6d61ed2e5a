import { Access } from "../../access/access.ts";
import type { Target } from "../../queue/forwarder.ts";
import type { Message } from "../../queue/message.ts";
import { Publisher } from "../../session/publisher.ts";
import type { Commit } from "../../storage/commit.ts";
import { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import type { Envelope } from "./conversion.ts";
import { fromStored, type StoredMessage, type StoredWill } from "./store/protocol.ts";

/** How long a will waits for its queues. Its client cannot connect again meanwhile. */
const PATIENCE_MILLISECONDS = 1000;

/** What wills need of their vhost's hub. */
export interface WillRouting {
  readonly vhost: VirtualHost;
  messageOf(envelope: Envelope, payload: Buffer): Message;
  checkTopic(access: Access, topic: string): void;
  missedTargetsOf(topic: string, message: Message): Target[];
}

/** Publishes wills. A will has no publisher to send it again, so this does that, to the queues alone that lack it. */
export class Wills {
  readonly #hub: WillRouting;
  /** For a will that is still owed: the last commit of each queue, by its id. */
  readonly #offers = new WeakMap<StoredMessage, Map<string, Commit>>();
  readonly #informed: Promise<void>;

  constructor(hub: WillRouting, informed: Promise<void>) {
    this.#hub = hub;
    this.#informed = informed;
  }

  /** Calls `routed` when the will is first sent. Resolves to what is left of it, if some queue may still lack it. */
  async publish(will: StoredWill, routed: (message: StoredMessage) => void): Promise<StoredWill | undefined> {
    const { vhost } = this.#hub;
    const { expirySeconds, owedTo, token } = will;
    const isDated = owedTo !== undefined || expirySeconds === undefined;
    const stored = isDated
      ? will.message
      : { ...will.message, expiresAt: vhost.context.turn.now + expirySeconds * 1000 };
    const { envelope, payload } = fromStored(stored);
    const message = this.#hub.messageOf({ ...envelope, token: envelope.qos === 2 ? token : undefined }, payload);
    const offers = this.#offers.get(stored) ?? new Map<string, Commit>();
    const commits: Commit[] = [];
    const offer = (target: Target): void => {
      const commit = target.publish(message);
      commits.push(commit);
      if (target instanceof HostedQueue) offers.set(target.definition.id, commit);
    };
    const isOwed = (id: string): boolean => vhost.queueById(id) !== undefined && !isConcluded(offers.get(id));
    if (owedTo === undefined) {
      // A node that has only just started may lead the store before it has heard of the others' clean sessions.
      await this.#informed;
      await this.#route(will, message, (targets) => {
        targets.forEach(offer);
        routed(stored);
      });
    } else {
      message.mayRepeat = true;
      for (const id of owedTo) if (isOwed(id) && !offers.get(id)?.latest.isPending) offer(vhost.queueById(id)!);
    }
    await this.#waitFor(commits.filter(({ isPending }) => isPending));
    const left = (owedTo ?? [...offers.keys()]).filter(isOwed);
    if (left.length === 0) return undefined;
    this.#offers.set(stored, offers);
    return { ...will, message: stored, owedTo: left };
  }

  /** A will that its user may not publish is only logged. */
  async #route({ principal, message: { topic } }: StoredWill, message: Message, send: (targets: Target[]) => void) {
    const hub = this.#hub;
    const { vhost } = hub;
    const access = new Access(principal, vhost);
    const party = { user: principal.name, connection: "MQTT will", channel: 1 };
    const publisher = new Publisher(vhost, access, { party }, () => {});
    try {
      await access.whenDecided(() => {
        hub.checkTopic(access, topic);
        send([...publisher.route(message), ...hub.missedTargetsOf(topic, message)]);
      });
    } catch (error) {
      const fields = { vhost: vhost.name, user: principal.name, reason: (error as Error).message };
      vhost.context.logger.warn(fields, "an MQTT client's will was refused");
    }
  }

  async #waitFor(commits: readonly Commit[]): Promise<void> {
    if (commits.length === 0) return;
    await new Promise<void>((resolve) => {
      const timer = this.#hub.vhost.context.turn.clock.after(PATIENCE_MILLISECONDS, resolve);
      void Promise.all(commits.map((commit) => commit.outcome())).then(() => {
        timer.cancel();
        resolve();
      });
    });
  }
}

/** The queue has the message, or is full. */
function isConcluded(commit: Commit | undefined): boolean {
  return commit?.latest.result === "stored" || commit?.latest.result === "refused";
}
