// Shovels and federation links.

export interface ShovelJson {
  readonly name: string;
  readonly vhost: string;
  readonly node: string;
  readonly state: "starting" | "running" | "blocked" | "terminated";
  readonly reason?: string | undefined;
  readonly src_uri?: string | undefined;
  readonly dest_uri?: string | undefined;
  readonly src_queue?: string;
  readonly src_exchange?: string;
  readonly src_exchange_key?: string;
  readonly src_address?: string;
  readonly dest_queue?: string;
  readonly dest_exchange?: string;
  readonly dest_exchange_key?: string;
  readonly dest_address?: string;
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

export interface UpstreamJson {
  readonly vhost: string;
  readonly name: string;
  /** Without their credentials and queries. */
  readonly uris: readonly string[];
  /** Whether the queues that its exchange links have made on the upstream are deleted with it. */
  readonly cleans_up: boolean;
}
