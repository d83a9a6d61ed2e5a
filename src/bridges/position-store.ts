import { field } from "../protocols/amqp091/field-value.ts";
import type { Broker } from "../session/broker.ts";
import type { HostedQueue } from "../vhost/hosted-queue.ts";
import { LocalEndpoint } from "./ends/local-endpoint.ts";
import { type EndpointTopology, ensureQueue } from "./ends/topology.ts";
import { PURPOSE } from "./names.ts";

const STORE_ARGUMENTS = new Map([
  ["x-queue-type", field.text("stream")],
  [PURPOSE[0], field.text("position")],
]);

export interface PositionStoreOptions {
  readonly broker: Broker;
  readonly vhost: string;
  readonly name: string;
  /** The stream that stores the position, which has the same name after every restart. */
  readonly positionStream: string;
}

export interface StoredPosition {
  /** Of the first message that has not been passed on. */
  offset?: number;
  /** When the offset was stored. Without one, the time from which messages are due. */
  time?: number;
  /** A digest of the stream's id, if its broker tells that. If not, the next three describe its oldest message. */
  id?: number;
  head?: number;
  checksum?: number;
  seen?: number;
}

/** Keeps a bridge's position as the stored offsets of an empty stream in its own vhost, which any node can read. */
export class PositionStore {
  readonly #options: PositionStoreOptions;

  constructor(options: PositionStoreOptions) {
    this.#options = options;
  }

  /** `key` names the source. */
  async read(key: string): Promise<StoredPosition> {
    const { offsets = {} } = (await this.#stream?.handle.ask({ kind: "tracking" })) ?? {};
    const own = Object.entries(offsets).filter(([name]) => name.endsWith(` ${key}`));
    return Object.fromEntries(own.map(([name, value]) => [name.split(" ")[0], Number(value)]));
  }

  /** Stores the values in their order, so a crash keeps only the first ones. */
  async write(key: string, values: StoredPosition): Promise<void> {
    if (!this.#stream)
      await this.#change((topology) => ensureQueue(topology, this.#options.positionStream, STORE_ARGUMENTS));
    for (const [kind, value] of Object.entries(values))
      await this.#stream!.handle.ask({ kind: "store-offset", name: `${kind} ${key}`, offset: String(value) });
  }

  /** It never rejects: the vhost may be going too. */
  async remove(): Promise<void> {
    if (this.#stream)
      await this.#change((topology) => topology.deleteQueue(this.#options.positionStream)).catch(() => {});
  }

  get #stream(): HostedQueue | undefined {
    const { broker, vhost, positionStream } = this.#options;
    return broker.findVhost(vhost)?.findQueue(positionStream);
  }

  async #change(action: (topology: EndpointTopology) => Promise<unknown>): Promise<void> {
    const endpoint = new LocalEndpoint({ ...this.#options, uri: "amqp://", onFailure() {} });
    await action(endpoint.topology).finally(() => endpoint.destroy());
  }
}
