import type { ByteWriter } from "../../bytes/byte-writer.ts";
import { Code, highestVersionOf, Key, RESPONSE } from "../../protocols/stream/commands.ts";
import { type Fields, writeBigInt, writeList, writeText } from "../../protocols/stream/fields.ts";
import type { Request } from "../../protocols/stream/requests.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Client } from "../../session/client.ts";
import type { HostedQueue } from "../../vhost/hosted-queue.ts";
import type { Endpoint } from "./advertised.ts";
import type { StreamLinks } from "./links.ts";
import { refusalCodeOf } from "./refusals.ts";
import { argumentsOf, checkLength, checkName, declareStream, findStream, requireStream } from "./streams.ts";
import { createSuperStream, deleteSuperStream, partitionsOf } from "./super-streams.ts";

/** With this many offsets of a connection not yet committed, it is not read. */
const MAX_PENDING_OFFSETS = 1000;
const NO_LEADER = 0xffff;

/** Clients read these fields whatever the code is. */
const FIELDS_OF_REFUSAL: { readonly [Name in Request["name"]]?: Fields } = {
  querySequence: (writer) => writer.uint64(0),
  queryOffset: (writer) => writer.uint64(0),
  statistics: (writer) => writer.uint32(0),
  route: (writer) => writer.uint32(0),
  partitions: (writer) => writer.uint32(0),
};

/** Applies the requests of an open connection. A refusal is a code in the response, and the connection goes on. */
export class Commands {
  readonly #links: StreamLinks;
  readonly #client: Client;
  readonly #advertised: Endpoint;
  readonly #pendingOffsets = new Set<Promise<void>>();
  #hasWarnedOfOffset = false;

  constructor(links: StreamLinks, advertised: Endpoint) {
    this.#links = links;
    this.#client = links.session.client;
    this.#advertised = advertised;
  }

  /** The next request must wait for the promise, if there is one. That rejects if the connection must close. */
  apply(request: Request): Promise<unknown> | void {
    if (request.name === "credit") return this.#links.credit(request);
    if (request.name === "consumerUpdate") return this.#links.consumerUpdated(request);
    if (request.name === "storeOffset") return this.#storeOffset(request);
    if (request.name === "metadata") return this.#describeStreams(request);
    return this.#answer(request);
  }

