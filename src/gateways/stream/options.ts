export interface StreamOptions {
  /** The address that clients are told to dial, with and without TLS. By default, the one that each has reached. */
  advertisedHost: string | undefined;
  advertisedPort: number | undefined;
  advertisedTlsHost: string | undefined;
  advertisedTlsPort: number | undefined;
  /** The largest frame that a client may send, or 0 for as large as a message may be. */
  frameMax: number;
  /** The same until the connection is open. */
  initialFrameMax: number;
  /** In seconds. It is an offer, and the client chooses. */
  heartbeat: number;
  /** In milliseconds. A client that takes longer over a consumer update is disconnected, since its group waits. */
  requestTimeout: number;
}

export const DEFAULT_STREAM_OPTIONS: StreamOptions = {
  advertisedHost: undefined,
  advertisedPort: undefined,
  advertisedTlsHost: undefined,
  advertisedTlsPort: undefined,
  frameMax: 2 ** 20,
  initialFrameMax: 8192,
  heartbeat: 60,
  requestTimeout: 60_000,
};
