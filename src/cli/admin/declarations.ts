export interface Declaration {
  readonly help: string;
  /** As commander takes them. */
  readonly arguments?: string;
  readonly flags?: Readonly<Record<string, string>>;
}

const inVhost = { "--vhost <name>": "the virtual host (default: /)" };
const byVhost = { "--vhost <name>": "only this virtual host" };
const withArguments = { "--arg <name=value...>": "an argument; numbers, true and false are read as JSON" };
const lifetime = {
  "--transient": "do not keep it across a restart",
  "--auto-delete": "delete it when it falls out of use",
};
const binding = {
  arguments: "<exchange> <destination> [routing-key]",
  flags: { "--to-exchange": "the destination is an exchange, not a queue", ...withArguments, ...inVhost },
};
const tags = { "--tags <list>": "with commas between: administrator, monitoring, policymaker, management" };
const maxConnections = { "--max-connections <count>": "-1 for no limit" };
const operator = { "--operator": "an operator policy" };
const matching = {
  "--message-id <id>": "only messages with this message id",
  "--correlation-id <id>": "only messages with this correlation id",
  "--property <name=value...>": "only messages with this property, such as type; a name alone matches any value",
  "--routing-key <key>": "only messages with this key",
  "--header <name=value...>": "only messages with this header; a name alone matches any value",
  "--body <text>": "only messages whose body contains this",
  ...inVhost,
};
const chosen = {
  "--state <state>": "ready (the default), held or delayed",
  "--id <id...>": "only this message",
  ...matching,
};

export const GROUPS: Readonly<Record<string, string>> = {
  queues: "list, add, change, purge and delete queues",
  messages: "look at, send back, move and delete a queue's messages",
  delayed: "list, cancel and release the messages of a delayed exchange",
  retained: "list and delete the retained messages of MQTT",
  jobs: "watch and cancel long moves and deletions",
  exchanges: "list, add and delete exchanges",
  bindings: "list, add and delete bindings",
  connections: "list and close connections",
  consumers: "list consumers",
  users: "list, add, change and delete users",
  permissions: "say what users may do in virtual hosts",
  vhosts: "list, add, limit and delete virtual hosts",
  policies: "set arguments on all queues or exchanges that match a pattern",
  shovels: "move messages between queues and brokers",
  federation: "bring the messages of other brokers to exchanges and queues",
  definitions: "export and import users, queues and so on, in RabbitMQ's format",
  cluster: "look after a cluster",
};

