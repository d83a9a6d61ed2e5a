import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** `forward` is from whoever connects to the proxy towards its target. */
export type Direction = "forward" | "backward";
const BOTH: Direction[] = ["forward", "backward"];

const OPENING_BYTES = 1024;
/** A throttled connection makes up for a timer that is late by so much. */
const BURST_MILLISECONDS = 20;

interface Route {
  readonly direction: Direction;
  readonly other: Socket;
  /** The first bytes of the connection, shared by its two routes. */
  readonly opening: { text: string };
  /** While throttled: when the bytes that have passed will have used up their time. */
  busyUntil?: number;
  timer?: NodeJS.Timeout | undefined;
}

/** A TCP proxy to a port on loopback, which can fail as networks do. */
export class FaultyProxy {
  readonly #server = createServer({ noDelay: true, allowHalfOpen: true }, (client) => this.#accept(client));
  /** Each socket, with the direction of what is read from it. */
  readonly #sockets = new Map<Socket, Route>();
  readonly #dropped = new Set<Direction>();
  #marker = "";
  #isCut = false;
  #limit: { bytesPerSecond: number; marker: string } | undefined;
  targetPort: number;
  /** Sees all bytes on their way. */
  onBytes: (bytes: Buffer, direction: Direction) => void = () => {};

  private constructor(targetPort: number) {
    this.targetPort = targetPort;
  }

  static async open(targetPort: number): Promise<FaultyProxy> {
    const proxy = new FaultyProxy(targetPort);
    await once(proxy.#server.listen(0, "127.0.0.1"), "listening");
    return proxy;
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  get address(): string {
    return `127.0.0.1:${this.port}`;
  }

  /** Heals. What was held up arrives after all, as TCP would send it again: a stream never has a hole. */
  pass(): void {
    this.#isCut = false;
    this.#dropped.clear();
    for (const socket of this.#sockets.keys()) this.#pump(socket);
  }

  /**
   * Lets nothing through, not even a close, and tells nobody. Without a direction, in both. With a `marker`, only on the
   * connections that have it in their first bytes.
   */
  drop(direction?: Direction, marker = ""): void {
    this.#marker = marker;
    for (const each of direction ? [direction] : BOTH) this.#dropped.add(each);
  }

  /** Slows each direction of each connection that has the `marker` in its first bytes. */
  throttle(bytesPerSecond: number, marker = ""): void {
    this.#limit = { bytesPerSecond, marker };
  }

  /** Closes all connections, and each new one until `pass`. */
  cut(): void {
    this.#isCut = true;
    for (const socket of this.#sockets.keys()) socket.destroy();
    this.#sockets.clear();
  }

  async close(): Promise<void> {
    this.cut();
    await new Promise((resolve) => this.#server.close(resolve));
  }

  #accept(client: Socket): void {
    if (this.#isCut) return void client.destroy();
    const target = connect({ host: "127.0.0.1", port: this.targetPort, noDelay: true, allowHalfOpen: true });
    const opening = { text: "" };
    this.#join(client, { direction: "forward", other: target, opening });
    this.#join(target, { direction: "backward", other: client, opening });
  }

  #join(socket: Socket, route: Route): void {
    this.#sockets.set(socket, route);
    for (const event of ["readable", "end", "close"]) socket.on(event, () => this.#pump(socket));
    socket.on("drain", () => this.#pump(route.other));
    socket.on("error", () => {});
  }

  #isDropped({ direction, opening }: Route): boolean {
    return this.#dropped.has(direction) && opening.text.includes(this.#marker);
  }

  #charge(socket: Socket, route: Route, bytes: number): void {
    if (!this.#limit || !route.opening.text.includes(this.#limit.marker)) return;
    const now = performance.now();
    route.busyUntil =
      Math.max(route.busyUntil ?? 0, now - BURST_MILLISECONDS) + (1000 * bytes) / this.#limit.bytesPerSecond;
    if (route.busyUntil <= now) return;
    route.timer = setTimeout(() => {
      route.timer = undefined;
      this.#pump(socket);
    }, route.busyUntil - now);
  }

  #pump(socket: Socket): void {
    const route = this.#sockets.get(socket);
    if (!route || this.#isDropped(route)) return;
    const { direction, other, opening } = route;
    for (let bytes; !this.#isDropped(route) && !route.timer && !other.writableNeedDrain && (bytes = socket.read());) {
      if (opening.text.length < OPENING_BYTES) opening.text += bytes.toString("latin1", 0, OPENING_BYTES);
      if (this.#isDropped(route)) return socket.unshift(bytes);
      this.onBytes(bytes, direction);
      if (other.writable) other.write(bytes);
      this.#charge(socket, route, bytes.length);
    }
    if (socket.readableEnded) other.end();
    if (!socket.destroyed) return;
    this.#sockets.delete(socket);
    if (socket.errored) other.destroy();
    else other.end();
  }
}
