import type { IncomingMessage } from "node:http";
import { Access } from "../../access/access.ts";
import type { UserDefinition } from "../../catalog/definitions.ts";
import type { Broker } from "../../session/broker.ts";
import { isLocalClient } from "../../sockets/locality.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import { HttpError, LoginError, notAuthorised } from "./errors.ts";
import type { SiteGuard } from "./site-guard.ts";

export type Role = "management" | "policymaker" | "monitoring" | "administrator";

const TAGS_FOR: Record<Role, readonly string[]> = {
  management: ["management", "policymaker", "monitoring", "administrator"],
  policymaker: ["policymaker", "administrator"],
  monitoring: ["monitoring", "administrator"],
  administrator: ["administrator"],
};

/** The user behind one request, as the catalog had them at its login, and what that user may do. */
export class Requester {
  readonly user: UserDefinition;

  constructor(user: UserDefinition) {
    this.user = user;
  }

  is(role: Role): boolean {
    return TAGS_FOR[role].some((tag) => this.user.tags.includes(tag));
  }

  require(role: Role): void {
    if (!this.is(role)) throw notAuthorised(`Not ${role === "monitoring" ? "monitor" : role} user`);
  }

  /** Whether the user may act in the vhost. The monitoring tag alone only lets them look: see `mayMonitor`. */
  mayUse(vhost: VirtualHost): boolean {
    return this.is("administrator") || new Access(this.user, vhost).mayEnter;
  }

  mayMonitor(vhost: VirtualHost): boolean {
    return this.is("monitoring") || this.mayUse(vhost);
  }

  /** Queues, exchanges and messages take the same permissions as in AMQP, even of an administrator. */
  enter(vhost: VirtualHost): Access {
    const access = new Access(this.user, vhost);
    if (!access.mayEnter) throw notAuthorised("User not authorised to access virtual host");
    return access;
  }
}

/**
 * Authenticates a request. `sessionUser` is the user of a browser session, who needs no password now, but must still
 * connect from an address that the user is allowed.
 */
export async function logIn(
  broker: Broker,
  guard: SiteGuard,
  request: IncomingMessage,
  sessionUser?: string,
): Promise<Requester> {
  const { headers, socket } = request;
  const { settings, logger } = broker.context;
  const credentials = Buffer.from(/^Basic +(\S+)$/i.exec(headers.authorization ?? "")?.[1] ?? "", "base64");
  const colon = credentials.indexOf(":");
  if (colon < 0 && sessionUser === undefined)
    throw new HttpError(401, "not_authorized", "Log in with basic authentication");

  const userName = sessionUser ?? credentials.toString("utf8", 0, colon);
  const password = sessionUser === undefined ? credentials.subarray(colon + 1) : undefined;
  const isWellKnown = userName === "guest" || password?.toString() === "guest";
  if (isWellKnown || settings.loopbackUsers.includes(userName)) guard.refuseForeignName(request);
  const address = socket.remoteAddress ?? "";
  const login = { userName, password, address, isLocal: isLocalClient(address, headers) };
  const result = await broker.logins.attempt(login);
  if (typeof result !== "string") return new Requester(result);
  logger.warn({ peer: address, user: broker.logins.nameForLog(login), reason: result }, "HTTP login refused");
  throw new LoginError();
}