/** The commands that are clients of the HTTP API. */
// oxfmt-ignore
export const COMMANDS = {
  status: { help: "show a running broker's totals and alarms" },

  "queues list": { help: "list queues", flags: byVhost },
  "queues show": { help: "show all about a queue", arguments: "<name>", flags: inVhost },
  "queues add": { help: "declare a queue", arguments: "<name>", flags: { "--type <type>": "classic, quorum or stream", ...lifetime, ...withArguments, ...inVhost } },
  "queues change": { help: "change a queue's arguments or type, and keep its messages and consumers", arguments: "<name>", flags: { "--type <type>": "classic or quorum", ...withArguments, "--unset <name...>": "remove this argument", "--forget-former": "stop accepting declares with former arguments", "--dry-run": "only say what would happen", "--yes": "do it even if it drops messages, or brings other policies", ...inVhost } },
  "queues purge": { help: "remove a queue's ready messages", arguments: "<name>", flags: inVhost },
  "queues delete": { help: "delete a queue and its messages", arguments: "<name>", flags: { "--if-empty": "only if it has no messages", "--if-unused": "only if it has no consumers", ...inVhost } },

  "messages list": { help: "show messages, and change nothing", arguments: "<queue>", flags: { "--state <state>": "ready (the default), unacked, held or delayed", "--from <start>": "in a stream: an offset, a time, an age such as 1h, or last", "--count <number>": "at most this many (default: 50)", ...matching } },
  "messages redrive": { help: "send dead letters back to the queues that they died in", arguments: "<queue>", flags: chosen },
  "messages move": { help: "move messages to another queue", arguments: "<queue> <destination>", flags: { "--to-exchange": "the destination is an exchange", "--new-routing-key <key>": "for that exchange, in place of each message's own", ...chosen } },
  "messages delete": { help: "delete chosen messages", arguments: "<queue>", flags: chosen },
  "delayed list": { help: "show the messages that wait, oldest first", arguments: "<exchange>", flags: { "--count <number>": "at most this many (default: 50)", ...matching } },
  "delayed cancel": { help: "delete chosen messages before they are due", arguments: "<exchange>", flags: { "--id <id...>": "only this message", ...matching } },
  "delayed release": { help: "route chosen messages now", arguments: "<exchange>", flags: { "--id <id...>": "only this message", ...matching } },
  "retained list": { help: "list them, or those that match a topic filter", arguments: "[filter]", flags: inVhost },
  "retained delete": { help: "delete those that match a topic filter, such as 'sensors/#'", arguments: "<filter>", flags: inVhost },
  "jobs list": { help: "list a queue's running and recent jobs", arguments: "<queue>", flags: inVhost },
  "jobs cancel": { help: "stop a job; what has moved stays moved", arguments: "<queue> <id>", flags: inVhost },

  "exchanges list": { help: "list exchanges", flags: byVhost },
  "exchanges add": { help: "declare an exchange", arguments: "<name>", flags: { "--type <type>": "direct (the default), fanout, topic, headers, x-consistent-hash, x-delayed-message or x-message-deduplication", "--internal": "only other exchanges may publish to it", ...lifetime, ...withArguments, ...inVhost } },
  "exchanges delete": { help: "delete an exchange", arguments: "<name>", flags: inVhost },

  "bindings list": { help: "list bindings", flags: byVhost },
  "bindings add": { help: "bind a queue to an exchange", ...binding },
  "bindings delete": { help: "remove a binding", ...binding },

  "connections list": { help: "list connections", flags: byVhost },
  "connections close": { help: "close a connection", arguments: "<name>" },
  "consumers list": { help: "list consumers, and what each has not acknowledged", flags: byVhost },

  "users list": { help: "list users" },
  "users add": { help: "add a user, whose password is asked for or read from standard input", arguments: "<name>", flags: { ...tags, "--passwordless": "for a user who logs in with a certificate" } },
  "users set": { help: "change a user", arguments: "<name>", flags: { "--new-password": "ask for one, or read it from standard input", ...tags, ...maxConnections, "--max-channels <count>": "-1 for no limit" } },
  "users delete": { help: "delete a user, and close that user's connections", arguments: "<name>" },

  "permissions list": { help: "list permissions", flags: byVhost },
  "permissions set": { help: "give a user three patterns: '.*' allows every name, and '' none", arguments: "<user> <configure> <write> <read>", flags: inVhost },
  "permissions delete": { help: "shut a user out of a virtual host", arguments: "<user>", flags: inVhost },

  "vhosts list": { help: "list virtual hosts" },
  "vhosts add": { help: "add a virtual host", arguments: "<name>", flags: { "--description <text>": "what it is for" } },
  "vhosts set": { help: "limit a virtual host, or trace it", arguments: "<name>", flags: { "--tracing <on|off>": "copy its publishes and deliveries to amq.rabbitmq.trace", ...maxConnections, "--max-queues <count>": "-1 for no limit" } },
  "vhosts delete": { help: "delete a virtual host and all that is in it", arguments: "<name>" },

  "policies list": { help: "list policies", flags: { ...operator, ...byVhost } },
  "policies set": { help: "add or replace a policy, with settings such as max-length=1000", arguments: "<name> <pattern> <setting=value...>", flags: { "--apply-to <kind>": "all (the default), queues, classic_queues, quorum_queues or exchanges", "--priority <number>": "of the policies that match, the highest applies", ...operator, ...inVhost } },
  "policies delete": { help: "delete a policy", arguments: "<name>", flags: { ...operator, ...inVhost } },

  "shovels list": { help: "list shovels, with the reason if one is not moving messages", flags: byVhost },
  "shovels add": { help: "add or replace a shovel, with settings such as src-uri=amqp://host src-queue=a dest-queue=b; a URI that is left out means this virtual host", arguments: "<name> <setting=value...>", flags: inVhost },
  "shovels restart": { help: "connect a shovel anew", arguments: "<name>", flags: inVhost },
  "shovels delete": { help: "delete a shovel", arguments: "<name>", flags: inVhost },
  "federation list": { help: "list the links, with the reason if one is not moving messages", flags: { "--upstreams": "list the upstreams instead", ...byVhost } },
  "federation add": { help: "add or replace an upstream, with settings such as uri=amqp://host; a policy then names it", arguments: "<upstream> <setting=value...>", flags: inVhost },
  "federation restart": { help: "connect an upstream's links anew, or the link with this id", arguments: "<upstream>", flags: inVhost },
  "federation delete": { help: "delete an upstream, its links, and the queues that they made there", arguments: "<upstream>", flags: inVhost },

  "definitions export": { help: "write definitions to a file, or to standard output", arguments: "[file]", flags: byVhost },
  "definitions import": { help: "merge a file's definitions into the broker's", arguments: "<file>", flags: { "--dry-run": "only list what would change", "--skip-unsupported": "leave out what is refused, name it, and import the rest", "--vhost <name>": "put them all in this virtual host" } },

  backup: { help: "copy all definitions and messages of a running node or cluster into a new data folder", arguments: "<folder>", flags: { "--skip-unavailable": "leave out the messages of queues that have no leader, instead of failing" } },
  restore: { help: "put one queue's messages from a backup into the running broker", arguments: "<folder> <queue>", flags: { "--to <name>": "into a queue of another name", "--to-vhost <name>": "into another virtual host", "--append": "even if that queue has messages", ...inVhost } },

  "cluster status": { help: "list the nodes, and how many queues each leads" },
  "cluster forget": { help: "remove a node that is lost for good, and the queues that only it had", arguments: "<node>", flags: { "--yes": "do it; without this, it only says what would be deleted" } },
  "cluster drain": { help: "move the leaders off a node, and place no more there", arguments: "<node>" },
  "cluster revive": { help: "let a drained node lead queues again", arguments: "<node>" },
  "cluster rebalance": { help: "spread the leaders of replicated queues over the nodes" },
  "cluster move-leader": { help: "move a replicated queue's leader", arguments: "<queue> <node>", flags: inVhost },
  "cluster add-member": { help: "give a quorum queue a copy on a node", arguments: "<queue> <node>", flags: inVhost },
  "cluster remove-member": { help: "delete a quorum queue's copy on a node", arguments: "<queue> <node>", flags: inVhost },
  "cluster sync": { help: "begin to send a queue's copies the messages that they lack", arguments: "<queue>", flags: inVhost },
  "cluster cancel-sync": { help: "stop sending them, until the next sync", arguments: "<queue>", flags: inVhost },

  publish: { help: "publish a message, whose body is standard input unless given", arguments: "<routing-key> [body]", flags: { "--exchange <name>": "without it, the routing key is a queue's name", "--header <name=value...>": "numbers, true and false are read as JSON", "--content-type <type>": "such as application/json", "--message-id <id>": "its message id", "--correlation-id <id>": "its correlation id", "--property <name=value...>": "any other, such as priority=5, expiration=60000 or reply_to=answers", "--transient": "do not keep it across a restart", ...inVhost } },
  explain: { help: "say where a message would go, without publishing it", arguments: "<routing-key>", flags: { "--exchange <name>": "without it, the routing key is a queue's name", "--header <name=value...>": "numbers, true and false are read as JSON", ...inVhost } },
  find: { help: "search a virtual host's queues, delayed exchanges and recent drops for messages", flags: { "--count <number>": "at most this many (default: 50)", ...matching } },
  tail: { help: "show messages live as they reach a queue or pass an exchange, and take none", arguments: "[queue]", flags: { "--queue <name>": "the same as the argument", "--exchange <name>": "watch this exchange, not a queue", "--deliveries": "also show what the queue delivers", "--count <number>": "stop after this many", ...matching } },
  events: { help: "show who lately changed what, and the refused logins", flags: { "--count <number>": "the latest so many (default: 50)", "--event <prefix>": "only events that begin so, such as queue.deleted or user.", ...byVhost } },
  drops: { help: "list the messages that were lately dropped, and why", flags: byVhost },
  get: { help: "show a queue's next messages, and change nothing", arguments: "<queue>", flags: { "--count <number>": "how many (default: 1)", "--ack": "remove them from the queue", "--raw": "write only the bodies, byte for byte", ...inVhost } },
} as const satisfies Record<string, Declaration>;

export type CommandName = keyof typeof COMMANDS;
