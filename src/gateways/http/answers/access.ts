// Users, their logins and their permissions.

interface NamedUserJson {
  readonly name: string;
  readonly tags: readonly string[];
}

export interface WhoamiJson extends NamedUserJson {
  readonly is_internal_user: boolean;
}

export interface LoginOptionsJson {
  readonly password: boolean;
  readonly providers: readonly { readonly id: string; readonly label: string }[];
}

/** Where to send the browser, and what it needs when it comes back. */
export interface AuthorizationJson {
  readonly url: string;
  readonly state: string;
  readonly verifier: string;
}

/** Only for a session that began at a provider, where `url` logs out too. */
export interface LogoutJson {
  readonly url: string;
}

export interface LoginJson extends WhoamiJson {
  readonly key: string;
}

export interface UserJson extends NamedUserJson {
  readonly password_hash: string;
  readonly hashing_algorithm: string;
  readonly limits: Readonly<Record<string, number>>;
}

/** A topic permission has `exchange` in place of `configure`. */
export type PermissionJson = Readonly<Record<"user" | "vhost" | "write" | "read", string>> &
  (
    | { readonly configure: string; readonly exchange?: undefined }
    | { readonly exchange: string; readonly configure?: undefined }
  );
