import { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import type { Target } from "../../queue/forwarder.ts";
import { Message } from "../../queue/message.ts";
import type { Broker } from "../../session/broker.ts";
import { nodeOfReplyConsumer } from "../../session/direct-reply.ts";
import { Commit } from "../../storage/commit.ts";
import type { ClusterParts } from "../parts.ts";
import { readMessage, writeMessage } from "./protocol.ts";

interface Address {
  readonly vhost: string;
  readonly name: string;
}

type DirectReply = Address & { type: "direct-reply" };

/**
 * Carries direct replies to reply consumers on other nodes. As on one node, a reply to one that has left is dropped.
 */
export class RemoteReplyConsumers {
  readonly #parts: ClusterParts;
  readonly #broker: () => Broker;
  readonly #isWaiting: (node: string, address: Address) => Promise<boolean>;

  constructor(parts: ClusterParts, broker: () => Broker) {
    const find = ({ vhost, name }: Address): Target | undefined => broker().findVhost(vhost)?.replyConsumers.get(name);
    this.#parts = parts;
    this.#broker = broker;
    this.#isWaiting = parts.calls.define("caller-is-waiting", (address: Address) => find(address) !== undefined);
    parts.network.handle<DirectReply>("direct-reply", (_from, address, payload) => {
      const message = new Message();
      readMessage(new Block(payload), 0, message);
      const replyConsumer = find(address);
      if (replyConsumer) replyConsumer.publish(message);
      else broker().findVhost(address.vhost)?.unroutable(message);
    });
  }

  /**
   * The result is cached in routes, so it must not depend on which links are up. `#send` checks that for each reply.
   */
  find(vhost: string, name: string): Target | undefined {
    const { network, catalog } = this.#parts;
    const node = nodeOfReplyConsumer(name);
    if (node === undefined || node === network.self || !catalog.get("node", node)) return undefined;
    return { name, publish: (message) => this.#send(node, { vhost, name }, message) };
  }

  async isWaiting(vhost: string, name: string): Promise<boolean> {
    const node = nodeOfReplyConsumer(name);
    return node !== undefined && this.#isWaiting(node, { vhost, name }).catch(() => false);
  }

  #send(node: string, address: Address, message: Message): Commit {
    const { network, membership } = this.#parts;
    if (network.peers.has(node)) {
      const writer = new ByteWriter();
      writeMessage(writer, message);
      network.send<DirectReply>(node, { type: "direct-reply", ...address }, writer.written());
      return Commit.DONE;
    }
    // A node with a lease is running, so its reply consumer may well be waiting still.
    if (membership.leaseHolders.has(node)) return Commit.UNAVAILABLE;
    this.#broker().findVhost(address.vhost)?.unroutable(message);
    return Commit.DONE;
  }
}
