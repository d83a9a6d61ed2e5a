import type { InputAccount } from "../../sockets/input-account.ts";

/** The size of a client's WebSocket frame: two bytes, a longer length if need be, a mask, and the payload. */
function frameBytes(payloadBytes: number): number {
  return 2 + (payloadBytes < 126 ? 0 : payloadBytes < 65_536 ? 2 : 8) + 4 + payloadBytes;
}

/** Charges the input budget for the part of a message that `ws` has gathered, which it does not tell. */
export class GatheredBytes {
  readonly #account: InputAccount;
  #bytes = 0;
  #lastReadBytes = 0;

  constructor(account: InputAccount) {
    this.#account = account;
  }

  add(readBytes: number): void {
    this.#lastReadBytes = readBytes;
    this.#account.receivedBytes += readBytes;
    this.#set(this.#bytes + readBytes);
  }

  /** A message in fragments had more heads than one. Whatever follows it came in the last read, so the error stays small. */
  endMessage(length: number): void {
    this.#set(Math.min(this.#bytes - frameBytes(length), this.#lastReadBytes));
  }

  endControl(length: number): void {
    this.#set(this.#bytes - frameBytes(length));
  }

  #set(bytes: number): void {
    const growth = Math.max(bytes, 0) - this.#bytes;
    this.#bytes += growth;
    this.#account.charge(growth);
  }
}
