const SHARE_PREFIX = "$share/";
/** Of a topic or a filter, as in Mosquitto. Each level is a node in a tree. */
export const MAX_LEVELS = 201;
/** `$SYS/broker/connection/ID/state` is where Mosquitto's bridges say whether they are connected. */
const RESERVED_TOPIC = /^\$(share\/|SYS(?!\/broker\/connection\/[^/]+\/state$)(\/|$))/;

export function isTooDeep(topic: string): boolean {
  return topic.length >= MAX_LEVELS && topic.split("/", MAX_LEVELS + 1).length > MAX_LEVELS;
}

/** Subscribers take what comes under `$SYS` for the broker's own word, so no client may publish there. */
export function isReserved(topic: string): boolean {
  return RESERVED_TOPIC.test(topic);
}

export function isTopicName(topic: string): boolean {
  return topic !== "" && !/[+#]/.test(topic);
}

/** A wildcard must be a whole level, and `#` the last. */
export function isTopicFilter(filter: string): boolean {
  return filter !== "" && !/[^/][+#]|\+[^/]|#./s.test(filter);
}

/** Takes `$share/GROUP/FILTER` apart. Any other filter has no group. Returns nothing for an invalid one. */
export function splitFilter(text: string): { group: string | undefined; filter: string } | undefined {
  if (!text.startsWith(SHARE_PREFIX)) return isTopicFilter(text) ? { group: undefined, filter: text } : undefined;
  const [, group = "", filter = ""] = /^([^/]*)\/(.*)$/s.exec(text.slice(SHARE_PREFIX.length)) ?? [];
  return isTopicName(group) && isTopicFilter(filter) ? { group, filter } : undefined;
}

/** Whether the filter begins with a wildcard and the topic with `$`, which never match. */
export function isHiddenFrom(filter: string, topic: string): boolean {
  return topic.startsWith("$") && (filter.startsWith("+") || filter.startsWith("#"));
}

export function matchesLevels(filter: readonly string[], topic: readonly string[]): boolean {
  for (let index = 0; index < filter.length; index++) {
    const level = filter[index];
    if (level === "#") return true;
    if (index >= topic.length || (level !== "+" && level !== topic[index])) return false;
  }
  return filter.length === topic.length;
}

export function matches(filter: string, topic: string): boolean {
  return !isHiddenFrom(filter, topic) && matchesLevels(filter.split("/"), topic.split("/"));
}
