import type { AmqpSettings } from "../gateways/amqp/settings.ts";
import { DEFAULT_STREAM_OPTIONS } from "../gateways/stream/options.ts";
import type { Broker } from "../session/broker.ts";
import { endpointsOf } from "./listener-kinds.ts";
import type { Listeners } from "./listeners.ts";
import type { Settings } from "./settings.ts";

/** Opens the ports for the stream protocol that the settings ask for. Without any, the gateway is not loaded. */
export async function listenForStreams(
  listeners: Listeners,
  broker: Broker,
  settings: Settings,
  login: AmqpSettings,
): Promise<void> {
  const protocols = ["stream", "stream+ssl"] as const;
  if (protocols.every((protocol) => endpointsOf(protocol, settings).length === 0)) return;
  const { createGateway } = await import("../gateways/stream/gateway.ts");
  const options = { ...DEFAULT_STREAM_OPTIONS, ...settings.streamOptions };
  await listeners.open(protocols, { accept: createGateway(broker, { options, login }), tellsRefusals: true });
}
