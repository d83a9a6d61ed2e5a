import type { Principal } from "../principal.ts";
import { escapeForScope, matchesPattern } from "../scopes.ts";
import type { ResourceServerSettings } from "../settings.ts";

const MAX_SCOPES = 2048;
const RIGHTS = ["configure", "write", "read"];
const TAGS = ["management", "monitoring", "policymaker", "administrator"];

export type Claims = Readonly<Record<string, unknown>>;

/** Reads the name, tags and permissions from the claims of a verified token. Throws if it has too many scopes. */
export function principalFrom(claims: Claims, server: ResourceServerSettings, expiresAt: number): Principal {
  const prefix = server.scopePrefix ?? `${server.id}.`;
  const all = [...new Set(gatherScopes(claims, server))];
  const own = all.filter((scope) => scope.startsWith(prefix)).map((scope) => scope.slice(prefix.length));
  if (own.length > MAX_SCOPES) throw new Error(`the token has ${own.length} scopes, and the limit is ${MAX_SCOPES}`);
  const names = (server.nameClaims ?? ["sub", "client_id"]).map((claim) => claims[claim]);
  const ignored = all.filter((scope) => !scope.startsWith(prefix)).slice(0, 20);
  return {
    name: names.find((name) => typeof name === "string") ?? "unknown",
    backend: "oauth2",
    tags: own.filter((scope) => scope.startsWith("tag:")).map((scope) => scope.slice("tag:".length)),
    grant: { kind: "scopes", scopes: own.map((scope) => fillClaims(scope, claims)), prefix, ignored },
    expiresAt,
  };
}

function gatherScopes(claims: Claims, server: ResourceServerSettings): string[] {
  const { id, type, scopeClaims = [], scopeAliases = {} } = server;
  const scopesAt = (path: string): string[] =>
    valuesAt(claims, path).flatMap((value) =>
      isObject(value) ? wordsOf(value[id]).map((scope) => `${id}.${scope}`) : wordsOf(value),
    );
  const given = [
    ...wordsOf(claims.scope),
    ...["authorization.permissions.scopes", ...scopeClaims].flatMap((path) => scopesAt(path)),
  ];
  const aliased = given.flatMap((scope) => (Object.hasOwn(scopeAliases, scope) ? scopeAliases[scope]! : []));
  const details = [claims.authorization_details].flat().filter(isObject);
  const detailed = details.filter((each) => type !== undefined && each.type === type);
  return [...given, ...aliased, ...detailed.flatMap((each) => scopesOfDetail(each, id))];
}

/** Follows a path with dots, through lists. A claim whose own name has dots, as a URL does, is found too. */
function valuesAt(value: unknown, path: string): unknown[] {
  if (Array.isArray(value)) return value.flatMap((each) => valuesAt(each, path));
  if (!isObject(value)) return [];
  if (Object.hasOwn(value, path)) return [value[path]];
  const dot = path.indexOf(".");
  return dot < 0 ? [] : valuesAt(value[path.slice(0, dot)], path.slice(dot + 1));
}

/** One entry of a rich authorization request (RFC 9396), with locations such as `cluster:ID/vhost:V/queue:Q`. */
function scopesOfDetail({ locations, actions }: Claims, id: string): string[] {
  return textsOf(locations).flatMap((location) => {
    const parts = new Map(location.split("/").map((part) => part.split(/:(.*)/s, 2) as [string, string | undefined]));
    const cluster = parts.get("cluster");
    if (cluster === undefined || !matchesPattern(cluster, id) || (parts.has("queue") && parts.has("exchange")))
      return [];
    const name = parts.get("queue") ?? parts.get("exchange") ?? "*";
    const pattern = `${parts.get("vhost") ?? "*"}/${name}/${parts.get("routing-key") ?? "*"}`;
    return textsOf(actions).flatMap((action) => {
      if (TAGS.includes(action)) return `${id}.tag:${action}`;
      return RIGHTS.includes(action) ? `${id}.${action}:${pattern}` : [];
    });
  });
}

/** `{vhost}` is left for each vhost to fill in. */
function fillClaims(scope: string, claims: Claims): string {
  return scope.replaceAll(/\{([^{}]+)\}/g, (whole, name: string) => {
    const value = claims[name];
    return name !== "vhost" && typeof value === "string" ? escapeForScope(value) : whole;
  });
}

/** The words of a string, or the strings of a list. */
function wordsOf(value: unknown): string[] {
  return typeof value === "string" ? value.split(" ").filter(Boolean) : textsOf(value);
}

export function textsOf(value: unknown): string[] {
  return [value].flat().filter((each) => typeof each === "string");
}

function isObject(value: unknown): value is Claims {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
