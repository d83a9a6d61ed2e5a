import type { Qos } from "../../protocols/mqtt/packets.ts";
import type { SubscriptionRequest } from "../../protocols/mqtt/requests.ts";
import { isHiddenFrom, matchesLevels, splitFilter } from "../../protocols/mqtt/topics.ts";
import type { ReadEnvelope } from "./conversion.ts";
import { isLongFilter, type RoutingKeys } from "./routing-keys.ts";

/** How a message is to be sent to one client. */
export interface Verdict {
  readonly qos: Qos;
  readonly retain: boolean;
  readonly ids: readonly number[];
}

export interface Filter extends SubscriptionRequest {
  readonly filter: string;
  readonly levels: readonly string[];
  /** What a routing key's words must match. */
  readonly keyLevels: readonly string[];
  /** Its binding also brings messages that it does not match. */
  readonly isLong: boolean;
  readonly isShared: boolean;
}

export function filterOf(request: SubscriptionRequest, keys: RoutingKeys): Filter {
  const { filter = request.text, group } = splitFilter(request.text) ?? {};
  const levels = filter.split("/");
  const keyLevels = /[.*]/.test(filter)
    ? keys
        .wholeKeyOf(filter)
        .split(".")
        .map((word) => (word === "*" ? "+" : word))
    : levels;
  const { text, qos, noLocal, retainAsPublished, retainHandling, id } = request;
  const isShared = group !== undefined;
  const isLong = isLongFilter(filter);
  return { text, qos, noLocal, retainAsPublished, retainHandling, id, filter, levels, keyLevels, isLong, isShared };
}

/**
 * Decides on a message that routing has brought for these filters, or returns nothing if it is not for the client. One
 * that has nothing to do with any was queued before an UNSUBSCRIBE, or routed by an operator, and is sent at `otherQos`.
 */
export function judge(filters: Iterable<Filter>, envelope: ReadEnvelope, clientId: string, otherQos: Qos) {
  const { topic, levels, words, hasFurtherKeys, isFromMqtt, replayedFor } = envelope;
  const ids: number[] = [];
  let qos = -1;
  let retain = replayedFor !== undefined;
  let isExplained = false;
  for (const filter of filters) {
    if (replayedFor !== undefined && filter.text !== replayedFor) continue;
    const matchesKey = matchesLevels(filter.keyLevels, words);
    const isMatch = isFromMqtt ? matchesLevels(filter.levels, levels) : matchesKey;
    isExplained ||= isMatch || matchesKey || hasFurtherKeys || filter.isLong;
    if (!isMatch || isHiddenFrom(filter.filter, topic) || (filter.noLocal && envelope.sender === clientId)) continue;
    qos = Math.max(qos, filter.qos);
    retain ||= filter.retainAsPublished && envelope.retain;
    if (filter.id !== undefined) ids.push(filter.id);
  }
  if ((qos < 0 && isExplained) || topic === "") return undefined;
  return { qos: Math.min(envelope.qos, qos < 0 ? otherQos : qos) as Qos, retain, ids } satisfies Verdict;
}
