import { BrokerError } from "../runtime/broker-error.ts";
import type { InputBudget } from "../sockets/input-budget.ts";
import { type Link, Listener, type ListenerOptions, type SocketBudget } from "../sockets/listener.ts";
import type { Core } from "./core.ts";
import type { Settings } from "./settings.ts";
import { StartupError } from "./startup-error.ts";

/** How long clients get to answer the close when the node stops. */
const GRACE_MILLISECONDS = 1000;

interface BoundPort extends Pick<ListenerOptions, "host" | "port" | "tls"> {
  readonly protocol: string;
}

/** The open ports of a node. Those for clients share one limit on sockets and one on buffered input. */
export class Listeners {
  readonly ports = new Map<string, number>();
  readonly bound: BoundPort[] = [];
  readonly #core: Core;
  readonly #shared: Omit<ListenerOptions, "port" | "tls" | "accept">;
  readonly #addresses: Settings["addresses"];
  readonly #open: Listener[] = [];

  constructor(core: Core, settings: Settings, descriptors: number, inputBudget: InputBudget) {
    const { turn, logger } = core.broker.context;
    const budget = { limit: Math.min(settings.maxConnections, descriptors), used: 0 };
    this.#core = core;
    this.#addresses = settings.addresses;
    this.#shared = { host: settings.bind, turn, logger, pool: core.pool, budget, inputBudget };
  }

  get budget(): SocketBudget {
    return this.#shared.budget;
  }

  /** `setting` is how a user chooses another port. */
  async open(
    protocol: string,
    setting: string,
    options: Pick<ListenerOptions, "port" | "tls" | "accept" | "server" | "isStream" | "tellsRefusals">,
  ): Promise<void> {
    const host = this.#addresses[protocol] ?? this.#shared.host;
    const accept = options.accept && ((link: Link): void => this.#admit(link, options.accept!));
    const listener = await Listener.open({ ...this.#shared, host, ...options, accept }).catch(
      (error: NodeJS.ErrnoException) => {
        const cures: Record<string, string> = {
          EADDRINUSE: `port ${options.port} on ${host} is in use: stop what uses it, or choose another with ${setting}`,
          EACCES: `this user may not listen on port ${options.port}: choose one above 1023 with ${setting}`,
        };
        const isAddress = error.syscall === "listen" || error.syscall === "getaddrinfo";
        const cure = isAddress ? "give --bind an address of this machine" : "check its key and certificate";
        const fallback = `cannot listen for ${protocol} on ${host} (${error.message}): ${cure}`;
        throw new StartupError(cures[error.code ?? ""] ?? fallback, { cause: error });
      },
    );
    this.#open.push(listener);
    this.ports.set(protocol, listener.port);
    this.bound.push({ protocol, host, port: listener.port, tls: options.tls });
  }

  /** Confirms what is on its way to the disk, and then tells every client that the broker is stopping. */
  async close(): Promise<void> {
    const { broker, store } = this.#core;
    for (const listener of this.#open) listener.stopAccepting();
    await broker.context.cluster.leave?.();
    broker.context.turn.finish();
    await store.barrier().outcome();
    broker.beginClosing();
    const reason = new BrokerError("disconnect", "broker forced connection closure with reason 'shutdown'");
    for (const client of broker.clients) client.transport.fail(reason);
    await Promise.all(this.#open.map((listener) => listener.close(GRACE_MILLISECONDS)));
  }

  /**
   * While the node is fenced, a new client's input is held back and not refused: most fences are lifted in a moment.
   */
  #admit(link: Link, accept: (link: Link) => void): void {
    const { fence } = this.#core.broker.context;
    if (fence.isRaised) {
      link.inbox.hold();
      void fence.settled().then(() => link.inbox.release());
    }
    accept(link);
  }
}
