import type { Block } from "../../bytes/block.ts";
import { composite, type Composite, descriptorOf, parseAs, parseComposite } from "../../protocols/amqp10/composites.ts";
import { Cursor } from "../../protocols/amqp10/cursor.ts";
import { framingError } from "../../protocols/amqp10/frames.ts";
import { SessionOutput } from "../../protocols/amqp10/session-output.ts";
import { Disposition, DISPOSITION, Transfer, TRANSFER } from "../../protocols/amqp10/transfers.ts";
import { readValue } from "../../protocols/amqp10/values.ts";
import { Budget, Cost } from "../../runtime/budget.ts";
import { inMicrotask, yieldTurn } from "../../runtime/clock.ts";
import type { Client } from "../../session/client.ts";
import type { Link } from "../../sockets/listener.ts";
import { DeferredFrames } from "../amqp/deferred-frames.ts";
import { HANDLE_MAX, LinkTable, type LinkTableHost } from "./link-table.ts";
import { OutgoingLink } from "./outgoing-link.ts";
import { asProtocolError, scopeOf } from "./refusals.ts";

const OPEN = descriptorOf("open");
const FLOW = descriptorOf("flow");
const END = descriptorOf("end");
/** What a byte outside a message's body may cost, if it has to be decoded. */
const DECODED_BYTE_COST = 1 / 8;

/** What a session needs of its connection. */
export interface SessionHost extends LinkTableHost {
  readonly link: Link;
  readonly maxFrameBytes: number;
  /** Has the session's `retry` called when publishers may go on. */
  awaitFlow(): void;
  /** The session's deferred frames have grown or shrunk by this much. */
  deferred(bytes: number): void;
  sessionIdle(session: AmqpSession): void;
}

/**
 * Applies the frames of one channel in order. A session may end on it, and another begin. While a request is being
 * answered, or a message is held back, later frames are set aside, so that the connection's other sessions carry on.
 */
export class AmqpSession {
  readonly channel: number;
  /** Whether the connection must call `release` before it reuses its buffers. */
  holdsBuffers = false;
  readonly #host: SessionHost;
  readonly #client: Client;
  readonly #deferred: DeferredFrames;
  readonly #cursor = new Cursor();
  readonly #transfer = new Transfer();
  readonly #disposition = new Disposition();
  #links!: LinkTable;
  #waitsFor: "nothing" | "answer" | "flow" = "nothing";
  /** While `ending` we have sent `end`, and ignore all but the reply. */
  #state: "unmapped" | "mapped" | "ending" | "discarded" = "unmapped";

  constructor(channel: number, host: SessionHost, client: Client) {
    this.channel = channel;
    this.#host = host;
    this.#client = client;
    this.#deferred = new DeferredFrames(host.link.inbox.account);
  }

  get isIdle(): boolean {
    return this.#waitsFor === "nothing";
  }

  get isFinished(): boolean {
    return this.#state === "unmapped" && this.isIdle;
  }

  /** The cursor has passed the frame's descriptor. */
  frame(descriptor: number, block: Block, start: number, end: number, cursor: Cursor): void {
    this.holdsBuffers = true;
    if (descriptor < OPEN || descriptor > END) throw framingError("unknown frame");
    if (this.isIdle || this.#mayOvertake(descriptor, block, start, end)) {
      const cost = this.#process(descriptor, cursor, start);
      this.#host.link.inbox.spend(cost);
      if (cost > 0) return;
    }
    const bytesBefore = this.#deferred.bytes;
    this.#deferred.add(descriptor, block, start, end);
    this.#host.deferred(this.#deferred.bytes - bytesBefore);
  }

