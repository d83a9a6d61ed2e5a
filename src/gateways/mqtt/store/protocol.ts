// What nodes ask of a vhost's store, which holds its persistent sessions and retained messages. All is plain JSON, and
// every request may be repeated, as it is when the store's leader changes.
import type { Principal } from "../../../access/principal.ts";
import type { Qos } from "../../../protocols/mqtt/packets.ts";
import { decodeForwarded, encodeForwarded } from "../../../protocols/mqtt/properties.ts";
import type { SubscriptionRequest } from "../../../protocols/mqtt/requests.ts";
import type { Envelope } from "../conversion.ts";

/** Bytes are in base64. */
export interface StoredMessage {
  readonly topic: string;
  readonly qos: Qos;
  readonly retain: boolean;
  readonly properties: string;
  readonly payload: string;
  readonly expiresAt?: number | undefined;
}

export interface StoredWill {
  readonly message: StoredMessage;
  readonly token: string;
  readonly delaySeconds: number;
  readonly expirySeconds: number | undefined;
  /** It is published with this user's rights, as they are by then. */
  readonly principal: Principal;
  /** Once it has been sent: the ids of the queues that may lack it, and when they are tried again. */
  readonly owedTo?: readonly string[];
  readonly retryAt?: number;
}

/** A QoS 2 delivery that is under way. It is released once the client has sent PUBREC. */
export type SentMessage = [packetId: number, token: string, isReleased: boolean];

/** What a session has besides its queues and their bindings. */
export interface SessionRecord {
  /** Differs from that of every earlier session with the same client id. */
  readonly id: string;
  /** The connection that opened it last. No other may save it. */
  readonly owner: string;
  /** The name of that connection's user. */
  readonly user: string;
  /** While a client is connected: its node, and the id of that node's process. */
  readonly node?: string | undefined;
  readonly run?: string | undefined;
  readonly disconnectedAt?: number | undefined;
  /** It only keeps a will. */
  readonly isClean?: boolean;
  readonly expirySeconds: number;
  readonly will?: StoredWill | undefined;
  /** If one of these has gone, the client must be told to subscribe again. */
  readonly queues?: readonly string[];
  readonly shared?: readonly SubscriptionRequest[];
  /** How many QoS 2 publishes have been answered, and the packet ids of those that await PUBREL. */
  readonly publishCount?: number;
  readonly received?: readonly number[];
  readonly sent?: readonly SentMessage[];
  /** The tokens of QoS 2 deliveries that the client has, and that their queue may deliver again. */
  readonly delivered?: readonly string[];
  /** The packet ids of the QoS 1 deliveries that were unacknowledged at the disconnect. */
  readonly unacknowledged?: readonly number[];
}

export interface RetainedSummary {
  readonly topic: string;
  readonly qos: Qos;
  readonly bytes: number;
  readonly storedAt: number;
  readonly expiresAt?: number | undefined;
}

export interface SessionQuery {
  /** A part of the client id, or with `isExact` all of it. */
  readonly contains: string;
  readonly isExact?: boolean;
  readonly user: string | undefined;
  readonly limit: number;
}

export interface SessionSummary extends Pick<SessionRecord, "user" | "node" | "disconnectedAt"> {
  readonly clientId: string;
  readonly isPersistent: boolean;
  readonly expiresAt?: number | undefined;
  /** Those that no binding tells. */
  readonly filters: readonly string[];
}

export interface SessionSummaries {
  readonly items: readonly SessionSummary[];
  /** Of all that match. */
  readonly total: number;
}

export interface Claimant {
  readonly clientId: string;
  readonly sessionId: string;
}

/** What to do with a shared subscription's message. It is orphaned if its member's session has ended. */
export type ClaimAnswer = "send" | "settled" | "orphaned" | { readonly handTo: string };

/** Each operation, with its request and its answer. */
export interface Operations {
  /** Answers with the session's record, which is `fresh` unless one is resumed. That is kept only if `isKept`. */
  open: [{ clientId: string; isCleanStart: boolean; isKept: boolean; fresh: SessionRecord }, SessionRecord];
  /** A session's user, and those of its subscriptions that no binding tells. */
  find: [{ clientId: string }, { user: string; shared: readonly SubscriptionRequest[] } | null];
  sessions: [SessionQuery, SessionSummaries];
  /** Answers false if another connection has opened the session since. */
  save: [{ clientId: string; record: SessionRecord }, boolean];
  /** Whether a persistent session belongs to the shared subscription with this queue. */
  isShared: [{ queue: string }, boolean];
  /** Without a claimant it only asks. */
  claim: [{ key: string; claimant: Claimant | undefined }, ClaimAnswer];
  /** The shared subscription's queue will not deliver the message again. */
  release: [{ key: string }, null];
  /** Without a payload it deletes. Answers false if a limit is in the way. */
  retain: [{ message: StoredMessage }, boolean];
  match: [{ filter: string }, string[]];
  /** Reads the first `count` of the topics, so that the answer stays small. Some may no longer have a message. */
  read: [{ topics: string[] }, { count: number; messages: StoredMessage[] }];
  describe: [{ topics: string[] }, RetainedSummary[]];
  /** Publishes the wills and ends the sessions that are due. */
  sweep: [Record<string, never>, null];
}

export type OperationName = keyof Operations;
export type StoreRequest = { [Name in OperationName]: [Name, Operations[Name][0]] }[OperationName];

export interface StoreAnswers {
  readonly answers: unknown[];
  /** In how many milliseconds the next sweep is due. */
  readonly sweepIn: number;
}

export function toStored({ topic, qos, retain, properties, expiresAt }: Envelope, payload: Buffer): StoredMessage {
  const encoded = encodeForwarded(properties).toString("base64");
  return { topic, qos, retain, properties: encoded, payload: payload.toString("base64"), expiresAt };
}

export function fromStored({ properties, payload, ...rest }: StoredMessage): { envelope: Envelope; payload: Buffer } {
  const envelope = { ...rest, properties: decodeForwarded(Buffer.from(properties, "base64")) };
  return { envelope, payload: Buffer.from(payload, "base64") };
}
