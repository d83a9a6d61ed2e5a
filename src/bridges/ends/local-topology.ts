import type { Client } from "../../session/client.ts";
import type { EndpointTopology } from "./topology.ts";

export function localTopology({ vhost, topology }: Client): EndpointTopology {
  return {
    async inspectQueue(name) {
      if (!vhost.findQueue(name)) return undefined;
      const { handle, isStream, definition } = await topology.liveQueue(name);
      const { ready, consumers } = await handle.counts();
      return { messages: ready, consumers, isStream, id: definition.id };
    },
    async declareQueue(name, table) {
      await topology.declareQueue(name, { durable: true, exclusive: false, autoDelete: false, arguments: table });
    },
    deleteQueue: (name) => topology.deleteQueue(name, { ifUnused: false, ifEmpty: false }),
    hasExchange: async (name) => vhost.exchanges.has(name),
    declareExchange: (name, request) => topology.declareExchange(name, request),
    tryExchangeType: (name, request) => topology.declareExchange(name, request).then(() => true),
    deleteExchange: (name) => topology.deleteExchange(name, { ifUnused: false }),
    bind: (request) => topology.bind(request),
    unbind: (request) => topology.unbind(request),
  };
}