  async #answer(request: Request): Promise<void> {
    const { output, connection } = this.#links;
    const respond = (fields?: Fields, code: number = Code.ok): void => output.respond(request, code, fields);
    try {
      await this.#client.access.whenDecided(() => this.#perform(request, respond));
    } catch (error) {
      respond(FIELDS_OF_REFUSAL[request.name], refusalCodeOf(error));
      // A code alone does not tell the client's author what was wrong.
      connection.log("info", { request: request.name, reason: (error as Error).message }, "a request was refused");
    }
  }

  async #perform(request: Request, respond: (fields?: Fields, code?: number) => void): Promise<void> {
    const links = this.#links;
    const client = this.#client;
    const { vhost, access, topology } = client;
    switch (request.name) {
      case "commandVersions": {
        const takesVersion2 = request.versions.some(({ key, highest }) => key === Key.deliver && highest >= 2);
        links.output.deliverVersion = takesVersion2 ? 2 : 1;
        return respond((writer) => writeList(writer, Object.values(Key), writeVersions));
      }
      case "declarePublisher":
        links.declarePublisher(request);
        return respond();
      case "deletePublisher":
        await links.deletePublisher(request);
        return respond();
      case "subscribe":
        return links.subscribe(request, respond);
      case "unsubscribe":
        links.unsubscribe(request);
        return respond();
      case "querySequence": {
        const sequence = await this.#readable(request.stream).handle.ask({ kind: "sequence", name: request.reference });
        return respond((writer) => writeBigInt(writer, BigInt(sequence ?? 0)));
      }
      case "queryOffset": {
        await Promise.all(this.#pendingOffsets);
        const { handle } = this.#readable(request.stream);
        const offset = await handle.ask({ kind: "stored-offset", name: request.reference });
        return respond((writer) => writeBigInt(writer, BigInt(offset ?? 0)), offset === null ? Code.noOffset : Code.ok);
      }
      case "statistics":
        return respond(await statisticsOf(this.#readable(request.stream)));
      case "create": {
        checkName(request.stream);
        const exists = vhost.findQueue(request.stream) !== undefined;
        await declareStream(topology, request.stream, argumentsOf(request.properties));
        return respond(undefined, exists ? Code.streamExists : Code.ok);
      }
      case "delete":
        access.check("configure", "queue", request.stream);
        await topology.deleteQueue(requireStream(vhost, request.stream).name, { ifUnused: false, ifEmpty: false });
        return respond();
      case "route":
      case "partitions": {
        const partitions = partitionsOf(vhost, request.superStream)
          .filter(({ bindingKey }) => request.name === "partitions" || bindingKey === request.routingKey)
          .map(({ stream }) => stream);
        return respond((writer) => writeList(writer, partitions, writeText));
      }
      case "createSuperStream": {
        const { superStream, bindingKeys, properties } = request;
        if (bindingKeys.length !== request.partitions.length)
          throw new BrokerError("precondition-failed", "a super stream needs one binding key for each partition");
        const partitions = request.partitions.map((stream, index) => ({ stream, bindingKey: bindingKeys[index]! }));
        const isNew = await createSuperStream(client, superStream, partitions, argumentsOf(properties));
        return respond(undefined, isNew ? Code.ok : Code.streamExists);
      }
      case "deleteSuperStream":
        await deleteSuperStream(client, request.superStream);
        return respond();
      default:
        throw new BrokerError("precondition-failed", `${request.name} belongs to the handshake`);
    }
  }

  #readable(name: string): HostedQueue {
    this.#client.access.check("read", "queue", name);
    return requireStream(this.#client.vhost, name);
  }

  /** It has no response, so a refusal is only logged. A client that must know asks for the offset afterwards. */
  #storeOffset({ reference: name, stream, offset }: Request<"storeOffset">): Promise<void> | undefined {
    const { connection } = this.#links;
    const { access } = this.#client;
    const store = async (): Promise<unknown> => {
      checkLength("a consumer's name", name);
      return await this.#readable(stream).handle.ask({ kind: "store-offset", name, offset: String(offset) });
    };
    const warn = (error: unknown): void => {
      if (!(error instanceof BrokerError)) return connection.fail(error);
      if (!this.#hasWarnedOfOffset)
        connection.log("warn", { stream, reason: error.message }, "an offset was not stored");
      this.#hasWarnedOfOffset = true;
    };
    const pending: Promise<void> = Promise.resolve(access.whenDecided(store))
      .catch(warn)
      .then(() => void this.#pendingOffsets.delete(pending));
    // While an authorisation service is being asked, a later offset could overtake this one.
    const mustWait = this.#pendingOffsets.add(pending).size >= MAX_PENDING_OFFSETS;
    return mustWait || access.principal.grant.kind === "service" ? pending : undefined;
  }

  /** This node, which has the reference 0, is named as the leader and the replica of every stream. */
  #describeStreams({ correlationId, streams }: Request<"metadata">): void {
    const { host, port } = this.#advertised;
    const writeStream = (writer: ByteWriter, name: string): void => {
      writeText(writer, name);
      if (findStream(this.#client.vhost, name)) writer.uint16(Code.ok).uint16(0).uint32(1).uint16(0);
      else writer.uint16(Code.noStream).uint16(NO_LEADER).uint32(0);
    };
    this.#links.output.send(RESPONSE | Key.metadata, (writer) => {
      writeText(writer.uint32(correlationId).uint32(1).uint16(0), host).uint32(port);
      writeList(writer, streams, writeStream);
    });
  }
}

function writeVersions(writer: ByteWriter, key: number): void {
  writer.uint16(key).uint16(1).uint16(highestVersionOf(key));
}

/** A chunk's id is its first offset. All are -1 while the stream is empty. */
async function statisticsOf(stream: HostedQueue): Promise<Fields> {
  const { firstOffset, lastBatchOffset, nextOffset } = await stream.handle.ask({ kind: "report" });
  const figures = Object.entries({
    first_chunk_id: firstOffset,
    last_chunk_id: lastBatchOffset,
    committed_chunk_id: lastBatchOffset,
    committed_offset: nextOffset - 1,
  });
  return (writer) =>
    writeList(writer, figures, (_, [name, value]) =>
      writeBigInt(writeText(writer, name), BigInt(firstOffset === nextOffset ? -1 : value)),
    );
}
