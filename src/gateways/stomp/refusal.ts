import { FrameError } from "../../protocols/stomp/errors.ts";
import { asAmqpError } from "../reply-codes.ts";

/** What an ERROR frame says. Titles are RabbitMQ's where it has one, since clients match on them. */
export class Refusal extends Error {
  override readonly name = "Refusal";
  /** The frame's `message` header. The error's own message is the body. */
  readonly title: string;
  readonly closesConnection: boolean;

  constructor(title: string, detail: string, { closesConnection = false } = {}) {
    super(detail);
    this.title = title;
    this.closesConnection = closesConnection;
  }
}

/** Returns nothing for an error that is the broker's own fault. */
export function asRefusal(error: unknown): Refusal | undefined {
  if (error instanceof Refusal) return error;
  const refused = asAmqpError(error);
  if (refused) return new Refusal(refused.reply.toLowerCase(), refused.message, { closesConnection: true });
  if (!(error instanceof FrameError)) return undefined;
  const closesConnection = error.problem === "syntax" || error.problem === "limit";
  return new Refusal(titleOf(error), error.message, { closesConnection });
}

function titleOf({ problem, header }: FrameError): string {
  return {
    syntax: "Malformed frame",
    limit: "Frame too large",
    "unknown-command": "Bad command",
    "missing-header": `Missing ${header === "destination" || header === "transaction" ? header : "header"}`,
    "invalid-header": "Invalid header",
    "invalid-content": "Invalid content",
  }[problem];
}
