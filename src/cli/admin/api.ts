import { type IncomingMessage, request as plainRequest } from "node:http";
import { request as secureRequest } from "node:https";
import { text } from "node:stream/consumers";
import { parseExactly, stringifyExactly } from "../../protocols/amqp091/exact-json.ts";
import { VERSION } from "../../server/version.ts";
import { CommandFailure } from "./failure.ts";
import { note } from "./printing.ts";

/** How long to wait while the broker sends nothing. A large import is the slowest request. */
const SILENCE_MILLISECONDS = 300_000;

/** A tag for paths, which escapes the names in them. An undefined name is left out, with its slash. */
export function path(parts: TemplateStringsArray, ...names: (string | undefined)[]): string {
  return names.reduce<string>((built, name, index) => {
    if (name === "") throw new CommandFailure("a name may not be empty");
    // URLs resolve `.` and `..` even when escaped, so the request would go to another path.
    if (name === "." || name === "..") throw new CommandFailure(`the HTTP API cannot address the name '${name}'`);
    return (name === undefined ? built.slice(0, -1) : built + encodeURIComponent(name)) + parts[index + 1];
  }, parts[0]!);
}

/** A client of the HTTP API. Its methods throw `CommandFailure`. */
export class Api {
  readonly #base: URL;
  readonly #user: string;
  readonly #password: string;

  constructor(url: string, user: string, password: string) {
    if (!/^https?:\/\/[^@]+$/.test(url) || !URL.canParse(url)) {
      throw new CommandFailure("--url must be like http://127.0.0.1:15672, with no user or password in it");
    }
    this.#base = new URL(url.replace(/\/*$/, "/api/"));
    this.#user = user;
    this.#password = password;
  }

  get<Answer>(resource: string): Promise<Answer> {
    return this.send("GET", resource);
  }

  /** Resolves to undefined if the answer has no body. */
  async send<Answer = undefined>(method: string, resource: string, body?: unknown): Promise<Answer> {
    return (await this.#read(await this.open(method, resource, body))) as Answer;
  }

  /** Resolves once the broker has accepted the request, to an answer whose body has yet to be read. */
  async open(method: string, resource: string, body?: unknown): Promise<IncomingMessage> {
    const response = await this.#request(method, resource, body).catch(this.#unreachable);
    const status = response.statusCode!;
    if (status < 300) return response;

    const { reason = `status ${status}` } = ((await this.#read(response)) ?? {}) as { reason?: string };
    if (status === 401) {
      const advice = "check --user, the password, and the user's tags and permissions";
      throw new CommandFailure(`the broker refused user '${this.#user}' (${reason}): ${advice}`, "unauthorised");
    }
    if (status !== 404) throw new CommandFailure(reason);
    // RabbitMQ's bare reason means that a name in the path was not found.
    const names = resource.split("?")[0]!.split("/").map(decodeURIComponent).join(" ");
    throw new CommandFailure(reason === "Not Found" ? `not found: ${names}` : reason, "missing");
  }

  readonly #unreachable = (error: NodeJS.ErrnoException): never => {
    const advice = "start the broker, or say where it is with --url";
    const problem = `no answer from ${this.#base.origin} (${error.code ?? error.message})`;
    throw new CommandFailure(`${problem}: ${advice}`, "unreachable");
  };

  async #request(method: string, resource: string, body: unknown): Promise<IncomingMessage> {
    const url = new URL(resource, this.#base);
    const content = Buffer.isBuffer(body) ? body : body === undefined ? "" : stringifyExactly(body);
    const options = {
      method,
      auth: `${this.#user}:${this.#password}`,
      // Node would not state the length of a DELETE's body.
      headers: {
        "content-type": "application/json",
        "content-length": Buffer.byteLength(content),
        "user-agent": `leveret/${VERSION}`,
      },
      timeout: SILENCE_MILLISECONDS,
    };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const request = (url.protocol === "https:" ? secureRequest : plainRequest)(url, options, resolve);
      request.on("error", reject).on("timeout", () => request.destroy(new Error("timed out")));
      request.end(content);
    });
    const notices = JSON.parse((response.headers["leveret-notices"] as string | undefined) ?? "[]") as string[];
    for (const notice of notices) note(notice);
    return response;
  }

  async #read(response: IncomingMessage): Promise<unknown> {
    const content = await text(response).catch(this.#unreachable);
    try {
      return content === "" ? undefined : parseExactly(content);
    } catch {
      throw new CommandFailure(
        `${this.#base.origin} is not a broker's HTTP API (status ${response.statusCode}): check --url`,
        "unreachable",
      );
    }
  }
}
