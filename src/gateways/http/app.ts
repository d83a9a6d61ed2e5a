import type { RequestListener, ServerResponse } from "node:http";
import { getRequestListener, type HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { Hono } from "hono";
import type { AuthSettings } from "../../access/settings.ts";
import type { Bridges } from "../../bridges/bridges.ts";
import type { BlockPool } from "../../bytes/block-pool.ts";
import type { Administration } from "../../management/administration.ts";
import type { Backups } from "../../management/backup/backups.ts";
import type { Browser } from "../../management/browsing/browser.ts";
import { stringifyExactly } from "../../protocols/amqp091/exact-json.ts";
import type { Broker } from "../../session/broker.ts";
import type { InputBudget } from "../../sockets/input-budget.ts";
import { asHttpError, found, HttpError, LoginError, unavailable } from "./errors.ts";
import type { Observer } from "./observation/observer.ts";
import type { HttpOptions } from "./options.ts";
import { addProbes } from "./probes.ts";
import type { SessionStore } from "./sessions/store.ts";

export interface HttpParts {
  readonly broker: Broker;
  readonly browser: Browser;
  readonly bridges: Bridges;
  readonly backups: Backups;
  readonly inputBudget: InputBudget;
  readonly pool: BlockPool;
  /** One for each node of the cluster, this node's first. */
  readonly observers: () => readonly Observer[];
  /** It is there before the first request, since other nodes tell it of logouts. */
  readonly sessionStore: SessionStore;
  /** Set in a cluster. */
  readonly administration: Administration | undefined;
  /** The names under which the broker is reached, besides addresses and private names. */
  readonly allowedHosts: readonly string[];
  readonly options: HttpOptions;
  readonly auth?: AuthSettings | undefined;
  readonly version: string;
}

export type App = Hono<{ Bindings: HttpBindings }>;

// If the program that embeds the broker also uses Hono, this marker is Hono's lightweight `Response`, which Hono would
// send as a second answer. Reading its body turns it into a real `Response`, which is recognised as already sent.
// oxlint-disable-next-line typescript/no-meaningless-void-operator
void RESPONSE_ALREADY_SENT.body;

/** Writes straight to Node's response, since building a `Response` would be a quarter of a small request's cost. */
export function sendJson(response: ServerResponse, value: object): Response {
  response.setHeader("content-type", "application/json").end(stringifyExactly(value));
  return RESPONSE_ALREADY_SENT;
}

/** What the API and the metrics have in common: every refusal is JSON. */
export function createListener(broker: Broker, addRoutes: (app: App) => void): RequestListener {
  const { context } = broker;
  const app: App = new Hono({ strict: false });
  addProbes(app, broker);
  addRoutes(app);
  app.notFound(() => found<Response>(undefined));
  app.onError((thrown, { req, env }) => {
    let refusal = asHttpError(thrown);
    if (!refusal && env.incoming.socket.destroyed) refusal = unavailable("the connection has closed");
    if (!refusal) context.logger.error({ method: req.method, path: req.path, error: thrown }, "an HTTP request failed");
    const { status, error, message, extra } = refusal ?? new HttpError(500, "internal_error", "see the broker's log");
    // The console has its own login form, and sends `x-requested-with` so that the browser shows no password dialogue.
    const asksForLogin = status === 401 && req.header("x-requested-with") === undefined;
    const headers: Record<string, string> = asksForLogin ? { "www-authenticate": 'Basic realm="Leveret"' } : {};
    if (refusal instanceof LoginError) headers.connection = "close";
    return Response.json({ error, reason: message, ...extra }, { status, headers });
  });

  // The broker may be embedded in another program, so Hono must not replace the global `Request` and `Response`.
  const listener = getRequestListener(app.fetch, { overrideGlobalObjects: false, hostname: "localhost" });
  return (request, response) => {
    response.setHeader("cache-control", "no-store").setHeader("x-content-type-options", "nosniff");
    void listener(request, response);
  };
}
