import { NO_BYTES, type TextHeaders } from "../../protocols/stomp/frame.ts";
import { BLOCKED_READ_AHEAD_BYTES } from "../../session/connection.ts";
import type { InputAccount } from "../../sockets/input-account.ts";

/** Roughly what the objects for a frame take. */
const FRAME_OVERHEAD_BYTES = 400;

export interface HeldFrame {
  /** Undefined for an ACK or NACK that has been applied, and of which only the receipt is still due. */
  readonly command: string | undefined;
  readonly text: TextHeaders;
  readonly body: Uint8Array;
  readonly bytes: number;
}

function isSettlement(command: string | undefined): boolean {
  return command === "ACK" || command === "NACK";
}

/** Settlements pass a blocked SEND, because they are what frees memory and disk. */
export function mayOvertake(command: string, text: TextHeaders): boolean {
  return isSettlement(command) && text.transaction === undefined;
}

/**
 * The frames that were read past a SEND which an alarm blocks, in order. Each is a copy, charged to the input budget.
 */
export class HeldFrames {
  readonly #account: InputAccount;
  readonly #frames: HeldFrame[] = [];
  #bytes = 0;

  constructor(account: InputAccount) {
    this.#account = account;
  }

  /**
   * Whether reading ahead must stop: at the byte limit, at a DISCONNECT, or at a settlement within a transaction. A
   * later ACK must not overtake that one, because it could cover the same messages.
   */
  get isFull(): boolean {
    const last = this.#frames.at(-1)?.command;
    return this.#bytes > BLOCKED_READ_AHEAD_BYTES || last === "DISCONNECT" || isSettlement(last);
  }

  add(command: string | undefined, text: TextHeaders, body = NO_BYTES): void {
    let bytes = FRAME_OVERHEAD_BYTES + body.length;
    for (const [name, value] of Object.entries(text)) bytes += name.length + (value?.length ?? 0);
    this.#frames.push({ command, text, body: body.slice(), bytes });
    this.#charge(bytes);
  }

  /** Gives the first frame to `apply`, and says whether there was one. */
  takeFirst(apply: (frame: HeldFrame) => void): boolean {
    const frame = this.#frames.shift();
    if (!frame) return false;
    apply(frame);
    this.#charge(-frame.bytes);
    return true;
  }

  clear(): void {
    for (const { bytes } of this.#frames.splice(0)) this.#charge(-bytes);
  }

  #charge(bytes: number): void {
    this.#bytes += bytes;
    this.#account.charge(bytes);
  }
}
