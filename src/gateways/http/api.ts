import type { IncomingMessage, RequestListener } from "node:http";
import type { HttpBindings } from "@hono/node-server";
import { whenDecided } from "../../access/undecided.ts";
import { FENCED_REASON } from "../../vhost/fence.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import { createListener, type HttpParts } from "./app.ts";
import { readBody } from "./body.ts";
import { BrowserSessions } from "./browser-sessions.ts";
import { addConsole } from "./console.ts";
import { badRequest, found, HttpError, notAuthorised, unavailable } from "./errors.ts";
import { send } from "./listing.ts";
import { ClusterObserver } from "./observation/cluster-observer.ts";
import { addProviderLogin, ConsoleProviders } from "./provider-login.ts";
import { RequestInput } from "./request-input.ts";
import { logIn } from "./requester.ts";
import { limitBody, refuseIfRestricted } from "./restrictions.ts";
import { type ApiCall, audit, byName, type Route } from "./route.ts";
import { allRoutes } from "./routes/all.ts";
import { SiteGuard } from "./site-guard.ts";

/** The longest name that AMQP can carry. The `:key` in a binding's path is exempt, because encoding lengthens it. */
const MAX_NAME_BYTES = 255;

/** RabbitMQ's management API. Every request passes through `admit`, which logs its user in and checks their rights. */
export function createApi(http: HttpParts): RequestListener {
  const { broker, browser, observers, administration, allowedHosts, version, inputBudget, pool } = http;
  const { catalog, fence, logger, turn } = broker.context;
  const guard = new SiteGuard(allowedHosts, http.options.corsOrigins);
  const shared = {
    broker,
    browser,
    backups: http.backups,
    bridges: http.bridges,
    catalog,
    administration,
    clock: turn.clock,
    options: http.options,
    clusterObserver: new ClusterObserver(observers, turn.clock, logger),
  };
  const providers = new ConsoleProviders(http);
  const sessions = new BrowserSessions(http, providers);

  function refuseIfFenced(): void {
    if (fence.isRaised) throw unavailable(FENCED_REASON);
  }

  async function admit(route: Route, request: IncomingMessage, vhostName: string | undefined) {
    guard.refuseCrossSite(request);
    refuseIfFenced();
    if (http.auth?.disablesBasicAuth && /^Basic /i.test(request.headers.authorization ?? ""))
      throw new HttpError(401, "not_authorized", "Basic authentication is turned off: send a bearer token");
    const requester = await logIn(broker, guard, request, await sessions.principalOf(request));
    // A throttled login takes seconds, in which the node may have been fenced.
    refuseIfFenced();
    requester.require(route.role);
    const isMonitoring = route.method === "GET" && route.role !== "policymaker";
    const isAllowed = (vhost: VirtualHost): boolean =>
      isMonitoring ? requester.mayMonitor(vhost) : requester.mayUse(vhost);
    if (vhostName === undefined) return { requester, listVhosts: () => byName(broker.vhosts.filter(isAllowed)) };
    if (route.missingVhost && !broker.findVhost(vhostName)) throw route.missingVhost();
    const vhost = found(broker.findVhost(vhostName));
    if (!(await whenDecided(() => isAllowed(vhost)))) throw notAuthorised("User not authorised to access virtual host");
    if (vhost.isClosed) throw unavailable("the broker is stopping");
    return { requester, vhost, listVhosts: () => [vhost] };
  }

  async function serve(
    route: Route,
    bindings: HttpBindings,
    input: RequestInput,
    url: string,
    parts: Record<string, string>,
  ) {
    const { incoming: request, outgoing: response } = bindings;
    if (fence.isRaised) await fence.settled();
    let admitted = await admit(route, request, parts.vhost);
    refuseIfRestricted(http.options, route, parts);
    if (Object.entries(parts).some(([name, part]) => name !== "key" && Buffer.byteLength(part) > MAX_NAME_BYTES)) {
      throw badRequest(`a name may have at most ${MAX_NAME_BYTES} bytes`);
    }
    // AMQP removes line breaks from names, so no client could reach a queue or exchange that was declared with one.
    if (route.method === "PUT" && /[\r\n]/.test(parts.name ?? "")) throw badRequest("a name may not hold a line break");
    const body = route.body && (await readBody(input, route.body, route));
    // Reading a body can take minutes, in which the user may have lost a right, so check again.
    if (route.body) admitted = await admit(route, request, parts.vhost);
    const query = new URL(url).searchParams;
    const call: ApiCall = {
      requester: admitted.requester,
      vhost: admitted.vhost!,
      // Listed only on demand: there can be thousands of vhosts, and most routes do not need them.
      get vhosts() {
        return admitted.listVhosts();
      },
      request,
      input,
      response,
      body,
      query,
      flag: (name) => readFlag(query, name),
      part: (name) => parts[name]!,
      optionalPart: (name) => parts[name],
      ...shared,
    };
    const answer = await whenDecided(() => route.handle(call));
    if (route.event) audit(call, route.event, parts);
    return answer instanceof Response ? answer : send(call, answer);
  }

  return createListener(broker, (app) => {
    addConsole(app, http.options);
    addProviderLogin(app, http, guard, providers, sessions);
    const routes = allRoutes(version, sessions.routes()).map((route) => limitBody(route, http.options));
    for (const route of routes) {
      const paths = route.paths.map((path) => `/api/${path}`);
      app.on(route.method, paths, ({ req, env }) => {
        const input = new RequestInput(env.incoming, inputBudget, pool);
        return serve(route, env, input, req.url, req.param()).finally(() => input.close());
      });
    }
    for (const path of new Set(routes.flatMap(({ paths }) => paths))) {
      const allow = routes.filter(({ paths }) => paths.includes(path)).map(({ method }) => method);
      app.all(`/api/${path}`, ({ env }) => {
        env.outgoing.setHeader("allow", allow.join(", "));
        throw new HttpError(405, "method_not_allowed", `this path takes ${allow.join(", ")}`);
      });
    }
  });
}

/** A flag such as `dry_run` guards against harm, so a value that is not understood must not count as false. */
function readFlag(query: URLSearchParams, name: string): boolean {
  const value = query.get(name)?.toLowerCase() ?? "false";
  if (value !== "true" && value !== "false") throw badRequest(`${name} must be true or false`);
  return value === "true";
}
