import type { IncomingMessage } from "node:http";
import { isIP } from "node:net";
import { hostname } from "node:os";
import { HttpError } from "./errors.ts";

/** Nobody can register a name under these in the public DNS. */
const PRIVATE_NAME = /^[^.]*$|\.(?:localhost|local|internal|svc)$/;

/** Keeps pages on other sites from acting through a visitor's browser. */
export class SiteGuard {
  readonly #allowedHosts: ReadonlySet<string>;

  constructor(allowedHosts: readonly string[]) {
    this.#allowedHosts = new Set([hostname(), ...allowedHosts].map((name) => name.toLowerCase()));
  }

  /**
   * Guards against CSRF: a browser adds saved credentials to any site's request, but names that site in its headers.
   */
  refuseCrossSite({ headers }: IncomingMessage): void {
    const { "sec-fetch-site": site, origin, host } = headers;
    const isOwn = site ? site === "same-origin" || site === "none" : origin === undefined || isOriginOf(origin, host);
    if (!isOwn) throw new HttpError(403, "forbidden", "requests from pages on other sites are refused");
  }

  /**
   * Guards against DNS rebinding: the owner of a name points it at this broker, so that the browser takes their page for
   * the broker's own. Such a page has no credentials, so this matters only where none are needed, or all know them.
   */
  refuseForeignName({ headers, socket }: IncomingMessage): void {
    const name = (headers.host ?? "").toLowerCase().replace(/:\d*$/, "");
    const isAddress = isIP(name.replace(/^\[(.*)\]$/, "$1")) !== 0;
    if (isAddress || "encrypted" in socket || PRIVATE_NAME.test(name) || this.#allowedHosts.has(name)) return;
    throw new HttpError(
      403,
      "forbidden",
      `'${name}' is not a known name of this broker: add it to --http-allowed-hosts`,
    );
  }
}

function isOriginOf(origin: string, host: string | undefined): boolean {
  return URL.canParse(origin) && new URL(origin).host === host?.toLowerCase();
}
