/** Plain JSON. `type` says who handles it. */
export interface PeerMessage {
  readonly type: string;
}

export interface PeerObserver {
  /** A link has been made. Nothing that was sent on an earlier one will arrive any more. */
  up?(node: string): void;
  /** The link has closed or gone silent. Of what was sent on it, any last part may be lost. */
  down?(node: string, wasSilent: boolean): void;
  /** `isFresh` has become true again, with no new link. */
  refreshed?(node: string): void;
}

/**
 * The links from one node to all others. On one link messages arrive once and in order. Handlers and observers are
 * never called from inside `send`.
 */
export interface Network {
  readonly self: string;
  /** The other nodes that have a link now. */
  readonly peers: ReadonlySet<string>;
  /** Whether the peer has answered so recently that it cannot yet have given up on this node for its silence. */
  isFresh(node: string): boolean;
  /** Copies the payload. Does nothing if there is no link. */
  send<Message extends PeerMessage>(node: string, message: Message, payload?: Uint8Array): void;
  /** How much has been sent on the present link. */
  sentBytes(node: string): number;
  /** False while some of the first `sentBytes` are known to be queued behind others, or still on their way. */
  hasArrived(node: string, sentBytes: number): boolean;
  /** Each type has one handler. The payload is valid only during the call, and empty if none was sent. */
  handle<Message extends PeerMessage>(
    type: Message["type"],
    handler: (from: string, message: Message, payload: Buffer) => void,
  ): void;
  observe(observer: PeerObserver): void;
}
