import { Block } from "../../bytes/block.ts";
import { asText } from "../../protocols/amqp091/field-value.ts";
import type { ClientChannel } from "../../protocols/amqp091-client/channel.ts";
import { clientBuffers, ClientConnection } from "../../protocols/amqp091-client/connection.ts";
import { ClientError } from "../../protocols/amqp091-client/errors.ts";
import { type AmqpAddress, parseAmqpUri } from "../../protocols/amqp091-client/uri.ts";
import { Amqp10Client } from "../../protocols/amqp10-client/connection.ts";
import { Client, type ClientListener, type StreamAddress } from "../../protocols/stream-client/client.ts";
import { Code } from "../../protocols/stream/commands.ts";
import { Api } from "../admin/api.ts";
import { CommandFailure } from "../admin/failure.ts";

export const CONNECTION_NAME = "leveret migrate";
const STREAM_TIMEOUT_SECONDS = 30;
const AMQP10_TIMEOUT_SECONDS = 30;
const READ_BYTES = 256 * 1024;
const STREAM_SCHEME = /^rabbitmq-stream(\+tls)?:/;

export interface SideOptions {
  readonly name: "RabbitMQ" | "Leveret";
  readonly url: string;
  readonly amqpUri: string | undefined;
  readonly streamUri?: string | undefined;
  readonly user: string;
  readonly password: string;
  /** The flags that set the three, for advice. */
  readonly flags: { readonly url: string; readonly amqp: string; readonly user: string };
}

interface Overview {
  readonly product_name?: string;
  readonly product_version?: string;
  readonly rabbitmq_version: string;
  readonly cluster_name: string;
  readonly node: string;
  readonly listeners?: readonly { readonly node: string; readonly protocol: string; readonly port: number }[];
}

export interface QueueAddress {
  readonly vhost: string;
  readonly name: string;
}

export interface Depth {
  readonly ready: number;
  readonly consumers: number;
}

/** One of the two brokers: its HTTP API, and an AMQP connection to each vhost, which is opened again when it fails. */
export class Side {
  readonly name: SideOptions["name"];
  readonly user: string;
  overview!: Overview;
  /** Set while it has stopped reading publishes. */
  blockedFor: string | undefined;
  readonly #options: SideOptions;
  readonly #buffers = clientBuffers();
  readonly #connections = new Map<string, { connection: ClientConnection; opened: Promise<void> }>();
  /** For each vhost, the channels that `depth` is not using just now. */
  readonly #idleChannels = new Map<string, ClientChannel[]>();
  readonly #streamBlock = Block.allocate(READ_BYTES);
  #address!: AmqpAddress;
  #streamAddress: StreamAddress | undefined;

  private constructor(options: SideOptions) {
    this.name = options.name;
    this.user = options.user;
    this.#options = options;
  }

  static async open(options: SideOptions): Promise<Side> {
    const side = new Side(options);
    side.overview = await side.send<Overview>("GET", "overview");
    const { tags } = await side.send<{ tags: string | string[] }>("GET", "whoami");
    if (!String(tags).split(",").includes("administrator")) {
      const advice = `name one with ${options.flags.user}`;
      throw new CommandFailure(`'${options.user}' is no administrator of ${options.name}: ${advice}`, "unauthorised");
    }
    side.#address = side.#findAddress();
    side.#streamAddress = side.#findStreamAddress();
    return side;
  }

  get amqpUser(): string | undefined {
    return this.#address.user;
  }

  get hasStreamProtocol(): boolean {
    return this.#streamAddress !== undefined;
  }

  /** RabbitMQ 3 stores every message in AMQP 0-9-1, with what only AMQP 1.0 can say among its headers. */
  get storesAmqp10(): boolean {
    return Number.parseInt(this.overview.rabbitmq_version) >= 4;
  }

  get description(): string {
    const { product_name: product = "RabbitMQ", product_version: version, rabbitmq_version: older } = this.overview;
    return `${product} ${version ?? older} at ${this.#options.url}`;
  }

  async send<Answer>(method: string, resource: string, body?: unknown): Promise<Answer> {
    const { url, user, password, flags } = this.#options;
    try {
      return await new Api(url, user, password).send<Answer>(method, resource, body);
    } catch (error) {
      if (error instanceof CommandFailure)
        error.message = `${this.name}: ${error.message.replace("--url", flags.url).replace("--user", flags.user)}`;
      throw error;
    }
  }

  async openChannel(vhost: string): Promise<ClientChannel> {
    let entry = this.#connections.get(vhost);
    if (!entry || entry.connection.failure) this.#connections.set(vhost, (entry = this.#connect(vhost)));
    await entry.opened;
    return entry.connection.openChannel();
  }

