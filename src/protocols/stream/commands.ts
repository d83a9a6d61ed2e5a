// A frame is its size (4), which does not count itself, a key (2) and a version (2). A request goes on with a
// correlation id (4). Its response has the same id, `RESPONSE` added to the key, and as a rule a code (2).

// oxfmt-ignore
export const Key = {
  declarePublisher: 1, publish: 2, publishConfirm: 3, publishError: 4, querySequence: 5, deletePublisher: 6,
  subscribe: 7, deliver: 8, credit: 9, storeOffset: 10, queryOffset: 11, unsubscribe: 12, create: 13, delete: 14,
  metadata: 15, metadataUpdate: 16, peerProperties: 17, saslHandshake: 18, saslAuthenticate: 19, tune: 20, open: 21,
  close: 22, heartbeat: 23, route: 24, partitions: 25, consumerUpdate: 26, commandVersions: 27, statistics: 28,
  createSuperStream: 29, deleteSuperStream: 30,
} as const;
export const RESPONSE = 0x8000;

// oxfmt-ignore
export const Code = {
  ok: 1, noStream: 2, subscriptionIdTaken: 3, noSubscription: 4, streamExists: 5, streamUnavailable: 6,
  unknownMechanism: 7, loginRefused: 8, vhostRefused: 12, unknownFrame: 13, frameTooLarge: 14, internalError: 15,
  accessRefused: 16, preconditionFailed: 17, noPublisher: 18, noOffset: 19, mechanismChanged: 20, userChanged: 21,
} as const;

/** Version 2 of a publish has filter values, and that of a delivery says how far the stream is committed. */
export function highestVersionOf(key: number): number {
  return key === Key.publish || key === Key.deliver ? 2 : 1;
}

/** A refusal, with the code that the peer is told. */
export class StreamError extends Error {
  override readonly name = "StreamError";
  readonly code: number;

  constructor(code: number, message: string) {
    super(message);
    this.code = code;
  }
}
