import { randomBytes } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { parse, serialize } from "hono/utils/cookie";
import type { Tokens } from "../../access/oauth2/code-flow.ts";
import { type Principal, refresh } from "../../access/principal.ts";
import type { Catalog } from "../../catalog/catalog.ts";
import type { StoredSession } from "../../catalog/definitions.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { LoginJson, LogoutJson } from "./answers.ts";
import type { HttpParts } from "./app.ts";
import { badRequest, HttpError } from "./errors.ts";
import type { HttpOptions } from "./options.ts";
import { showWhoami } from "./requester.ts";
import { done, type Route, route } from "./route.ts";
import { SessionSecrets } from "./sessions/secrets.ts";
import type { SessionStore } from "./sessions/store.ts";

const KEY_HEADER = "leveret-session";

/** A token is renewed this long before it expires. */
const RENEWAL_MILLISECONDS = 10_000;

/** What a session that began at an OAuth 2 provider keeps of that login. `root` is the console's address. */
export interface ProviderLogin {
  readonly provider: string;
  readonly root: string;
  readonly tokens: Tokens;
}

export interface Providers {
  /** Logs in with a new token. */
  renew(request: IncomingMessage, login: ProviderLogin): Promise<Pick<Session, "user" | "login">>;
  logoutUrl(login: ProviderLogin): Promise<string | undefined>;
}

/** The part of a session that is stored encrypted. */
interface Session {
  readonly user: Principal;
  readonly login: ProviderLogin | undefined;
  /** Set if the user logged in with a stored password. */
  readonly passwordHash: string | undefined;
}

/**
 * The sessions of browsers. Each takes a cookie, which scripts cannot read, and a key in a header. The cookie alone
 * would not do, because browsers send it to every port of the host, whoever listens there.
 *
 * The broker stores neither, and what it stores cannot be read without both. A session is valid until it or its token
 * expires and cannot be renewed, or its user is deleted or given a new password.
 */
export class BrowserSessions {
  readonly #catalog: Catalog;
  readonly #clock: Clock;
  readonly #options: HttpOptions;
  readonly #takesOnlyTokens: boolean;
  readonly #providers: Providers;
  readonly #store: SessionStore;
  /** By the session's id. Requests that come together share one renewal. */
  readonly #renewals = new Map<string, Promise<void>>();

  constructor({ broker, options, auth, sessionStore }: HttpParts, providers: Providers) {
    this.#catalog = broker.context.catalog;
    this.#clock = broker.context.turn.clock;
    this.#options = options;
    this.#takesOnlyTokens = auth?.disablesBasicAuth === true;
    this.#providers = providers;
    this.#store = sessionStore;
  }

  /** Returns nothing for a request that claims no session, and refuses one whose session has ended. */
  async principalOf(request: IncomingMessage): Promise<Principal | undefined> {
    if (!(KEY_HEADER in request.headers)) return undefined;
    const secrets = secretsOf(request);
    await this.#renewIfDue(secrets, request);
    const session = this.#open(secrets, await this.#store.find(secrets.id));
    if (session && this.#isLive(session)) return session.user;
    if (session) await this.#store.remove(secrets.id);
    throw new HttpError(401, "not_authorized", "The session has ended");
  }

  routes(): Route[] {
    return [
      route({
        method: "POST",
        paths: ["login"],
        role: "management",
        summary: "Begin a session. Later requests send its cookie, and its `key` in the header Leveret-Session",
        handle: ({ request, requester }) => this.begin(request, requester.user),
      }),
      route({
        method: "POST",
        paths: ["logout"],
        role: "management",
        summary: "End the session",
        status: 204,
        handle: async ({ request }) => {
          const secrets = secretsOf(request);
          const login = this.#open(secrets, await this.#store.find(secrets.id))?.login;
          await this.#store.remove(secrets.id);
          const headers = cookieHeader(request, "", 0);
          const url = login && (await this.#providers.logoutUrl(login));
          return url ? Response.json({ url } satisfies LogoutJson, { headers }) : done(204, headers);
        },
      }),
    ];
  }

  async begin(request: IncomingMessage, user: Principal, login?: ProviderLogin): Promise<Response> {
    if (KEY_HEADER in request.headers) throw badRequest("a session cannot renew itself: log in with the password");
    const cookie = randomBytes(32).toString("base64url");
    const key = randomBytes(32).toString("base64url");
    const secrets = new SessionSecrets(cookie, key);
    await this.#store.add(secrets.id, {
      user: user.name,
      endsAt: this.#clock.now() + this.#options.sessionSeconds * 1000,
      sealed: secrets.seal({ user, login, passwordHash: this.#passwordHashOf(user) } satisfies Session),
    });
    const headers = cookieHeader(request, cookie, this.#options.sessionSeconds);
    return Response.json({ ...showWhoami(user), key } satisfies LoginJson, { headers });
  }

  #open(secrets: SessionSecrets, stored: StoredSession | undefined): (Session & { stored: StoredSession }) | undefined {
    if (!stored || this.#clock.now() >= stored.endsAt) return undefined;
    return { ...(secrets.unseal(stored.sealed) as Session), stored };
  }

  async #renewIfDue(secrets: SessionSecrets, request: IncomingMessage): Promise<void> {
    const { id } = secrets;
    const found = this.#open(secrets, this.#store.get(id));
    if (found?.login?.tokens.refreshToken === undefined) return;
    const { stored, login, user } = found;
    if (this.#clock.now() < (user.expiresAt ?? Infinity) - RENEWAL_MILLISECONDS) return;
    const renew = async (): Promise<void> => {
      if (!(await this.#store.claimRenewal(id, stored))) return;
      // A refusal has been logged. The session then ends with the token that it has.
      const next = await this.#providers.renew(request, login).catch(() => undefined);
      const sealed = next?.user.name === user.name ? secrets.seal(next) : stored.sealed;
      await this.#store.replace(id, { ...stored, sealed, renewingUntil: undefined });
    };
    if (!this.#renewals.has(id)) this.#renewals.set(id, renew());
    await this.#renewals.get(id)!.finally(() => this.#renewals.delete(id));
  }

  #isLive({ user, passwordHash }: Session): boolean {
    if (this.#takesOnlyTokens && user.backend !== "oauth2") return false;
    return refresh(user, this.#catalog, this.#clock.now()) !== undefined && this.#passwordHashOf(user) === passwordHash;
  }

  #passwordHashOf({ name, backend }: Principal): string | undefined {
    return backend === "internal" ? this.#catalog.get("user", name)?.passwordHash : undefined;
  }
}

/** The name includes the port, so that brokers on one host do not replace each other's cookies. */
function cookieName({ headers }: IncomingMessage): string {
  return `leveret${/:(\d+)$/.exec(headers.host ?? "")?.[1] ?? ""}`;
}

/**
 * It names no path, so the browser takes the folder of the request as it sees it, whatever prefix a proxy has added or
 * removed. Every route that sets the cookie must therefore lie directly in `/api/`.
 */
function cookieHeader(request: IncomingMessage, value: string, maxAge: number): Record<string, string> {
  const secure = "encrypted" in request.socket || request.headers.origin?.startsWith("https:") === true;
  const options = { httpOnly: true, sameSite: "Strict", maxAge, secure } as const;
  return { "set-cookie": serialize(cookieName(request), value, options) };
}

function secretsOf(request: IncomingMessage): SessionSecrets {
  const name = cookieName(request);
  return new SessionSecrets(parse(request.headers.cookie ?? "", name)[name] ?? "", String(request.headers[KEY_HEADER]));
}
