import { AmqpError } from "../../protocols/amqp091/errors.ts";
import type { FieldTable } from "../../protocols/amqp091/field-table.ts";
import { asBoolean, asTable, tableFromJson } from "../../protocols/amqp091/field-value.ts";
import { MIN_FRAME_MAX } from "../../protocols/amqp091/frames.ts";
import { ORDERED_PUBLISHES } from "../../session/ordered-session.ts";
import { type AmqpSettings, productProperties, type Tuning } from "../amqp/settings.ts";

// oxfmt-ignore
const CAPABILITIES = [
  "publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
  "consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to", ORDERED_PUBLISHES,
];

export function serverProperties(settings: AmqpSettings, clusterName: string): FieldTable {
  return tableFromJson({
    capabilities: Object.fromEntries(CAPABILITIES.map((name) => [name, true])),
    ...productProperties(settings, clusterName),
  });
}

/** For the log. The bytes themselves are not shown, since a person who has the wrong port may have typed a password. */
export function guessProtocol(header: Buffer): string {
  const text = header.toString("latin1");
  if (text.startsWith("AMQP")) return `AMQP ${header.subarray(4).join("-")}`;
  if (header[0] === 0x16 && header[1] === 3) return "TLS";
  if (/^(CONNECT|STOMP)\r?\n/.test(text)) return "STOMP";
  return /^(GET|HEAD|POST|PUT) /.test(text) ? "HTTP" : "unknown";
}

export function hasCapability(clientProperties: FieldTable, name: string): boolean {
  return asBoolean(asTable(clientProperties.get("capabilities"))?.get(name)) === true;
}

/** Throws `AmqpError` unless the client's answer is within the offer. 0 stands for no limit. */
export function agreeTuning(offer: Tuning, answer: Tuning): Tuning {
  const check = (name: string, value: number, least: number, most: number): void => {
    const problem = `negotiated ${name} = ${value === 0 ? "0 (no limit)" : value} is`;
    if (value !== 0 && value < least) {
      throw new AmqpError("NOT_ALLOWED", `${problem} lower than the minimum allowed value (${least})`);
    }
    if (most !== 0 && (value === 0 || value > most)) {
      throw new AmqpError("NOT_ALLOWED", `${problem} higher than the maximum allowed value (${most})`);
    }
  };
  check("frame_max", answer.frameMax, MIN_FRAME_MAX, offer.frameMax);
  check("channel_max", answer.channelMax, 1, offer.channelMax);
  return { channelMax: answer.channelMax || 65_535, frameMax: answer.frameMax, heartbeat: answer.heartbeat };
}