  /** The caller must connect it, and end it. */
  amqp10Client(virtualHost: string, onFailure: (error: Error) => void): Amqp10Client {
    const options = { name: CONNECTION_NAME, buffers: this.#buffers, timeoutSeconds: AMQP10_TIMEOUT_SECONDS };
    return new Amqp10Client({ ...this.#address, virtualHost }, { ...options, namesVhost: true, onFailure });
  }

  /** The caller must close it. */
  async openStreamClient(virtualHost: string, listener?: ClientListener): Promise<Client> {
    const options = {
      name: CONNECTION_NAME,
      timeoutSeconds: STREAM_TIMEOUT_SECONDS,
      block: this.#streamBlock,
      onFailure() {},
    };
    const client = new Client({ ...this.#streamAddress!, virtualHost }, options, listener);
    // The client asks for no heartbeats.
    client.socket.setKeepAlive(true, STREAM_TIMEOUT_SECONDS * 1000);
    try {
      const broker = await client.open();
      this.#checkIdentity(broker, client.serverProperties.get("cluster_name"));
      return client;
    } catch (error) {
      client.destroy();
      throw error;
    }
  }

  /** Exact, unlike the HTTP API's figures. It also counts as a use of the queue, which puts off its expiry. */
  async depth({ vhost, name }: QueueAddress): Promise<Depth> {
    const idle = (this.#idleChannels.get(vhost) ?? []).filter((each) => !each.failure);
    this.#idleChannels.set(vhost, idle);
    const channel = idle.pop() ?? (await this.openChannel(vhost));
    const { messageCount, consumerCount } = await channel.request("queue.declare", { queue: name, passive: true });
    this.#idleChannels.get(vhost)!.push(channel);
    return { ready: messageCount, consumers: consumerCount };
  }

  /** Throws `CommandFailure` unless the AMQP address leads to this broker. A refusal of the vhost alone is no matter. */
  async checkAmqp(vhost: string): Promise<void> {
    try {
      await (await this.openChannel(vhost)).close();
    } catch (error) {
      if (!(error instanceof ClientError)) throw error;
      if (error.replyCode === 530) return;
      const { host, port } = this.#address;
      const advice = `say where its AMQP port is with ${this.#options.flags.amqp}`;
      throw new CommandFailure(`${this.name} at ${host}:${port}: ${error.message} (${advice})`, "unreachable");
    }
  }

  /** Like `checkAmqp`. It does not fall back on AMQP, by which less can be read. */
  async checkStreamProtocol(vhost: string): Promise<void> {
    try {
      if (this.hasStreamProtocol) await (await this.openStreamClient(vhost)).close();
    } catch (error) {
      if (!(error instanceof ClientError)) throw error;
      if (error.replyCode === Code.vhostRefused) return;
      const advice = "say where its stream port is with --from-stream, or give none to read streams over AMQP";
      throw new CommandFailure(`${this.name}: ${error.message} (${advice})`, "unreachable");
    }
  }

  async close(): Promise<void> {
    const connections = [...this.#connections.values()].map(({ connection }) => connection);
    await Promise.allSettled(connections.map((connection) => connection.close()));
    for (const connection of connections) connection.destroy();
  }

  #connect(virtualHost: string): { connection: ClientConnection; opened: Promise<void> } {
    const connection = new ClientConnection(
      { ...this.#address, virtualHost },
      {
        name: CONNECTION_NAME,
        buffers: this.#buffers,
        onBlocked: (reason) => (this.blockedFor = reason),
        onFailure: () => (this.blockedFor = undefined),
      },
    );
    const opened = connection.open().then(() => {
      try {
        this.#checkIdentity(connection.broker, asText(connection.serverProperties.get("cluster_name")));
      } catch (error) {
        connection.destroy();
        throw error;
      }
    });
    return { connection, opened };
  }

  /** Behind a port mapping, the port that a broker reports can be another broker's, even the other side's. */
  #checkIdentity(broker: string, clusterName: string | undefined): void {
    const { cluster_name: name, product_name: product } = this.overview;
    if (clusterName !== name || broker.startsWith("Leveret") !== (product === "Leveret"))
      throw new ClientError(`another broker answers there: ${broker}, named ${clusterName}`);
  }

  /** The first of these protocols that the node which answers listens for. */
  #findListener(protocols: readonly string[]): { protocol: string; port: number } | undefined {
    const own = this.overview.listeners?.filter(({ node }) => node === this.overview.node) ?? [];
    return protocols.flatMap((name) => own.filter((each) => each.protocol === name))[0];
  }

  /** It has the login and the certificates of the AMQP address. Another Leveret does not send its chunks as stored. */
  #findStreamAddress(): StreamAddress | undefined {
    const { streamUri } = this.#options;
    if (streamUri === "none" || this.overview.product_name === "Leveret") return undefined;
    if (streamUri === undefined) {
      const listener = this.#findListener(this.#address.isSecure ? ["stream/ssl"] : ["stream", "stream/ssl"]);
      return listener && { ...this.#address, port: listener.port, isSecure: listener.protocol !== "stream" };
    }
    const url = STREAM_SCHEME.test(streamUri) && URL.canParse(streamUri) ? new URL(streamUri) : undefined;
    if (!url?.port)
      throw new CommandFailure(
        "--from-stream must be none, or like rabbitmq-stream://HOST:5552 or rabbitmq-stream+tls://HOST:5551",
      );
    const host = url.hostname.replace(/^\[|]$/g, "");
    return { ...this.#address, host, port: Number(url.port), isSecure: url.protocol.endsWith("tls:") };
  }

  #findAddress(): AmqpAddress {
    const { url, amqpUri, user, password, flags } = this.#options;
    const { hostname, protocol } = new URL(url);
    // A password that went over TLS to the HTTP API does not go in the clear to AMQP, unless the user asks for that.
    const wanted = protocol === "https:" ? ["amqp/ssl"] : ["amqp", "amqp/ssl"];
    const listener = this.#findListener(wanted);
    const uri =
      amqpUri ?? (listener && `${listener.protocol === "amqp" ? "amqp" : "amqps"}://${hostname}:${listener.port}`);
    if (!uri)
      throw new CommandFailure(`${this.name} reports no ${wanted[0]} port: give its address with ${flags.amqp}`);
    try {
      const address = parseAmqpUri(uri);
      return address.user === undefined || (address.user === user && address.password === undefined)
        ? { ...address, user, password }
        : address;
    } catch (error) {
      throw new CommandFailure(`${flags.amqp}: ${(error as Error).message}`);
    }
  }
}
