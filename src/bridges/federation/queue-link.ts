import { loadTable } from "../../catalog/definitions.ts";
import { Content } from "../../protocols/amqp091/content.ts";
import { EMPTY_TABLE, type FieldValue } from "../../protocols/amqp091/field-table.ts";
import { asArray, asInteger, asTable, asText, field } from "../../protocols/amqp091/field-value.ts";
import { RECEIVED_FROM } from "../../routing/federation-upstream.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import { Bridge } from "../bridge.ts";
import type { Endpoint, Sink } from "../ends/endpoint.ts";
import type { Rewrite } from "../pump.ts";
import { shareRoute } from "../rewriting.ts";
import { dropUserId, type LinkOptions, originOf } from "./link.ts";

/** Below every ordinary consumer, so that the upstream's own are served first, and two links cannot feed each other. */
const CONSUMER_ARGUMENTS = new Map([["x-priority", field.integer(-1)]]);
/** The queue tells nobody of its demand, so that a queue without links pays nothing for them. */
const REVIEW_MILLISECONDS = 50;

/** Takes messages from an upstream queue, but only while the downstream queue is empty and has a consumer with room. */
export class QueueLink extends Bridge {
  readonly #options: LinkOptions;
  readonly #queue: HostedQueue;
  /** Starts or stops consuming, as the demand is now. */
  #review: (() => void) | undefined;

  constructor(options: LinkOptions, queue: HostedQueue) {
    super(options);
    this.#options = options;
    this.#queue = queue;
  }

  protected openSink(endpoint: Endpoint): Promise<Sink> {
    return endpoint.openSink({ isMandatory: true, queue: this.#queue.name }, this.pump);
  }

  protected async openSource(endpoint: Endpoint, signal: AbortSignal, fail: (error: unknown) => void): Promise<void> {
    const { upstreamName: queue, consumerTag } = this.#options;
    const queueArguments = loadTable(this.#queue.definition.arguments);
    await this.position.load({
      endpoint,
      queue,
      queueArguments,
      consumerArguments: CONSUMER_ARGUMENTS,
      mayDeclare: true,
      isOnDemand: true,
      fail,
    });
    await this.awaitPredecessor(endpoint, queue, signal);
    // RabbitMQ refuses a priority for a stream, whose consumers do not compete.
    const options = { queue, consumerTag, arguments: this.position.isStream ? EMPTY_TABLE : CONSUMER_ARGUMENTS };
    const source = await this.attach(endpoint, options);
    signal.throwIfAborted();
    let isConsuming = false;
    let isChanging = false;
    const review = (): void => {
      const wantsMessages = this.#queue.localQueue?.isStarved === true;
      if (isChanging || wantsMessages === isConsuming || signal.aborted || this.isStopping) return;
      isChanging = true;
      isConsuming = wantsMessages;
      (wantsMessages ? source.start() : source.stop()).then(() => (isChanging = false), fail);
    };
    const timer = setInterval((this.#review = review), REVIEW_MILLISECONDS);
    signal.addEventListener("abort", () => clearInterval(timer));
  }

  protected override progressed(): void {
    this.#review?.();
  }

  protected createRewrite(endpoint: Endpoint): Rewrite {
    const { upstreamName, trustsUserId } = this.#options;
    const model = new Content();
    model.setRoute("", this.#queue.name);
    const isThisUpstream = (item: FieldValue): boolean =>
      asText(asTable(item)?.get("uri")) === endpoint.uri && asText(asTable(item)?.get("queue")) === upstreamName;
    return (message) => {
      const { exchange, routingKey } = message.readRoute();
      shareRoute(message, model);
      const headers = message.readHeaders();
      const trail = asArray(headers.get(RECEIVED_FROM)) ?? [];
      const visits = asInteger(asTable(trail.find(isThisUpstream))?.get("visit-count")) ?? 0;
      const entry = field.table([
        ...originOf(endpoint, message.isRedelivered),
        ["queue", field.text(upstreamName)],
        ["visit-count", field.integer(Math.min(Math.max(visits, 0) + 1, Number.MAX_SAFE_INTEGER))],
      ]);
      const changes = new Map<string, FieldValue | undefined>([
        [RECEIVED_FROM, field.array([entry, ...trail.filter((item) => !isThisUpstream(item))])],
      ]);
      if (trail.length === 0) {
        changes.set("x-original-exchange", field.text(exchange)).set("x-original-routing-key", field.text(routingKey));
      }
      if (headers.has("CC")) changes.set("x-original-cc", headers.get("CC")).set("CC", undefined);
      if (!trustsUserId) dropUserId(message);
      message.editHeaders(changes);
      return true;
    };
  }
}
