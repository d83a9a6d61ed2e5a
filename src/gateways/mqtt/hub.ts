import { MqttError, Reason } from "../../protocols/mqtt/packets.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Timer } from "../../runtime/clock.ts";
import type { Broker } from "../../session/broker.ts";
import type { MessageStore } from "../../storage/message-store.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import type { MqttOptions } from "./options.ts";
import type { PeerCall } from "./peers.ts";
import { answerSessionCall, type SessionCall } from "./session-list.ts";
import type { StoreRequest } from "./store/protocol.ts";
import { type Occupant, VhostHub } from "./vhost-hub.ts";

const GREETING_RETRY_MILLISECONDS = 100;

type VhostCall = PeerCall | SessionCall | { readonly kind: "store"; readonly requests: StoreRequest[] };

/** `run` is answered with the id of the node's process. */
type HubCall = { readonly kind: "run" } | (VhostCall & { readonly vhost: string });

/**
 * What one node asks of another. `keys` has it tell which routing keys its clean sessions want. `wasCutOff` is answered
 * with whether it has served publishers while it could not reach those of the node that asks.
 */
export type NodeCall = HubCall | { readonly kind: "keys" } | { readonly kind: "wasCutOff" };

export interface HubParts {
  readonly broker: Broker;
  readonly store: MessageStore;
  readonly options: MqttOptions;
  readonly run: string;
  /** Resolves when this node has heard what the clean sessions on the others want. */
  readonly informed: Promise<void>;
  /** Reaches any node, this one included. */
  readonly ask: (node: string, call: NodeCall) => Promise<unknown>;
}

/** What all MQTT connections of one node share: a `VhostHub` for each vhost, and the knowledge of other nodes. */
export class Hub {
  readonly parts: HubParts;
  readonly #vhosts = new Map<string, VhostHub>();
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

  answer(call: HubCall): unknown {
    if (call.kind === "run") return this.parts.run;
    const vhost = this.parts.broker.findVhost(call.vhost);
    if (!vhost || this.#isClosed) throw new BrokerError("unavailable", `vhost '${call.vhost}' is not served here`);
    const hub = this.of(vhost);
    if (call.kind === "sessions" || call.kind === "end") return answerSessionCall(hub, call);
    return call.kind === "store" ? hub.answerAsLeader(call.requests) : hub.peers.answer(call);
  }

  /** Tells a peer what this node's clean sessions want. */
  async tellKeys(node: string): Promise<void> {
    await Promise.all([...this.#vhosts.values()].map((hub) => hub.tellKeys(node)));
  }

  /** Call this after the clients have been closed. */
  async close(): Promise<void> {
    for (const timer of this.#retries.values()) timer.cancel();
    await Promise.all([...this.#vhosts.values()].map((hub) => hub.close()));
    this.#isClosed = true;
  }

  #occupants(): Occupant[] {
    return [...this.#vhosts.values()].flatMap(({ occupants }) => [...occupants.values()]);
  }

  /**
   * If the peer served while it was cut off, the clean sessions of that time have missed its messages. Ending them tells
   * their clients. The store may have taken this node for stopped, and would then let its persistent sessions expire.
   * A peer that is still starting cannot answer yet.
   */
  async #greet(node: string, reliant = this.#occupants().filter(({ reliesOnLinks }) => reliesOnLinks)): Promise<void> {
    const { cluster, turn } = this.parts.broker.context;
    try {
      // This loads MQTT there, so that the node sweeps any store that it comes to lead.
      await this.parts.ask(node, { kind: "run" });
      if (await this.parts.ask(node, { kind: "wasCutOff" })) {
        const error = new MqttError(Reason.unspecified, `messages from node '${node}' may have been missed`);
        for (const occupant of reliant) void occupant.end(error);
      }
      for (const occupant of this.#occupants()) occupant.reassert();
      await this.tellKeys(node);
    } catch {
      if (this.parts.broker.phase === "stopping" || !cluster.remote!.peers.has(node)) return;
      this.#retries.get(node)?.cancel();
      const retry = turn.clock.after(GREETING_RETRY_MILLISECONDS, () => void this.#greet(node, reliant));
      this.#retries.set(node, retry);
    }
  }
}
