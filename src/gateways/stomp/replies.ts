import { canWriteHeader } from "../../protocols/stomp/escaping.ts";
import type { Turn } from "../../runtime/turn.ts";
import { Confirms } from "../../session/confirms.ts";
import { Commit } from "../../storage/commit.ts";
import { VERSIONS } from "./login.ts";
import type { Output } from "./output.ts";
import { Refusal } from "./refusal.ts";

type ErrorHeaders = Readonly<Record<string, string | undefined>>;
/** A receipt's id, or something else to do. */
type Reply = string | (() => void);

/** Keeps receipts and errors in the order of their frames, each behind the commits of all publishes up to its own. */
export class Replies {
  readonly #output: Output;
  readonly #confirms: Confirms;
  /** With the number that `Confirms` gave to the frame. */
  readonly #waiting: [number, Reply][] = [];

  constructor(output: Output, turn: Turn) {
    this.#output = output;
    this.#confirms = new Confirms(turn, (_first, last, isStored) => {
      const waiting = this.#waiting;
      let count = 0;
      while (count < waiting.length && waiting[count]![0] <= last) count++;
      for (const [, reply] of waiting.splice(0, count)) this.#send(reply, isStored);
    });
  }

  get waitingCount(): number {
    return this.#waiting.length;
  }

  published(commit: Commit, receipt: string | undefined): void {
    const number = this.#confirms.add(commit);
    if (receipt !== undefined) this.#waiting.push([number, receipt]);
  }

  receipt(id: string | undefined): void {
    if (id !== undefined) this.#add(id);
  }

  error(refusal: Refusal, headers: ErrorHeaders): void {
    this.#add(() => this.errorNow(refusal, headers));
  }

  /** Resolves when all that is due so far has been sent. */
  sent(): Promise<void> {
    return new Promise((resolve) => this.#add(resolve));
  }

  errorNow({ title, message }: Refusal, added: ErrorHeaders): void {
    const output = this.#output;
    const headers: Record<string, string> = { message: title, "content-type": "text/plain", version: VERSIONS.join() };
    for (const [name, value] of Object.entries(added)) {
      if (value !== undefined && canWriteHeader(output.version, name, value)) headers[name] = value;
    }
    output.write("ERROR", headers, Buffer.from(message));
  }

  close(): void {
    this.#waiting.length = 0;
    this.#confirms.close();
  }

  #add(reply: Reply): void {
    if (this.#confirms.unconfirmedCount === 0) this.#send(reply, true);
    else this.#waiting.push([this.#confirms.add(Commit.DONE), reply]);
  }

  #send(reply: Reply, isStored: boolean): void {
    if (typeof reply !== "string") return reply();
    if (!isStored) {
      const refusal = new Refusal("Message refused", "a queue is full, or the message could not be stored");
      return this.errorNow(refusal, { "receipt-id": reply });
    }
    // Version 1.0 can read a carriage return in a header, and cannot write one.
    const id = this.#output.version === "1.0" ? reply.replaceAll("\r", "") : reply;
    this.#output.write("RECEIPT", { "receipt-id": id }, undefined);
  }
}
