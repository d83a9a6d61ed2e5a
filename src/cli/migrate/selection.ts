import { RECORD_PARAMETER } from "./earlier-runs.ts";
import { type Definitions, type Entry, keyOf, type ListedQueue, mapSections, type Survey } from "./survey.ts";

/** They describe the broker itself. Federation tells brokers apart by their names. */
const OWN_PARAMETERS = ["cluster_name", "internal_cluster_id", RECORD_PARAMETER];

/**
 * Why the queue belongs to a client of RabbitMQ, if it does. A copy would never have a consumer, and so would fill for
 * ever. A client declares such a queue anew when it connects.
 */
export function whyTemporary(queue: ListedQueue): string | undefined {
  if (queue.exclusive) return "it is exclusive to one connection";
  const isInUse = (queue.consumers ?? 0) > 0 || queue.name.startsWith("amq.gen-");
  return queue.auto_delete && isInUse ? "it is auto-delete, and goes with its consumers" : undefined;
}

/** A copy of such a shovel would pass on again what RabbitMQ's has passed on, since a stream keeps its messages. */
export function isStreamShovel({ component, value = {} }: Entry, { queues }: Survey): boolean {
  if (component !== "shovel") return false;
  const isSource = ({ type, name }: ListedQueue): boolean => type === "stream" && name === value["src-queue"];
  return "x-stream-offset" in Object(value["src-consumer-args"]) || queues.some(isSource);
}

export interface Selecting {
  readonly isWhole: boolean;
  /** The administrator who runs the migration on Leveret. */
  readonly user: string;
}

/** The definitions to copy from `source`. */
export function selectDefinitions(source: Survey, target: Survey, { isWhole, user }: Selecting): Definitions {
  const vhosts = new Map(source.vhosts.map((vhost) => [vhost.name, vhost]));
  const all = mapSections((section) =>
    source.definitions[section].filter(({ vhost }) => vhost === undefined || vhosts.has(vhost)),
  );
  const queues = new Map(
    source.queues.filter((queue) => !whyTemporary(queue)).map((queue) => [keyOf(queue.vhost, queue.name), queue]),
  );
  const permitted = new Set([...all.permissions, ...all.topic_permissions].map((each) => each.user));
  const entered = new Set(
    [...all.permissions, ...target.definitions.permissions]
      .filter((each) => each.user === user)
      .map(({ vhost }) => vhost),
  );
  // Restoring needs a connection to the vhost, and no right in it.
  const entry = (vhost: string): Entry & Record<string, string> => ({
    user,
    vhost,
    configure: "",
    write: "",
    read: "",
  });
  return {
    ...all,
    // A new password for the command's own user would lock it out half-way.
    users: all.users.filter(({ name }) => name !== user && (isWhole || permitted.has(name))),
    vhosts: all.vhosts.flatMap((vhost) => {
      // RabbitMQ 3.10 lists a vhost's description and tags, but does not export them.
      const listed = vhosts.get(vhost.name!);
      return listed ? { metadata: listed.metadata, ...vhost } : [];
    }),
    permissions: [...all.permissions, ...[...vhosts.keys()].filter((vhost) => !entered.has(vhost)).map(entry)],
    global_parameters: all.global_parameters.filter(({ name }) => isWhole && !OWN_PARAMETERS.includes(name!)),
    parameters: all.parameters.filter((each) => !isStreamShovel(each, source)),
    // An export does not say the type of a queue that is older than its vhost's default type.
    queues: all.queues.flatMap((queue) => {
      const listed = queues.get(keyOf(queue.vhost, queue.name));
      return listed ? { ...queue, type: listed.type } : [];
    }),
    bindings: all.bindings
      .filter((each) => each.destination_type !== "queue" || queues.has(keyOf(each.vhost, each.destination)))
      .map(withVoids),
  };
}

/**
 * RabbitMQ exports an argument without a value, which matches any value of its header, as the text `undefined`. Taken
 * as text, the binding would miss its messages.
 */
function withVoids(binding: Entry): Entry {
  const entries = Object.entries(binding.arguments ?? {});
  return {
    ...binding,
    arguments: Object.fromEntries(entries.map(([name, value]) => [name, value === "undefined" ? null : value])),
  };
}
