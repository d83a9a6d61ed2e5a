import { BrokerError } from "../../runtime/broker-error.ts";
import type { Timer } from "../../runtime/clock.ts";
import type { Broker } from "../../session/broker.ts";
import type { MessageStore } from "../../storage/message-store.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import type { MqttOptions } from "./options.ts";
import type { PeerCall } from "./peers.ts";
import { answerSessionCall, type SessionCall } from "./session-list.ts";
import type { StoreRequest } from "./store/protocol.ts";
import { VhostHub } from "./vhost-hub.ts";

const GREETING_RETRY_MILLISECONDS = 100;

type VhostCall = PeerCall | SessionCall | { readonly kind: "store"; readonly requests: StoreRequest[] };

/** What one node asks of another. `run` is answered with the id of the node's process. */
export type NodeCall = { readonly kind: "run" } | (VhostCall & { readonly vhost: string });

export interface HubParts {
  readonly broker: Broker;
  readonly store: MessageStore;
  readonly options: MqttOptions;
  readonly run: string;
  /** Reaches any node, this one included. */
  readonly ask: (node: string, call: NodeCall) => Promise<unknown>;
}

/** What all MQTT connections of one node share: a `VhostHub` for each vhost, and the knowledge of other nodes. */
export class Hub {
  readonly parts: HubParts;
  readonly #vhosts = new Map<string, VhostHub>();
  /** The id of each peer's process, when its link last came up. */
  readonly #runs = new Map<string, string>();
  readonly #retries = new Map<string, Timer>();
  #isClosed = false;

  constructor(parts: HubParts) {
    const { broker } = parts;
    const { remote } = broker.context.cluster;
    this.parts = parts;
    for (const vhost of broker.vhosts) this.of(vhost);
    broker.observe((definition) => {
      if (definition.kind !== "vhost" || !this.#vhosts.get(definition.id)?.vhost.isClosed) return;
      void this.#vhosts.get(definition.id)!.close();
      this.#vhosts.delete(definition.id);
    });
    remote?.observe({
      up: (node) => void this.#greet(node),
      down: (node) => this.#vhosts.forEach(({ peers }) => peers.forget(node)),
    });
    for (const node of remote?.peers ?? []) void this.#greet(node);
  }

  of(vhost: VirtualHost): VhostHub {
    if (!this.#vhosts.has(vhost.id)) this.#vhosts.set(vhost.id, new VhostHub(vhost, this.parts));
    return this.#vhosts.get(vhost.id)!;
  }

  answer(call: NodeCall): unknown {
    if (call.kind === "run") return this.parts.run;
    const vhost = this.parts.broker.findVhost(call.vhost);
    if (!vhost || this.#isClosed) throw new BrokerError("unavailable", `vhost '${call.vhost}' is not served here`);
    const hub = this.of(vhost);
    if (call.kind === "sessions" || call.kind === "end") return answerSessionCall(hub, call);
    return call.kind === "store" ? hub.answerAsLeader(call.requests) : hub.peers.answer(call);
  }

  /** Call this after the clients have been closed. */
  async close(): Promise<void> {
    for (const timer of this.#retries.values()) timer.cancel();
    this.#runs.clear();
    await Promise.all([...this.#vhosts.values()].map((hub) => hub.close()));
    this.#isClosed = true;
  }

  /** Tells a peer what this node's clients want. One that is still starting cannot answer yet. */
  async #greet(node: string): Promise<void> {
    const { cluster, turn } = this.parts.broker.context;
    try {
      const run = (await this.parts.ask(node, { kind: "run" })) as string;
      const wasCutOff = this.#runs.get(node) === run;
      await Promise.all([...this.#vhosts.values()].map((hub) => hub.linked(node, wasCutOff)));
      this.#runs.set(node, run);
    } catch {
      if (this.parts.broker.phase === "stopping" || !cluster.remote!.peers.has(node)) return;
      this.#retries.get(node)?.cancel();
      const retry = turn.clock.after(GREETING_RETRY_MILLISECONDS, () => void this.#greet(node));
      this.#retries.set(node, retry);
    }
  }
}
