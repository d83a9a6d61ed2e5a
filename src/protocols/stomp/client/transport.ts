/** A stream of bytes to a server. It accepts writes at once, and holds them until it has connected. */
export interface Transport {
  /** `done` is called when the bytes have left, or never if the transport closes first. */
  write(bytes: Uint8Array, done: () => void): void;
  pause(): void;
  resume(): void;
  /** Ends the stream at once. */
  close(): void;
  /** Runs a task once the work of this turn of the event loop is done. */
  defer(task: () => void): void;
}

export interface TransportListener {
  /** The transport may reuse `bytes` afterwards. */
  onData(bytes: Uint8Array): void;
  onClose(reason: Error): void;
}

/** Starts to connect. It must not call the listener before it returns. `url` holds no credentials. */
export type OpenTransport = (url: URL, listener: TransportListener) => Transport;
