import type { IncomingMessage, RequestListener, ServerResponse } from "node:http";
import type { HttpOptions } from "./options.ts";

/** Probes keep their usual paths too, so that a deployment need not know the prefix. */
const PROBE = /^\/(healthz|readyz)\/?(\?|$)/;

/** Puts the API under its path prefix, and adds the operator's headers and those of CORS. */
export function mount(api: RequestListener, options: HttpOptions): RequestListener {
  const { pathPrefix, corsOrigins } = options;
  const headers = Object.entries(options.headers);
  return (request, response) => {
    for (const [name, value] of headers) response.setHeader(name, value);
    if (pathPrefix !== "" && !removePrefix(request, pathPrefix)) return answerOutside(request, response, pathPrefix);
    const isAllowed = corsOrigins.length > 0 && allowOrigin(request, response, corsOrigins);
    if (isAllowed && request.method === "OPTIONS") return answerPreflight(response, options.corsMaxAgeSeconds);
    api(request, response);
  };
}

/** Returns false for a request that is not for the API. */
function removePrefix(request: IncomingMessage, prefix: string): boolean {
  const { url = "" } = request;
  const rest = url.slice(prefix.length);
  if (!url.startsWith(prefix) || !rest.startsWith("/")) return PROBE.test(url);
  request.url = rest;
  return true;
}

function answerOutside({ url = "" }: IncomingMessage, response: ServerResponse, prefix: string): void {
  const [path] = url.split("?");
  // The console needs the final slash to find its files. The address is relative, since a proxy may have changed the path.
  if (path === "/" || path === prefix) {
    const location = `.${path === "/" ? prefix : prefix.slice(prefix.lastIndexOf("/"))}/`;
    return void response.writeHead(302, { location }).end();
  }
  const refusal = { error: "Object Not Found", reason: `this broker's API is under ${prefix}/api/` };
  response.writeHead(404, { "content-type": "application/json" }).end(JSON.stringify(refusal));
}

/** Only a site that is listed by name may have the browser add a password that its user has saved. */
function allowOrigin(
  { headers: { origin } }: IncomingMessage,
  response: ServerResponse,
  allowed: readonly string[],
): boolean {
  response.setHeader("vary", "origin");
  const isListed = origin !== undefined && allowed.includes(origin);
  if (!isListed && !allowed.includes("*")) return false;
  response.setHeader("access-control-allow-origin", isListed ? origin : "*");
  if (isListed) response.setHeader("access-control-allow-credentials", "true");
  return true;
}

function answerPreflight(response: ServerResponse, maxAgeSeconds: number): void {
  response.writeHead(204, {
    "access-control-allow-methods": "GET, HEAD, PUT, POST, PATCH, DELETE",
    "access-control-allow-headers":
      "authorization, content-type, if-match, if-none-match, leveret-session, x-reason, x-requested-with",
    "access-control-max-age": String(maxAgeSeconds),
  });
  response.end();
}
