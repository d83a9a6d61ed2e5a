// The JSON that the HTTP API answers with. The routes are checked against these types, and the console and the command
// line read answers through them. Nothing here may need Node's types, since the console is compiled without them.

export type * from "./answers/access.ts";
export type * from "./answers/bridges.ts";
export type * from "./answers/clients.ts";
export type * from "./answers/cluster.ts";
export type * from "./answers/common.ts";
export type * from "./answers/definitions.ts";
export type * from "./answers/messages.ts";
export type * from "./answers/mqtt.ts";
export type * from "./answers/queues.ts";
export type * from "./answers/routing.ts";
export type * from "./answers/streams.ts";
