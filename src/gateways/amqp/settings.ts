import type { Arguments } from "../../protocols/amqp091/methods.ts";
import { COMPATIBLE_VERSION } from "../../session/compatible-version.ts";
import type { SaslSettings } from "../sasl.ts";

export type Tuning = Arguments<"connection.tune">;

export interface AmqpSettings extends SaslSettings {
  /** What the broker offers. A client may lower the limits, and choose any heartbeat. */
  readonly tuning: Tuning;
  /** If they differ from `mechanisms`. */
  readonly amqp10Mechanisms: readonly string[] | undefined;
  readonly version: string;
  /** For an AMQP 1.0 client that names none. */
  readonly defaultVhost: string;
}

export function productProperties(settings: AmqpSettings, clusterName: string): Record<string, string> {
  return {
    cluster_name: clusterName,
    copyright: "Copyright (c) The Leveret contributors",
    information: `Leveret ${settings.version}, compatible with RabbitMQ. MIT licence.`,
    platform: `Node.js ${process.versions.node}`,
    // Celery sets its prefetch in the wrong way, and stalls, unless it sees this product and a version from 3.3 on.
    product: "RabbitMQ",
    version: COMPATIBLE_VERSION,
  };
}
