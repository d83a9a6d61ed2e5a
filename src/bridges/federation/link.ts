import type { Content } from "../../protocols/amqp091/content.ts";
import { type FieldValue, fieldName } from "../../protocols/amqp091/field-table.ts";
import { field } from "../../protocols/amqp091/field-value.ts";
import { RECEIVED_FROM } from "../../routing/federation-upstream.ts";
import type { BridgeOptions } from "../bridge.ts";
import type { Endpoint } from "../ends/endpoint.ts";
import type { UpstreamSettings } from "../settings/upstream-settings.ts";

export const RECEIVED_FROM_NAME = fieldName(RECEIVED_FROM);

export interface LinkOptions extends Omit<BridgeOptions, keyof UpstreamSettings>, UpstreamSettings {
  readonly consumerTag: string;
  /** The name of the exchange or queue on the upstream. */
  readonly upstreamName: string;
}

/** The fields of an `x-received-from` entry that both kinds of link write. */
export function originOf({ uri, identity }: Endpoint, isRedelivered: boolean): [string, FieldValue][] {
  return [
    ["uri", field.text(uri)],
    ["redelivered", field.boolean(isRedelivered)],
    ["cluster-name", field.text(identity.clusterName)],
    ["vhost", field.text(identity.vhost)],
  ];
}

export function dropUserId(message: Content): void {
  if (message.readProperty("userId") !== undefined) message.replaceProperties({ userId: undefined });
}
