/** A routing key is a short string. */
export const MAX_KEY_BYTES = 255;
/** A shortened key has no more words than this, so it fits once they are short. */
const SHORTENED_WORDS = 100;

const ESCAPED_DOT = "___";

/**
 * Translates between MQTT's topics and routing keys, as RabbitMQ does: `/` is `.`, and `+` is `*`.
 *
 * Two kinds of topic have no faithful key. A dot stays a dot, so one level becomes several words, which `*` does not
 * match. And a key that is too long is shortened. Between MQTT clients such a topic is therefore also routed by its
 * `furtherKeysOf`. Keys only narrow the choice: the subscriber's own filters decide.
 */
export class RoutingKeys {
  readonly #isSparkplug: boolean;

  constructor(isSparkplug: boolean) {
    this.#isSparkplug = isSparkplug;
  }

  /** Of a topic or a filter, whatever its length. */
  wholeKeyOf(topic: string): string {
    return translate(this.#isSparkplug ? topic.replace(/^(sp[AB]v\d+)\.(\d+\/)/, `$1${ESCAPED_DOT}$2`) : topic);
  }

  /** The key of a message, as AMQP clients see it. */
  keyOf(topic: string): string {
    return shorten(this.wholeKeyOf(topic), "~", "~");
  }

  furtherKeysOf(topic: string): string[] {
    const whole = this.wholeKeyOf(topic);
    return [...(fitsKey(whole) ? [] : [whole]), ...(topic.includes(".") ? [escapedKeyOf(topic)] : [])];
  }

  /** What a topic name may not have is percent-encoded. */
  topicOf(key: string): string {
    return this.#untranslate(key).replaceAll(/[+#\0]/g, encodeURIComponent);
  }

  /** The keys that a filter is bound with, its plain one first. Those of a long filter match more than it does. */
  bindingKeysOf(filter: string): string[] {
    const keys = [this.wholeKeyOf(filter)];
    if (filter.includes("+") && escapedKeyOf(filter) !== keys[0]) keys.push(escapedKeyOf(filter));
    return [...new Set(keys.map((key) => shorten(key, "*", "#")))];
  }

  filterOf(bindingKey: string): string {
    return this.#untranslate(bindingKey).replaceAll(/(?<=^|\/)\*(?=$|\/)/g, "+");
  }

  #untranslate(key: string): string {
    const topic = key.replaceAll(".", "/");
    return this.#isSparkplug ? topic.replace(/^(sp[AB]v\d+)___(\d+\/)/, "$1.$2") : topic;
  }
}

export function fitsKey(key: string): boolean {
  return Buffer.byteLength(key) <= MAX_KEY_BYTES;
}

/** Whether a binding key of this filter is shortened. */
export function isLongFilter(filter: string): boolean {
  return !fitsKey(escapedKeyOf(filter));
}

/** What a topic or filter counts as in a limit on their number, so that the limit also bounds their memory. */
export function weightOf(topic: string): number {
  return Math.ceil(Buffer.byteLength(topic) / MAX_KEY_BYTES);
}

/** A key with one word for each level. */
function escapedKeyOf(topic: string): string {
  return translate(topic.replaceAll(".", ESCAPED_DOT));
}

function translate(topic: string): string {
  return topic.replaceAll("/", ".").replaceAll("+", "*");
}

/** Replaces the longest words until the key fits. The others keep their places, so wildcards go on matching. */
function shorten(key: string, forWord: string, forRest: string): string {
  if (fitsKey(key)) return key;
  const words = key.split(".", SHORTENED_WORDS + 1);
  if (words.length > SHORTENED_WORDS) words.splice(-2, 2, forRest);
  const sizes = words.map((word) => Buffer.byteLength(word));
  let excess = Buffer.byteLength(words.join(".")) - MAX_KEY_BYTES;
  while (excess > 0) {
    const longest = sizes.lastIndexOf(Math.max(...sizes));
    excess -= sizes[longest]! - forWord.length;
    sizes[longest] = forWord.length;
    words[longest] = forWord;
  }
  return words.join(".");
}
