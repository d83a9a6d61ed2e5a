import type { RequestListener, Server } from "node:http";
import type { Bridges } from "../bridges/bridges.ts";
import type { Administrator } from "../cluster/administration/administrator.ts";
import type { HttpParts } from "../gateways/http/app.ts";
import { mount } from "../gateways/http/mounting.ts";
import { LocalObserver } from "../gateways/http/observation/local-observer.ts";
import { DEFAULT_HTTP_OPTIONS } from "../gateways/http/options.ts";
import { SessionStore } from "../gateways/http/sessions/store.ts";
import type { InputBudget } from "../sockets/input-budget.ts";
import { HANDSHAKE_MILLISECONDS } from "../sockets/listener.ts";
import type { Core } from "./core.ts";
import { HostProbe } from "./http-host.ts";
import type { PeerObservers } from "./http-peers.ts";
import type { Listeners } from "./listeners.ts";
import type { ResourceMonitor } from "./resource-monitor.ts";
import type { Settings } from "./settings.ts";
import { VERSION } from "./version.ts";

/** Node's own limit. */
const MAX_HEADER_BYTES = 16_384;

/**
 * The management API and the metrics. Until the first request, only the sockets and the sampling of figures are loaded.
 */
export class HttpService {
  readonly #core: Core;
  readonly #settings: Settings;
  readonly #listeners: Listeners;
  readonly #inputBudget: InputBudget;
  readonly #probe: HostProbe;
  readonly #observer: LocalObserver;
  #peers: PeerObservers | undefined;
  #administrator: Administrator | undefined;

  constructor(core: Core, monitor: ResourceMonitor, listeners: Listeners, settings: Settings) {
    this.#core = core;
    this.#settings = settings;
    this.#listeners = listeners;
    this.#inputBudget = monitor.inputBudget;
    this.#probe = new HostProbe(core, monitor, listeners.budget, settings.dataDir);
    this.#observer = new LocalObserver(core.broker, () => this.#probe.describe(listeners.describe()));
  }

  async listen(bridges: Bridges): Promise<void> {
    const { broker, browser, multiNode, pool } = this.#core;
    if (multiNode) {
      this.#peers = new (await import("./http-peers.ts")).PeerObservers(multiNode, this.#observer);
      this.#administrator = new (await import("../cluster/administration/administrator.ts")).Administrator(multiNode);
    }
    const parts: HttpParts = {
      broker,
      browser,
      bridges,
      backups: this.#core.backups,
      inputBudget: this.#inputBudget,
      pool,
      observers: () => this.#peers?.all() ?? [this.#observer],
      sessionStore: new SessionStore(broker),
      administration: this.#administrator,
      allowedHosts: this.#settings.httpAllowedHosts,
      options: { ...DEFAULT_HTTP_OPTIONS, ...this.#settings.httpOptions },
      auth: this.#settings.auth,
      version: VERSION,
    };
    const api = this.#onFirstRequest(async () => (await import("../gateways/http/api.ts")).createApi(parts));
    const metrics = this.#onFirstRequest(async () =>
      (await import("../gateways/http/metrics/endpoints.ts")).createMetrics(parts, this.#settings.perObjectMetrics),
    );
    const { tokenRoomBytes } = broker.apiLogins;
    await this.#listeners.open(["http", "https"], {
      createHttp: () => createHttpServer(mount(api, parts.options), tokenRoomBytes),
    });
    await this.#listeners.open(["metrics", "metrics+ssl"], {
      createHttp: () => createHttpServer(metrics, tokenRoomBytes),
    });
  }

  stop(): void {
    this.#observer.stop();
    this.#probe.stop();
    this.#peers?.stop();
    this.#administrator?.stop();
  }

  #onFirstRequest(load: () => Promise<RequestListener>): RequestListener {
    let loading: Promise<RequestListener> | undefined;
    return (request, response) => {
      (loading ??= load())
        .then((handle) => handle(request, response))
        .catch((error: unknown) => {
          this.#core.broker.context.logger.error({ error }, "an HTTP request failed");
          response.destroy();
        });
    };
  }
}

async function createHttpServer(handler: RequestListener, tokenRoomBytes: number): Promise<Server> {
  const { createServer } = await import("node:http");
  const timeouts = { headersTimeout: HANDSHAKE_MILLISECONDS, connectionsCheckingInterval: HANDSHAKE_MILLISECONDS };
  const maxHeaderSize = MAX_HEADER_BYTES + tokenRoomBytes;
  // A client that stops reading would otherwise keep its socket, and a long list, for ever.
  return createServer({ ...timeouts, maxHeaderSize }, handler).setTimeout(12 * HANDSHAKE_MILLISECONDS);
}
