import type { Broker } from "../../broker/broker.ts";
import { nodeOfCaller } from "../../broker/direct-reply.ts";
import type { Target } from "../../broker/router.ts";
import { Block } from "../../bytes/block.ts";
import { ByteWriter } from "../../bytes/byte-writer.ts";
import { Message } from "../../queue/message.ts";
import { Commit } from "../../storage/commit.ts";
import type { ClusterParts } from "../parts.ts";
import { readMessage, writeMessage } from "./protocol.ts";

interface Address {
  readonly vhost: string;
  readonly name: string;
}

type DirectReply = Address & { type: "direct-reply" };

/** Carries direct replies to callers on other nodes. As on one node, a reply to a caller who has left is dropped. */
export class FarCallers {
  readonly #parts: ClusterParts;
  readonly #isWaiting: (node: string, address: Address) => Promise<boolean>;

  constructor(parts: ClusterParts, broker: () => Broker) {
    const find = ({ vhost, name }: Address): Target | undefined => broker().findVhost(vhost)?.callers.get(name);
    this.#parts = parts;
    this.#isWaiting = parts.calls.define("caller-is-waiting", (address: Address) => find(address) !== undefined);
    parts.network.handle<DirectReply>("direct-reply", (_from, address, payload) => {
      const message = new Message();
      readMessage(new Block(payload), 0, message);
      find(address)?.publish(message);
    });
  }

  find(vhost: string, name: string): Target | undefined {
    const { network } = this.#parts;
    const node = nodeOfCaller(name);
    if (node === undefined || !network.peers.has(node)) return undefined;
    return {
      name,
      publish(message) {
        const writer = new ByteWriter();
        writeMessage(writer, message);
        network.send<DirectReply>(node, { type: "direct-reply", vhost, name }, writer.written());
        return Commit.DONE;
      },
    };
  }

  async isWaiting(vhost: string, name: string): Promise<boolean> {
    const node = nodeOfCaller(name);
    return node !== undefined && this.#isWaiting(node, { vhost, name }).catch(() => false);
  }
}
