import { newId } from "../../catalog/definitions.ts";
import type { Broker } from "../../session/broker.ts";
import type { MessageStore } from "../../storage/message-store.ts";
import type { Remote } from "../../vhost/cluster.ts";
import type { Hub, HubParts, NodeCall } from "./hub.ts";
import type { MqttOptions } from "./options.ts";

const SERVICES = new WeakMap<Broker, MqttService>();

/**
 * Loads MQTT on a node when it is first needed: by a listener, the HTTP API or another node. A node without a listener
 * may still lead a store, or have publishers whose messages MQTT clients on other nodes want.
 */
export class MqttService {
  /** Resolves when the other nodes have said what their clean sessions want. Nothing may be published before. */
  readonly informed: Promise<void>;
  readonly #load: () => Promise<Hub>;
  /** The nodes that did say so, and have been linked ever since. The others' clean sessions may have missed messages. */
  readonly #informants = new Set<string>();
  #hub: Promise<Hub> | undefined = undefined;

  constructor(broker: Broker, store: MessageStore, options: MqttOptions) {
    const { remote, nodeName } = broker.context.cluster;
    const ask: HubParts["ask"] =
      remote?.define("mqtt", (call: NodeCall, from) => this.#answer(call, from)) ??
      ((_node, call) => this.#answer(call, nodeName));
    const informed = remote ? this.#askForKeys(remote, ask) : Promise.resolve();
    this.informed = informed;
    this.#load = async () =>
      new (await import("./hub.ts")).Hub({ broker, store, options, ask, informed, run: newId() });
    SERVICES.set(broker, this);
  }

  static of(broker: Broker): MqttService | undefined {
    return SERVICES.get(broker);
  }

  hub(): Promise<Hub> {
    return (this.#hub ??= this.#load());
  }

  async close(): Promise<void> {
    await (await this.#hub)?.close();
  }

  async #answer(call: NodeCall, from: string): Promise<unknown> {
    if (call.kind === "keys") return (await this.#hub)?.tellKeys(from);
    if (call.kind === "wasCutOff") return this.informed.then(() => !this.#informants.has(from));
    return (await this.hub()).answer(call);
  }

  async #askForKeys(remote: Remote, ask: HubParts["ask"]): Promise<void> {
    remote.observe({ up: () => {}, down: (node) => this.#informants.delete(node) });
    await remote.awaitLinks();
    const askOne = (node: string) => ask(node, { kind: "keys" }).then(() => this.#informants.add(node));
    await Promise.allSettled([...remote.peers].map(askOne));
  }
}
