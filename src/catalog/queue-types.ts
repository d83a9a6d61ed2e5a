import { MIRROR_KEYS } from "./mirror-keys.ts";

/** All that differs between the types of queue. `QUEUE_ARGUMENTS` says which arguments belong to only one of them. */
export interface QueueTypeTraits {
  readonly engine: "queue" | "stream";
  /** Whether it may be exclusive, auto-delete or not durable. */
  readonly mayBeTemporary: boolean;
  /** Whether a message is stored even if it is not persistent. */
  readonly storesEveryMessage: boolean;
  /** Whether deliveries are counted even where no limit or retry needs that. */
  readonly alwaysCountsDeliveries: boolean;
  /** The priorities that a queue without `x-max-priority` tells apart. Any below `lowest` counts as none. */
  readonly priorities: { readonly lowest: number; readonly highest: number };
  /** Which consumer becomes the single active one. */
  readonly activeConsumer: "first" | "highest-priority";
  /** With `mirroring`, a queue has copies only if a policy asks for them. */
  readonly replication: "mirroring" | "raft";
  /** The queue passes over a policy that has one of these keys, as it does in RabbitMQ. */
  readonly unsupportedPolicyKeys: readonly string[];
}

const STREAM_KEYS = ["max-age", "stream-max-segment-size-bytes", "initial-cluster-size"];
// oxfmt-ignore
const QUEUE_KEYS = [
  "expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key", "max-length", "max-in-memory-length",
  "max-in-memory-bytes", "overflow", "queue-mode", "queue-master-locator", "target-group-size", "order-by",
  "delayed-retry-type", "delayed-retry-min", "delayed-retry-max",
];
/**
 * RabbitMQ has these keys for quorum queues only. Leveret's classic queues support them too, but only in a policy whose
 * `apply-to` is `classic_queues`.
 */
export const EXTRA_CLASSIC_KEYS = ["delivery-limit", "dead-letter-strategy"];

export const QUEUE_TYPES = {
  classic: {
    engine: "queue",
    mayBeTemporary: true,
    storesEveryMessage: false,
    alwaysCountsDeliveries: false,
    priorities: { lowest: 0, highest: 0 },
    activeConsumer: "first",
    replication: "mirroring",
    unsupportedPolicyKeys: [...STREAM_KEYS, ...EXTRA_CLASSIC_KEYS],
  },
  quorum: {
    engine: "queue",
    mayBeTemporary: false,
    storesEveryMessage: true,
    alwaysCountsDeliveries: true,
    // RabbitMQ 4.0 to 4.2 put those above 4 first, and 4.3 also orders them among themselves, up to 31.
    priorities: { lowest: 5, highest: 31 },
    activeConsumer: "highest-priority",
    replication: "raft",
    unsupportedPolicyKeys: [...STREAM_KEYS, ...MIRROR_KEYS, "queue-mode", "queue-master-locator"],
  },
  stream: {
    engine: "stream",
    mayBeTemporary: false,
    storesEveryMessage: true,
    alwaysCountsDeliveries: false,
    priorities: { lowest: 0, highest: 0 },
    activeConsumer: "first",
    replication: "raft",
    unsupportedPolicyKeys: [...QUEUE_KEYS, ...EXTRA_CLASSIC_KEYS, ...MIRROR_KEYS],
  },
} as const satisfies Record<string, QueueTypeTraits>;

export type QueueType = keyof typeof QUEUE_TYPES;

export const QUEUE_TYPE_NAMES = Object.keys(QUEUE_TYPES) as QueueType[];

/** The types whose messages leave when they are consumed. A queue can be changed from one of them to another. */
export const CONSUMED_TYPE_NAMES = QUEUE_TYPE_NAMES.filter((name) => QUEUE_TYPES[name].engine === "queue");

export function isQueueType(name: string): name is QueueType {
  return Object.hasOwn(QUEUE_TYPES, name);
}
