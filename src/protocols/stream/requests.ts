import { MalformedError } from "../../bytes/byte-reader.ts";
import { Code, Key, RESPONSE, StreamError } from "./commands.ts";
import type { FieldReader } from "./fields.ts";

type Readers = { readonly [Name in keyof typeof Key]?: (reader: FieldReader) => object };

/** The fields that follow a correlation id. */
const CORRELATED = {
  peerProperties: (reader) => ({ properties: reader.properties() }),
  saslHandshake: () => ({}),
  saslAuthenticate: (reader) => ({ mechanism: reader.text(), response: reader.binary() }),
  open: (reader) => ({ vhost: reader.text() }),
  close: (reader) => ({ code: reader.uint16(), reason: reader.text() }),
  commandVersions: (reader) => ({
    versions: reader.list(() => ({ key: reader.uint16(), lowest: reader.uint16(), highest: reader.uint16() })),
  }),
  create: (reader) => ({ stream: reader.text(), properties: reader.properties() }),
  delete: (reader) => ({ stream: reader.text() }),
  metadata: (reader) => ({ streams: reader.texts() }),
  statistics: (reader) => ({ stream: reader.text() }),
  declarePublisher: (reader) => ({ publisherId: reader.uint8(), reference: reader.text(), stream: reader.text() }),
  deletePublisher: (reader) => ({ publisherId: reader.uint8() }),
  querySequence: (reader) => ({ reference: reader.text(), stream: reader.text() }),
  queryOffset: (reader) => ({ reference: reader.text(), stream: reader.text() }),
  subscribe: (reader) => ({
    subscriptionId: reader.uint8(),
    stream: reader.text(),
    start: reader.offsetSpec() ?? ("next" as const),
    credit: reader.uint16(),
    properties: reader.properties(),
  }),
  unsubscribe: (reader) => ({ subscriptionId: reader.uint8() }),
  /** The response to the server's request. */
  consumerUpdate: (reader) => ({ code: reader.uint16(), start: reader.offsetSpec() }),
  route: (reader) => ({ routingKey: reader.text(), superStream: reader.text() }),
  partitions: (reader) => ({ superStream: reader.text() }),
  createSuperStream: (reader) => ({
    superStream: reader.text(),
    partitions: reader.texts(),
    bindingKeys: reader.texts(),
    properties: reader.properties(),
  }),
  deleteSuperStream: (reader) => ({ superStream: reader.text() }),
} satisfies Readers;

const UNCORRELATED = {
  tune: (reader) => ({ frameMax: reader.uint32(), heartbeat: reader.uint32() }),
  heartbeat: () => ({}),
  credit: (reader) => ({ subscriptionId: reader.uint8(), credit: reader.uint16() }),
  storeOffset: (reader) => ({ reference: reader.text(), stream: reader.text(), offset: reader.bigUint64() }),
} satisfies Readers;

const READERS = { ...CORRELATED, ...UNCORRELATED };
type RequestName = keyof typeof READERS;

/** What a client sends, apart from publishes. Without a correlation id, that is 0. */
export type Request<Name extends RequestName = RequestName> = {
  [Each in Name]: { readonly name: Each; readonly correlationId: number } & ReturnType<(typeof READERS)[Each]>;
}[Name];

const NAMES = new Map<number, RequestName>((Object.keys(READERS) as RequestName[]).map((name) => [Key[name], name]));
NAMES.delete(Key.consumerUpdate);
NAMES.set(RESPONSE | Key.consumerUpdate, "consumerUpdate");
// Clients answer a tune with either key.
NAMES.set(RESPONSE | Key.tune, "tune");

/** Throws `StreamError` or `MalformedError`. */
export function readRequest(key: number, version: number, reader: FieldReader): Request {
  const name = NAMES.get(key);
  if (name === undefined || version !== 1)
    throw new StreamError(Code.unknownFrame, `there is no request with key ${key} and version ${version}`);
  const correlationId = name in CORRELATED ? reader.uint32() : 0;
  const request = { name, correlationId, ...READERS[name](reader) } as Request;
  // Some clients pad their answer to a consumer update, as if each type of offset had a value.
  if (reader.remaining > 0 && name !== "consumerUpdate")
    throw new MalformedError(`${reader.remaining} bytes follow the fields of ${name}`);
  return request;
}
