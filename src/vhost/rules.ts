import type { UserDefinition } from "../catalog/definitions.ts";
import type { Json } from "../protocols/amqp091/field-value.ts";

export interface PasswordRules {
  /** For new passwords, and for a given hash that names none. */
  readonly algorithm?: UserDefinition["hashingAlgorithm"];
  readonly minLength?: number;
  /** A regular expression that a new password must match. */
  readonly pattern?: string;
}

/** What a vhost gets when it is created, if its name matches `vhostPattern`. Each is by its name. */
export interface VhostDefaults {
  /** A user is created if it is missing, and given its permissions. A pattern that is left out allows everything. */
  readonly users?: ByName<{ password?: string; tags?: string[]; configure?: string; write?: string; read?: string }>;
  readonly operatorPolicies?: ByName<{ pattern?: string; applyTo?: string; definition?: Record<string, Json> }>;
  /** Only the first that matches is used. */
  readonly limits?: ByName<{ maxConnections?: number; maxQueues?: number }>;
}

type ByName<Fields> = Readonly<Record<string, Fields & { vhostPattern?: string }>>;

/** What an operator may demand of the whole broker. Each is off unless it is set. */
export interface Rules {
  passwordRules?: PasswordRules;
  vhostDefaults?: VhostDefaults;
  /** For the whole cluster. Declares that arrive at the same moment can together go past one. */
  maxVhosts?: number;
  maxQueues?: number;
  maxExchanges?: number;
  maxChannelsPerNode?: number;
  maxConsumersPerChannel?: number;
  /** Unset, it is 1,000. */
  maxSuperStreamPartitions?: number;
  /** The copies of a new quorum queue whose arguments give no number. */
  quorumGroupSize?: number;
  /** Milliseconds from connecting to the end of the login. */
  handshakeTimeout?: number;
  /** What each published message is given: the time of its arrival, and the name of the node that took it. */
  interceptors?: Readonly<Partial<Record<"timestamp" | "routingNode", "overwrite" | "if-missing">>>;
  /** No shovel declares a queue that it is told to use. */
  shovelsArePredeclared?: boolean;
  /** Labels that the HTTP API's overview shows. */
  nodeTags?: Readonly<Record<string, string>>;
}
