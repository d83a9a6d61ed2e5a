import type { Values } from "../rules.ts";

/** The server answered with an ERROR frame. */
export class ServerError extends Error {
  override readonly name = "ServerError";
  readonly headers: Values;
  /** The frame's body. */
  readonly details: string;

  constructor(headers: Values & { readonly message?: string }, details: string) {
    super([headers.message, details.trim()].filter(Boolean).join(": ") || "the server sent an ERROR frame");
    this.headers = headers;
    this.details = details;
  }
}

/** The connection ended before the server answered: what was sent may or may not have taken effect. */
export class ConnectionLostError extends Error {
  override readonly name = "ConnectionLostError";
  /** How many frames from `post` no later receipt has covered. */
  readonly unconfirmedPosts: number;

  constructor(cause: Error, unconfirmedPosts = 0) {
    const doubt = unconfirmedPosts === 0 ? "" : `; the last ${unconfirmedPosts} posted may not have arrived`;
    super(`the connection was lost (${cause.message})${doubt}`, { cause });
    this.unconfirmedPosts = unconfirmedPosts;
  }
}

/** The frame never left this client, so sending it again cannot make a duplicate. */
export class NotSentError extends Error {
  override readonly name = "NotSentError";
}
