import { unescape } from "node:querystring";
import type { Permissions, ResourceKind, Right, TopicRight } from "./permissions.ts";

/** The literal pieces of a pattern, between which anything may stand. */
type Wildcard = readonly string[];

interface Scope {
  readonly right: Right;
  readonly name: Wildcard;
  readonly routingKey: Wildcard | undefined;
}

const SCOPE = /^(configure|write|read):([^/]*)\/([^/]*)(?:\/([^/]*))?$/;

/** Makes a value match only itself in a scope: a `*` or `/` in a claim must not widen it. */
export function escapeForScope(value: string): string {
  return value.replaceAll(/[%*/{}]/g, (character) => `%${character.charCodeAt(0).toString(16)}`);
}

/** What the scopes of a token allow: `RIGHT:VHOST/NAME`, or `RIGHT:VHOST/EXCHANGE/ROUTING-KEY`. Others are ignored. */
export class ScopePermissions implements Permissions {
  readonly #scopes: Scope[] = [];

  constructor(scopes: readonly string[], vhostName: string) {
    const read = (pattern: string): Wildcard =>
      piecesOf(pattern.replaceAll("{vhost}", () => escapeForScope(vhostName)));
    for (const scope of scopes) {
      const [, right, vhost, name, routingKey] = SCOPE.exec(scope) ?? [];
      if (right === undefined || !matches(read(vhost!), vhostName)) continue;
      this.#scopes.push({
        right: right as Right,
        name: read(name!),
        routingKey: routingKey === undefined ? undefined : read(routingKey),
      });
    }
  }

  mayEnter(): boolean {
    return this.#scopes.length > 0;
  }

  allows(right: Right, _kind: ResourceKind, name: string): boolean {
    return this.#scopes.some((scope) => scope.right === right && matches(scope.name, name));
  }

  /** A stored user may use every topic unless a permission restricts it. A token may use only those that a scope names. */
  allowsTopic(right: TopicRight, exchange: string, key: string | undefined): boolean {
    return this.#scopes.some(({ right: given, name, routingKey }) => {
      if (given !== right || routingKey === undefined || !matches(name, exchange)) return false;
      return key === undefined ? routingKey.length > 1 && routingKey.join("") === "" : matches(routingKey, key);
    });
  }
}

export function matchesPattern(pattern: string, text: string): boolean {
  return matches(piecesOf(pattern), text);
}

function piecesOf(pattern: string): Wildcard {
  return pattern.split("*").map((piece) => unescape(piece));
}

/**
 * As in RabbitMQ, a star ends where the piece after it first occurs, so `q*n` matches `q-an` but not `q-ann`. Trying
 * later places too would give a token more rights here than there.
 */
function matches(pieces: Wildcard, text: string): boolean {
  const first = pieces[0]!;
  if (!text.startsWith(first)) return false;
  let position = first.length;
  for (let index = 1; index < pieces.length; index++) {
    position = text.indexOf(pieces[index]!, position);
    if (position < 0) return false;
    position += pieces[index]!.length;
  }
  return position === text.length || (pieces.length > 1 && pieces.at(-1) === "");
}