  release(): void {
    this.holdsBuffers = false;
    if (this.#state === "mapped") this.#links.release();
  }

  /** Tries again, if the session was waiting for flow. */
  retry(): void {
    if (this.#waitsFor === "flow") this.#resume();
  }

  /** The connection is going: nothing more is processed. */
  discard(): void {
    const wasMapped = this.#state === "mapped";
    this.#state = "discarded";
    this.#host.deferred(-this.#deferred.bytes);
    this.#deferred.clear();
    if (!wasMapped) return;
    // The client closes all its sessions together, so that none is given what another had not settled.
    this.#links.session.stopDelivering();
    this.#links.outcomes.close();
    inMicrotask(() => void this.#links.close());
  }

  /** Works off the deferred frames, until one makes the session wait again. */
  #resume(): void {
    if (this.#state === "discarded") return;
    const deferred = this.#deferred;
    const bytesBefore = deferred.bytes;
    const budget = new Budget();
    const processAgain = (descriptor: number, block: Block, start: number, end: number): number => {
      this.#cursor.over(block, start, end).descriptor();
      return this.#process(descriptor, this.#cursor, start);
    };
    this.#waitsFor = "nothing";
    this.#host.deferred(-bytesBefore);
    deferred.takeWhile((...frame) => {
      if (budget.isSpent && this.isIdle) this.#await(this.#yieldTurn());
      const cost = this.isIdle ? processAgain(...frame) : 0;
      budget.spend(cost);
      return cost > 0;
    });
    if (this.#isHeldByAlarm) deferred.takeAny((...frame) => this.#mayOvertake(...frame) && processAgain(...frame) > 0);
    this.#links?.release();
    this.#host.deferred(deferred.bytes);
    deferred.compact();
    if (deferred.bytes > 0) this.#host.link.inbox.spend(budget.spent);
    if (this.isIdle) this.#host.sessionIdle(this);
  }

  get #isHeldByAlarm(): boolean {
    return this.#waitsFor === "flow" && this.#client.vhost.context.flow.reason !== undefined;
  }

  /** During an alarm, a consumer's outcomes and credit pass the held messages, because they free memory and disk. */
  #mayOvertake(descriptor: number, block: Block, start: number, end: number): boolean {
    if (!this.#isHeldByAlarm || descriptor !== FLOW) return this.#isHeldByAlarm && descriptor === DISPOSITION;
    try {
      const { handle } = parseAs("flow", readValue(new Cursor().over(block, start, end)))!;
      return handle === undefined || this.#links.links.get(handle) instanceof OutgoingLink;
    } catch {
      // A malformed frame keeps its place, and fails when it is reached.
      return false;
    }
  }

  /** Returns what the frame cost, or 0 if it must be offered again. */
  #process(descriptor: number, cursor: Cursor, start: number): number {
    try {
      if (this.#state === "mapped" && descriptor === TRANSFER) return this.#takeTransfer(cursor);
      if (this.#state === "mapped" && descriptor === DISPOSITION) {
        const count = this.#links.disposition(this.#disposition.read(cursor));
        return 2 * Cost.frame + (count + cursor.end - start) * DECODED_BYTE_COST;
      }
      if (this.#state === "ending" && descriptor === END) this.#state = "unmapped";
      else if (this.#state === "mapped" || this.#state === "unmapped") {
        cursor.position = start;
        const answer = this.#handle(parseComposite(readValue(cursor)));
        if (answer) this.#await(answer);
      }
    } catch (error) {
      this.#fail(error);
    }
    return (descriptor === FLOW ? 20 * Cost.frame : Cost.request) + (cursor.end - start) * DECODED_BYTE_COST;
  }

  #takeTransfer(cursor: Cursor): number {
    const links = this.#links;
    const transfer = this.#transfer.read(cursor);
    const link = links.incoming(transfer.handle);
    if (link.isHeld && !link.isDetached) {
      this.#waitsFor = "flow";
      this.#host.awaitFlow();
      return 0;
    }
    const answer = links.transfer(link, transfer, cursor.block, cursor.position, cursor.end);
    if (answer) this.#await(answer);
    return 2 * Cost.frame + links.session.publisher.takeCost() + link.takeDecodedBytes() * DECODED_BYTE_COST;
  }

  #handle(frame: Composite | undefined): Promise<void> | void {
    if ((frame?.kind === "begin") !== (this.#state === "unmapped"))
      throw framingError(
        `channel ${this.channel} has ${this.#state === "mapped" ? "a session already" : "no session"}`,
      );
    if (frame?.kind === "attach") return this.#links.attach(frame);
    if (frame?.kind === "flow") return this.#links.flow(frame);
    if (frame?.kind === "detach") return this.#links.detach(frame);
    if (frame?.kind === "end") return this.#end();
    if (frame?.kind !== "begin") throw framingError(`unexpected ${frame?.kind ?? "frame"} on channel ${this.channel}`);
    const output = new SessionOutput(this.#host.link.outbox, this.channel, this.#host.maxFrameBytes);
    output.beginReceived(frame);
    this.#links = new LinkTable(this.#host, this.#client, output, (error) => this.#fail(error));
    this.#state = "mapped";
    output.sendBegin({ remoteChannel: this.channel, handleMax: HANDLE_MAX });
  }

  async #end(): Promise<void> {
    await this.#links.close();
    if (this.#state !== "mapped") return;
    this.#state = "unmapped";
    this.#links.output.send(composite("end"));
  }

  /** Requests can be answered without any I/O, so a long pipeline of them must yield, or it would starve other clients. */
  #await(answer: Promise<void>): void {
    this.#waitsFor = "answer";
    void answer
      .catch((error: unknown) => this.#fail(error))
      .then(() => (this.#deferred.bytes > 0 && this.#host.link.inbox.isHeld ? this.#yieldTurn() : undefined))
      .then(() => this.#resume());
  }

  #yieldTurn(): Promise<void> {
    return yieldTurn(this.#client.vhost.context.turn.clock);
  }

  #fail(cause: unknown): void {
    const error = asProtocolError(cause);
    if (!error || scopeOf(error) === "connection" || this.#state === "unmapped") return this.#host.failOn(cause);
    if (this.#state !== "mapped") return;
    this.#state = "ending";
    this.#host.log("warn", { reason: error.message }, "ending a session");
    void this.#links.close();
    this.#links.output.send(composite("end", { error: error.toValue() }));
    this.retry();
  }
}
