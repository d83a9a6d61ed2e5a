// Exchanges and bindings, and the paths that messages take through them.

import type { DeclaredJson, JsonTable } from "./common.ts";

export interface ExchangeJson extends DeclaredJson {
  readonly internal: boolean;
  readonly policy: string | undefined;
}

export interface BindingJson {
  readonly vhost: string;
  readonly source: string;
  readonly destination: string;
  readonly destination_type: "queue" | "exchange";
  readonly routing_key: string;
  readonly arguments: JsonTable;
  readonly properties_key: string;
}

export interface StepJson extends Pick<BindingJson, "destination" | "destination_type" | "arguments"> {
  /** Null for a step that follows no binding. */
  readonly routing_key: string | null;
}

export interface HopJson extends StepJson {
  readonly via: "binding" | "alternate-exchange" | "default";
  readonly source: string;
}

/** What a queue would now do with a message. A full one refuses it, or drops its oldest message to make room. */
export type ArrivalJson = "arrives" | "down" | "refused" | "displaces";

export interface ExplanationJson {
  readonly routed: boolean;
  /** Why publishers must wait, during an alarm. */
  readonly blocked: string | null;
  readonly queues: readonly {
    readonly name: string;
    readonly outcome: ArrivalJson;
    readonly path: readonly HopJson[];
  }[];
  readonly unmatched: readonly {
    readonly exchange: string;
    readonly type: string;
    readonly reason: string;
    readonly binding_count: number;
    readonly bindings: readonly StepJson[];
  }[];
  readonly reason: string | null;
}

export interface DropJson {
  readonly vhost: string;
  readonly reason: string;
  readonly exchange: string | null;
  readonly routing_key: string | null;
  readonly queue: string | null;
  readonly count: number;
  /** Of the latest messages, newest first. */
  readonly message_ids: readonly string[];
  readonly first_at: number;
  readonly last_at: number;
}
