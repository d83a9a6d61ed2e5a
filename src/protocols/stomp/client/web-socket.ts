import type { Transport, TransportListener } from "./transport.ts";

export const SUBPROTOCOLS = ["v12.stomp", "v11.stomp", "v10.stomp"];

/** What the WebSocket of browsers and that of the `ws` package have in common. */
interface StandardWebSocket {
  binaryType: string;
  readonly bufferedAmount: number;
  send(bytes: Uint8Array): void;
  close(): void;
  addEventListener(type: "open" | "message" | "error" | "close", listener: (event: SocketEvent) => void): void;
}

interface SocketEvent {
  readonly type: string;
  readonly data?: unknown;
  readonly error?: unknown;
  readonly code?: number;
  readonly reason?: string;
}

const utf8 = new TextEncoder();
const DRAIN_POLL_MS = 4;

/** A standard WebSocket cannot stop reading, so `pause` does nothing: only acks hold a server back. */
function webSocketTransport(socket: StandardWebSocket, listener: TransportListener): Transport {
  let early: Uint8Array[] | undefined = [];
  let unfinished: (() => void)[] = [];
  let poll: ReturnType<typeof setTimeout> | undefined;
  let failure: Error | undefined;

  // No event tells that a WebSocket has drained.
  const awaitDrain = () => {
    poll = undefined;
    if (early !== undefined || socket.bufferedAmount > 0) {
      poll = setTimeout(awaitDrain, DRAIN_POLL_MS);
      return;
    }
    const finished = unfinished;
    unfinished = [];
    for (const done of finished) done();
  };

  socket.binaryType = "arraybuffer";
  socket.addEventListener("open", () => {
    for (const bytes of early ?? []) socket.send(bytes);
    early = undefined;
  });
  socket.addEventListener("message", ({ data }) => {
    listener.onData(typeof data === "string" ? utf8.encode(data) : new Uint8Array(data as ArrayBuffer));
  });
  socket.addEventListener("error", ({ error }) => {
    if (error instanceof Error) failure = error;
  });
  socket.addEventListener("close", ({ code, reason }) => {
    clearTimeout(poll);
    listener.onClose(failure ?? new Error(`the WebSocket closed with code ${code} ${reason}`.trim()));
  });

  return {
    write(bytes, done) {
      if (early === undefined) socket.send(bytes);
      else early.push(bytes);
      unfinished.push(done);
      if (poll === undefined) awaitDrain();
    },
    pause() {},
    resume() {},
    close() {
      clearTimeout(poll);
      socket.close();
    },
    defer: (task) => queueMicrotask(task), // Timers are slowed to one a second in a hidden tab.
  };
}

export function openStandardWebSocket(url: URL, listener: TransportListener): Transport {
  if (url.protocol !== "ws:" && url.protocol !== "wss:") {
    throw new TypeError(`a browser can connect only to ws:// and wss:// addresses, not to ${url.protocol}//`);
  }
  const platform = globalThis as unknown as { WebSocket: new (url: string, protocols: string[]) => StandardWebSocket };
  return webSocketTransport(new platform.WebSocket(url.href, SUBPROTOCOLS), listener);
}
