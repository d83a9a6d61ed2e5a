import { BEAT_MILLISECONDS, FRESH_MILLISECONDS, SILENCE_MILLISECONDS } from "../../../src/cluster/links/liveness.ts";
import type { Clock } from "../../../src/runtime/clock.ts";
import type { Random } from "./random.ts";

export type Frame =
  | { kind: "message"; header: string; payload: Buffer }
  | { kind: "ping" | "pong"; at: number }
  | { kind: "close" };

/** What an end needs of its node and of the network. */
export interface EndOwner {
  readonly clock: Clock;
  readonly random: Random;
  delay(): number;
  /** Of the way towards the other end. */
  bytesPerMillisecond(): number;
  isInboundBlocked(): boolean;
  up(): void;
  received(header: string, payload: Buffer): void;
  refreshed(): void;
  closed(wasSilent: boolean): void;
}

/** One node's end of a simulated link. Like TCP, it delivers in order, and holds back what a partition stops. */
export class LinkEnd {
  other!: LinkEnd;
  /** The bytes of messages, without pings. */
  sentBytes = 0;
  receivedBytes = 0;
  readonly #owner: EndOwner;
  #state: "pending" | "up" | "closed" = "pending";
  #unsent: Frame[] = [];
  /** On a slow link, the messages that wait their turn. Pings pass them. */
  #queued: Frame[] = [];
  /** On their way here, one item for each turn of the sender. */
  #inbound: { frames: Frame[]; isDue: boolean }[] = [];
  #isSevered = false;
  #silentBeats = 0;
  #hasReceived = false;
  #freshUntil: number;

  constructor(owner: EndOwner) {
    this.#owner = owner;
    this.#freshUntil = owner.clock.now() + FRESH_MILLISECONDS;
    this.#scheduleBeat();
  }

  get isFresh(): boolean {
    return this.#state === "up" && this.#owner.clock.now() < this.#freshUntil;
  }

  /** The other end comes up when it hears this one. */
  open(): void {
    this.#state = "up";
    this.send({ kind: "ping", at: this.#owner.clock.now() });
    this.#owner.up();
  }

  send(frame: Frame): void {
    if (this.#state !== "up") return;
    this.sentBytes += sizeOf(frame);
    const isSlow = this.#queued.length > 0 || this.#owner.bytesPerMillisecond() !== Infinity;
    if (frame.kind !== "message" || !isSlow) this.#write(frame);
    else if (this.#queued.push(frame) === 1) this.#transmitFirst();
  }

  /** In steps, so that a large message speeds up when the link does. */
  #transmitFirst(leftBytes = sizeOf(this.#queued[0])): void {
    const stepBytes = Math.min(leftBytes, 200 * this.#owner.bytesPerMillisecond());
    this.#owner.clock.after(stepBytes / this.#owner.bytesPerMillisecond(), () => {
      if (stepBytes < leftBytes) return this.#transmitFirst(leftBytes - stepBytes);
      this.#write(this.#queued.shift()!);
      if (this.#queued.length > 0 && this.#state === "up") this.#transmitFirst();
    });
  }

  #write(frame: Frame): void {
    if (this.#state === "up" && this.#unsent.push(frame) === 1) this.#owner.clock.soon(() => this.flush());
  }

  flush(): void {
    if (this.#unsent.length > 0) this.other.#expect(this.#unsent.splice(0));
  }

  /** Loses a random tail of what is on its way here, and all that is sent later. */
  sever(isNoticed: boolean): void {
    if (this.#isSevered) return;
    let kept = this.#owner.random.between(0, this.#inbound.flatMap(({ frames }) => frames).length);
    for (const batch of this.#inbound) kept -= (batch.frames = batch.frames.slice(0, kept)).length;
    if (isNoticed) this.#expect([{ kind: "close" }]);
    this.#isSevered = true;
  }

  close(): void {
    if (this.#state === "closed") return;
    this.#state = "closed";
    this.#unsent = [];
    this.other.#expect([{ kind: "close" }]);
    this.#owner.closed(this.#silentBeats * BEAT_MILLISECONDS >= SILENCE_MILLISECONDS);
  }

  /** Reads what a partition has held back. */
  retry(): void {
    this.#owner.clock.after(this.#owner.delay(), () => this.#read());
  }

  #expect(frames: Frame[]): void {
    if (this.#isSevered || this.#state === "closed") return;
    const batch = { frames, isDue: false };
    this.#inbound.push(batch);
    this.#owner.clock.after(this.#owner.delay(), () => {
      batch.isDue = true;
      this.#read();
    });
  }

  #read(): void {
    while (this.#inbound[0]?.isDue && !this.#owner.isInboundBlocked()) {
      for (const frame of this.#inbound.shift()!.frames) this.#receive(frame);
    }
  }

  #receive(frame: Frame): void {
    if (this.#state === "closed") return;
    if (frame.kind === "close") return this.close();
    this.#hasReceived = true;
    this.receivedBytes += sizeOf(frame);
    if (this.#state === "pending") this.open();
    if (frame.kind === "message") return this.#owner.received(frame.header, frame.payload);
    if (frame.kind === "ping") return this.send({ kind: "pong", at: frame.at });
    const wasFresh = this.isFresh;
    this.#freshUntil = frame.at + FRESH_MILLISECONDS;
    if (!wasFresh && this.isFresh) this.#owner.refreshed();
  }

  #scheduleBeat(): void {
    const { clock, random } = this.#owner;
    clock.after(BEAT_MILLISECONDS + 5 * random.fraction(), () => clock.soon(() => this.#beat()));
  }

  #beat(): void {
    if (this.#state === "closed") return;
    this.#silentBeats = this.#hasReceived ? 0 : this.#silentBeats + 1;
    this.#hasReceived = false;
    if (this.#silentBeats * BEAT_MILLISECONDS >= SILENCE_MILLISECONDS) return this.close();
    this.send({ kind: "ping", at: this.#owner.clock.now() });
    this.#scheduleBeat();
  }
}

function sizeOf(frame: Frame): number {
  return frame.kind === "message" ? frame.header.length + frame.payload.length : 0;
}
