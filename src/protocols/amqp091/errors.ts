export const ReplyCode = {
  REPLY_SUCCESS: 200,
  NO_ROUTE: 312,
  CONNECTION_FORCED: 320,
  ACCESS_REFUSED: 403,
  NOT_FOUND: 404,
  RESOURCE_LOCKED: 405,
  PRECONDITION_FAILED: 406,
  FRAME_ERROR: 501,
  SYNTAX_ERROR: 502,
  COMMAND_INVALID: 503,
  CHANNEL_ERROR: 504,
  UNEXPECTED_FRAME: 505,
  RESOURCE_ERROR: 506,
  NOT_ALLOWED: 530,
  NOT_IMPLEMENTED: 540,
  INTERNAL_ERROR: 541,
} as const;

export type ReplyName = keyof typeof ReplyCode;

/** A client's mistake, or a refusal, as `channel.close` or `connection.close` reports it. */
export class AmqpError extends Error {
  override readonly name = "AmqpError";
  readonly reply: ReplyName;

  constructor(reply: ReplyName, detail: string) {
    super(`${reply} - ${detail}`);
    this.reply = reply;
  }

  get code(): number {
    return ReplyCode[this.reply];
  }

  /** The 400s close a channel; all others close the connection. */
  get closesConnection(): boolean {
    return this.code < 400 || this.code >= 500;
  }

  /** The message, cut between characters to fit a short string. */
  get replyText(): string {
    if (Buffer.byteLength(this.message) <= 255) return this.message;
    const { read } = new TextEncoder().encodeInto(this.message, new Uint8Array(252));
    return `${this.message.slice(0, read)}...`;
  }
}
