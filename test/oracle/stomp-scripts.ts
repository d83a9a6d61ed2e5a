const LOGIN = "CONNECT|accept-version:1.2|login:guest|passcode:guest";
const loggedIn = (...frames: string[]) => [LOGIN, ...frames];

/**
 * Frames to send, in which `|` stands for a line break and `||` starts the body. `$ack`, `$id` and `$reply` are from
 * the latest MESSAGE.
 */
export const SCRIPTS: Record<string, string[]> = {
  handshake: ["SEND|destination:a", "CONNECT|accept-version:9.9", "CONNECT"],
  "unknown vhost": ["CONNECT|accept-version:1.1,1.2|host:example"],
  "heart-beats": ["STOMP|accept-version:1.1|heart-beat:100,20000", "DISCONNECT|receipt:r"],
  "refusals that leave the connection open": loggedIn(
    "HELLO",
    "SEND",
    "SEND|destination:/nowhere/a",
    "SEND|destination:/queue/a/b",
    "SEND|destination:/topic/a/b",
    "SEND|destination:/exchange/a/b/c",
    "SEND|destination:/queue/",
    "SEND|destination:/temp-queue/a",
    "SEND|destination:/queue/a|message-id:1",
    "SEND|destination:/queue/a|transaction:none",
    "SUBSCRIBE|id:1",
    "SUBSCRIBE|id:1|destination:/temp-queue/a",
    "UNSUBSCRIBE|id:none",
    "UNSUBSCRIBE",
    "ACK",
    "ACK|id:none",
    "BEGIN",
    "COMMIT|transaction:none",
    "ABORT|transaction:none",
  ),
  properties: loggedIn(
    "SUBSCRIBE|id:1|destination:/queue/properties|receipt:r",
    "SEND|destination:/queue/properties|persistent:true|content-type:text/x|content-encoding:e|priority:3|" +
      "correlation-id:c|expiration:60000|timestamp:17|type:t|app-id:a|user-id:guest|amqp-message-id:m|" +
      "reply-to:/queue/replies|own:a\\cb\\n\\\\é|own:second|content-length:2||hi",
    "SEND|destination:properties|persistent:false|reply-to:bare",
  ),
  destinations: loggedIn(
    "SUBSCRIBE|id:1|destination:/topic/a.*",
    "SUBSCRIBE|id:2|destination:/exchange/amq.direct/k%2Fl",
    "SUBSCRIBE|id:3|destination:/exchange/amq.fanout",
    "SUBSCRIBE|destination:/queue/x%2Fy",
    "SEND|destination:/topic/a.b",
    "SEND|destination:/exchange/amq.topic/a.c",
    "SEND|destination:/exchange/amq.direct/k%2Fl",
    "SEND|destination:/exchange/amq.fanout",
    "SEND|destination:/amq/queue/x%2Fy",
    "UNSUBSCRIBE|destination:/queue/x%2Fy|receipt:r",
  ),
  "missing exchange": loggedIn("SUBSCRIBE|id:1|destination:/exchange/none/k"),
  "missing queue": loggedIn("SUBSCRIBE|id:1|destination:/amq/queue/none"),
  "repeated id": loggedIn("SUBSCRIBE|id:1|destination:/topic/a", "SUBSCRIBE|id:1|destination:/topic/b"),
  "temporary queue": loggedIn(
    "SUBSCRIBE|id:1|destination:/queue/calls",
    "SEND|destination:/queue/calls|reply-to:/temp-queue/t",
    "SEND|destination:$reply||answer",
  ),
  acks: loggedIn(
    "SUBSCRIBE|id:1|destination:/queue/acks|ack:client-individual|prefetch-count:1",
    "SEND|destination:/queue/acks||a",
    "SEND|destination:/queue/acks||b",
    "NACK|id:$ack",
    "NACK|id:$ack|requeue:false",
    "ACK|id:$ack|receipt:r",
    "ACK|id:$ack",
  ),
  "acks in 1.0": [
    "CONNECT",
    "SUBSCRIBE|destination:/queue/old|ack:client|prefetch-count:2",
    ...["a", "b", "c", "d"].map((body) => `SEND|destination:/queue/old||${body}`),
    "ACK|message-id:$id",
  ],
  transactions: loggedIn(
    "SUBSCRIBE|id:1|destination:/queue/work",
    "BEGIN|transaction:a",
    "BEGIN|transaction:b|receipt:r",
    "SEND|destination:/queue/work|transaction:a||aborted",
    "SEND|destination:/queue/work|transaction:b||committed",
    "ABORT|transaction:a|receipt:r",
    "COMMIT|transaction:b",
  ),
  "queue arguments": loggedIn(
    ...["a", "b"].map((body) => `SEND|destination:/queue/short|x-max-length:1||${body}`),
    "SUBSCRIBE|id:1|destination:/queue/short|x-max-length:1",
  ),
  "other arguments": loggedIn(
    "SEND|destination:/queue/one|x-max-length:1",
    "SUBSCRIBE|id:1|destination:/queue/one|x-max-length:2",
  ),
  "other arguments on another connection": loggedIn("SUBSCRIBE|id:1|destination:/queue/short|x-max-length:2"),
  "durable subscription": loggedIn(
    "SUBSCRIBE|destination:/topic/kept|durable:true|auto-delete:false",
    "SUBSCRIBE|id:1|destination:/topic/kept|durable:true|auto-delete:false",
    "UNSUBSCRIBE|id:1",
    "SEND|destination:/topic/kept||kept",
    "SUBSCRIBE|id:1|destination:/topic/kept|durable:true|auto-delete:false",
    "UNSUBSCRIBE|id:1|durable:true|auto-delete:false",
    "SEND|destination:/topic/kept||gone",
    "SUBSCRIBE|id:1|destination:/topic/kept|durable:true|auto-delete:false|receipt:r",
  ),
};
