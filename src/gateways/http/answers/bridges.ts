// Shovels and federation links.

export interface ShovelJson {
  readonly name: string;
  readonly vhost: string;
  readonly node: string;
  readonly state: "starting" | "running" | "blocked" | "terminated";
  readonly reason?: string | undefined;
  readonly src_uri?: string | undefined;
  readonly dest_uri?: string | undefined;
  readonly forwarded: number;
  readonly pending: number;
}

export interface FederationLinkJson {
  readonly id: string;
  readonly vhost: string;
  readonly node: string;
  readonly upstream: string;
  readonly type: string;
  readonly exchange?: string;
  readonly queue?: string;
  readonly status: "starting" | "running" | "blocked" | "error";
  readonly error?: string | undefined;
  readonly uri?: string | undefined;
  readonly forwarded: number;
}
