import type { IncomingMessage } from "node:http";
import * as v from "valibot";
import { CodeFlow, type Tokens } from "../../access/oauth2/code-flow.ts";
import type { Principal } from "../../access/principal.ts";
import type { Broker } from "../../session/broker.ts";
import type { AuthorizationJson, LoginOptionsJson } from "./answers.ts";
import type { App, HttpParts } from "./app.ts";
import { readBody } from "./body.ts";
import type { BrowserSessions, ProviderLogin, Providers } from "./browser-sessions.ts";
import { badRequest, found, unavailable } from "./errors.ts";
import { RequestInput } from "./request-input.ts";
import { logInWith } from "./requester.ts";
import type { RouteDescription } from "./route.ts";
import type { SiteGuard } from "./site-guard.ts";

const MAX_BODY_BYTES = 16_384;

/** `prefix` is the console's path as the browser sees it, which a proxy may have changed. */
const beginSchema = v.object({
  provider: v.string(),
  prefix: v.optional(v.pipe(v.string(), v.regex(/^(?:\/[^/?#\\\s]+)*$/, "it must be a path, without a final slash"))),
});
const finishSchema = v.object({ ...beginSchema.entries, code: v.string(), verifier: v.string() });

// oxfmt-ignore
export const PROVIDER_LOGIN_ROUTES: readonly RouteDescription[] = [
  { method: "GET", paths: ["login/options"], summary: "List the ways to log in to the console" },
  { method: "POST", paths: ["login/authorize"], body: beginSchema, summary: "Get the address of an OAuth 2 provider's login, with a state and a verifier. Needs the header Origin" },
  { method: "POST", paths: ["login-code"], body: finishSchema, summary: "Begin a session with the provider's code. Needs the header Origin" },
];

/** The OAuth 2 providers at which the console can log in. */
export class ConsoleProviders implements Providers {
  readonly flows: readonly CodeFlow[];
  readonly #broker: Broker;

  constructor({ broker, auth }: HttpParts) {
    this.#broker = broker;
    this.flows = (auth?.oauth2 ?? []).flatMap((server) => (server.console ? new CodeFlow(server, server.console) : []));
  }

  flowOf(id: string): CodeFlow | undefined {
    return this.flows.find((flow) => flow.id === id);
  }

  async admit(request: IncomingMessage, { accessToken }: Tokens): Promise<Principal> {
    const requester = await logInWith(this.#broker, request, { userName: "", password: Buffer.from(accessToken) });
    requester.require("management");
    return requester.user;
  }

  async renew(request: IncomingMessage, login: ProviderLogin): ReturnType<Providers["renew"]> {
    const tokens = await found(this.flowOf(login.provider)).refresh(login.root, login.tokens).catch(this.failed);
    return { user: await this.admit(request, tokens), login: { ...login, tokens } };
  }

  async logoutUrl({ provider, root, tokens }: ProviderLogin): Promise<string | undefined> {
    return this.flowOf(provider)?.logoutUrl(root, tokens);
  }

  readonly failed = ({ message: reason }: Error): never => {
    this.#broker.context.logger.warn({ reason }, "a login at the identity provider failed");
    throw unavailable("The identity provider did not complete the login. The broker's log says why.");
  };
}

/**
 * The console's login at an OAuth 2 provider. These routes come before any login. The broker redeems the code itself and
 * keeps the tokens, so neither they nor the client's secret are ever within reach of a script.
 */
export function addProviderLogin(
  app: App,
  http: HttpParts,
  guard: SiteGuard,
  providers: ConsoleProviders,
  sessions: BrowserSessions,
): void {
  const { auth, inputBudget, pool } = http;
  const { flows, failed } = providers;

  async function read<Body extends v.InferOutput<typeof beginSchema>>(
    request: IncomingMessage,
    schema: v.GenericSchema<unknown, Body>,
  ) {
    guard.refuseCrossSite(request);
    const { origin } = request.headers;
    if (origin === undefined || !URL.canParse(origin)) throw badRequest("this request needs the header Origin");
    const input = new RequestInput(request, inputBudget, pool);
    const body = await readBody(input, schema, { maxBodyBytes: MAX_BODY_BYTES }).finally(() => input.close());
    return {
      body,
      root: origin + (body.prefix ?? http.options.pathPrefix),
      flow: found(providers.flowOf(body.provider)),
    };
  }

  app.get("/api/login/options", () =>
    Response.json({
      password: !auth?.disablesBasicAuth && (flows.length === 0 || auth?.consoleOffersPassword === true),
      providers: flows.map(({ id, label }) => ({ id, label })),
    } satisfies LoginOptionsJson),
  );
  app.post("/api/login/authorize", async ({ env }) => {
    const { flow, root } = await read(env.incoming, beginSchema);
    return Response.json((await flow.begin(root).catch(failed)) satisfies AuthorizationJson);
  });
  app.post("/api/login-code", async ({ env: { incoming } }) => {
    const { flow, root, body } = await read(incoming, finishSchema);
    const tokens = await flow.redeem(root, body.code, body.verifier).catch(failed);
    return sessions.begin(incoming, await providers.admit(incoming, tokens), { provider: flow.id, root, tokens });
  });
}
