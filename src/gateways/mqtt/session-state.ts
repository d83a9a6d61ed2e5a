import { MqttError, Reason } from "../../protocols/mqtt/packets.ts";
import type { Client } from "../../session/client.ts";
import type { Session } from "../../session/session.ts";
import type { Output } from "./output.ts";
import type { SessionRecord } from "./store/protocol.ts";
import { takenOver, type VhostHub } from "./vhost-hub.ts";

/** What the parts of an MQTT session need of each other and of their connection. */
export interface SessionContext {
  readonly clientId: string;
  readonly hub: VhostHub;
  readonly client: Client;
  readonly output: Output;
  /** Unset for a session that ends with its connection. */
  readonly stored: StoredSession | undefined;
  /** The broker's own session, which is opened on first use. */
  readonly channel: Session;
  readonly isClosed: boolean;
  /** The message that is being routed is the client's own. Unset for a plain one at QoS 0 or 1. */
  readonly isPublishing: boolean;
  /** The window or the socket has room again. */
  drain(): void;
  fail(error: unknown): void;
}

/** Saves a persistent session's record. The changes that are made during one save share the next. */
export class StoredSession {
  /** As it was opened. */
  readonly record: SessionRecord;
  readonly #session: Pick<SessionContext, "hub" | "clientId" | "fail">;
  readonly #describe: () => Partial<SessionRecord>;
  #next: Promise<boolean> | undefined = undefined;
  #last = Promise.resolve(true);

  constructor(session: SessionContext, record: SessionRecord, describe: () => Partial<SessionRecord>) {
    this.record = record;
    this.#session = session;
    this.#describe = describe;
  }

  /** Resolves to whether the present state is stored. If not, the connection has been failed. */
  save(): Promise<boolean> {
    return (this.#next ??= this.#last = this.#last.then(() => this.#write()));
  }

  /** Until the store has heard of the end, the will is not sent, so after an outage this goes on trying by itself. */
  async saveLast(): Promise<void> {
    const { hub, clientId } = this.#session;
    if (!(await this.save())) hub.store.insist("save", { clientId, record: this.#present() });
  }

  #present(): SessionRecord {
    return Object.assign({}, this.record, this.#describe());
  }

  async #write(): Promise<boolean> {
    const session = this.#session;
    const { hub, clientId } = session;
    this.#next = undefined;
    const record = this.#present();
    const isSaved = await hub.store.ask("save", { clientId, record }).catch(() => undefined);
    if (isSaved === false) session.fail(takenOver());
    if (isSaved === undefined) session.fail(new MqttError(Reason.unspecified, "the session could not be stored"));
    return isSaved === true;
  }
}

/** Sends what must not be sent before the session's state is safe. Calls keep their order. */
export function afterSave(session: SessionContext, send: () => void): void {
  if (session.stored) void session.stored.save().then((isSaved) => isSaved && !session.isClosed && send());
  else send();
}
