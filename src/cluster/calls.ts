import { BrokerError, type ErrorKind } from "../runtime/broker-error.ts";
import type { Network } from "./network.ts";

interface Call {
  readonly type: "call";
  readonly id: number;
  readonly name: string;
  readonly request: unknown;
}

interface Answer {
  readonly type: "answer";
  readonly id: number;
  readonly result?: unknown;
  readonly error?: { kind: ErrorKind; message: string };
}

/** The link to the node is down, so the call may or may not have been carried out. */
export class UnreachableError extends BrokerError {
  constructor(node: string) {
    super("unavailable", `node '${node}' is down or inaccessible`);
  }
}

/** Calls that can be cancelled together. That only rejects their promises: the peer may still carry them out. */
export class CallGroup {
  readonly #rejecters = new Set<(error: Error) => void>();

  /** Settles as `call` does, unless `cancel` comes first. */
  add<Result>(call: Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#rejecters.add(reject);
      void call.then(resolve, reject).then(() => this.#rejecters.delete(reject));
    });
  }

  cancel(error: Error): void {
    for (const reject of this.#rejecters) reject(error);
  }
}

export type RemoteProcedure<Request, Result> = (node: string, request: Request) => Promise<Result>;

/**
 * Remote procedure calls between nodes, as plain JSON. A request keeps its place among the other messages on its link,
 * is never sent again, and fails when the link goes down.
 */
export class Calls {
  readonly #network: Network;
  readonly #procedures = new Map<string, (request: never, from: string) => unknown>();
  readonly #pending = new Map<number, { node: string; resolve(result: unknown): void; reject(error: Error): void }>();
  /** By node, a token that is replaced when its link goes down, so that an answer is never sent on a later link. */
  readonly #links = new Map<string, object>();
  #lastId = 0;

  constructor(network: Network) {
    this.#network = network;
    network.handle<Call>("call", (from, call) => void this.#answer(from, call));
    network.handle<Answer>("answer", (_from, { id, result, error }) => {
      const pending = this.#pending.get(id);
      this.#pending.delete(id);
      if (error) pending?.reject(new BrokerError(error.kind, error.message));
      else pending?.resolve(result);
    });
    network.observe({
      down: (node) => {
        this.#links.set(node, {});
        for (const [id, pending] of this.#pending) {
          if (pending.node === node && this.#pending.delete(id)) pending.reject(new UnreachableError(node));
        }
      },
    });
  }

  /** Returns the function that calls the procedure on any node, this one included. It rejects with `BrokerError`. */
  define<Request, Result>(
    name: string,
    procedure: (request: Request, from: string) => Result | Promise<Result>,
  ): RemoteProcedure<Request, Result> {
    const network = this.#network;
    this.#procedures.set(name, procedure);
    return async (node, request) => {
      if (node === network.self) return procedure(request, node);
      if (!network.peers.has(node)) throw new UnreachableError(node);
      const id = ++this.#lastId;
      network.send<Call>(node, { type: "call", id, name, request });
      return new Promise<Result>((resolve, reject) => this.#pending.set(id, { node, resolve, reject }));
    };
  }

  async #answer(from: string, { id, name, request }: Call): Promise<void> {
    const link = this.#links.get(from);
    let answer: Answer;
    try {
      const procedure = this.#procedures.get(name);
      if (!procedure) throw new BrokerError("unsupported", `node '${this.#network.self}' cannot do '${name}'`);
      answer = { type: "answer", id, result: await procedure(request as never, from) };
    } catch (error) {
      const { kind, message } = error instanceof BrokerError ? error : new BrokerError("unavailable", String(error));
      answer = { type: "answer", id, error: { kind, message } };
    }
    if (link === this.#links.get(from)) this.#network.send(from, answer);
  }
}
