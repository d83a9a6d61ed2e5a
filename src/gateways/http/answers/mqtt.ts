// MQTT's sessions and retained messages.

import type { MessageJson } from "./messages.ts";

export interface MqttSessionJson {
  readonly client_id: string;
  readonly user: string;
  readonly persistent: boolean;
  /** Null while no client is connected. */
  readonly node: string | null;
  readonly disconnected_at: number | null;
  /** Null while it is connected, or if it never expires. */
  readonly expires_at: number | null;
  /** The first 100 filters. */
  readonly subscriptions: readonly string[];
  readonly subscription_count: number;
  readonly queues: readonly string[];
  /** Ready and unacked, in its queues. Null for a clean session, or if a queue is down. */
  readonly messages: number | null;
}

export interface MqttSessionListJson {
  /** At most 500. */
  readonly items: readonly MqttSessionJson[];
  readonly filtered_count: number;
}

export interface RetainedJson {
  readonly topic: string;
  readonly qos: number;
  readonly bytes: number;
  readonly stored_at: number;
  readonly expires_at: number | null;
}

/** `payload` has at most the first 50,000 bytes. */
export type RetainedPayloadJson = Pick<MessageJson, "payload" | "payload_encoding" | "payload_bytes">;
