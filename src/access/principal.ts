import type { Catalog } from "../catalog/catalog.ts";
import type { UserDefinition } from "../catalog/definitions.ts";

export type BackendName = "internal" | "oauth2" | "http" | "ldap";

/** Where a principal's permissions come from. */
type Grant =
  /** A stored user's, as they are at each check. `addedTags` came from the backend that authenticated. */
  | { readonly kind: "stored"; readonly userId: string; readonly addedTags: readonly string[] }
  /** A token's scopes, without their prefix, and with the claims filled in. Some that lack it are kept for the log. */
  | {
      readonly kind: "scopes";
      readonly scopes: readonly string[];
      readonly prefix: string;
      readonly ignored: readonly string[];
    }
  | ServiceGrant
  /** From a backend that only checks passwords. */
  | { readonly kind: "none" };

/** Whatever the HTTP service allows to a user who logged in from `address` at the time `since`. */
export interface ServiceGrant {
  readonly kind: "service";
  readonly address: string;
  readonly since: number;
}

/**
 * Who has logged in. It need not be a stored user. It is plain data without secrets, so a job can take it to another
 * node. Limits on connections and channels go by its name.
 */
export interface Principal {
  readonly name: string;
  /** The backend that authenticated it. */
  readonly backend: BackendName;
  /** As they were at the login. `refresh` gives today's. */
  readonly tags: readonly string[];
  readonly grant: Grant;
  /** When its token expires, in milliseconds since 1970. */
  readonly expiresAt?: number | undefined;
  /** An MQTT client's id, which topic permissions may name. */
  readonly clientId?: string;
}

export function principalOf({ id, name, tags }: UserDefinition): Principal {
  return { name, backend: "internal", tags, grant: { kind: "stored", userId: id, addedTags: [] } };
}

/** Fields for the log line of a refusal, since a token's rights cannot be looked up anywhere else. */
export function describeScopes({ grant }: Principal): object {
  if (grant.kind !== "scopes") return {};
  return { scopes: grant.scopes.slice(0, 20), scopePrefix: grant.prefix, scopesWithoutPrefix: grant.ignored };
}

/** The stored user whose permissions the principal has, unless there is none or it has been deleted. */
export function storedUserOf({ name, grant }: Principal, catalog: Catalog): UserDefinition | undefined {
  const user = catalog.get("user", name);
  return grant.kind === "stored" && user?.id === grant.userId ? user : undefined;
}

/** The principal with today's tags, or nothing if its token has expired or its stored user has been deleted. */
export function refresh(principal: Principal, catalog: Catalog, now: number): Principal | undefined {
  const { grant, expiresAt = Infinity } = principal;
  if (now >= expiresAt) return undefined;
  if (grant.kind !== "stored") return principal;
  const user = storedUserOf(principal, catalog);
  return user && { ...principal, tags: [...new Set([...grant.addedTags, ...user.tags])] };
}

/** The name and expiry of one backend's answer, the permissions of another's, and the tags of both. */
export function combine(authenticated: Principal, { grant, tags }: Principal): Principal {
  return {
    ...authenticated,
    tags: [...new Set([...authenticated.tags, ...tags])],
    grant: grant.kind === "stored" ? { ...grant, addedTags: authenticated.tags } : grant,
  };
}
