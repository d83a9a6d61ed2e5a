// Compiled, never run. A line marked as an expected error fails the check if it compiles.
import {
  connect,
  content,
  createEndpoint,
  defineSpecification,
  header,
  rabbitmq,
  stomp12,
} from "../../../../../src/protocols/stomp/index.ts";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): {
  is<Expected>(...proof: Same<Actual, Expected> extends true ? [] : [never]): void;
};
const ignore = () => {};

// @ts-expect-error Node's globals are absent, so src/protocols/stomp cannot be using them.
Buffer.alloc(1);

const secure = stomp12.extend({
  commands: {
    SEND: { required: { "security-level": header.oneOf("public", "secret") } },
    MESSAGE: { optional: { "security-level": header.oneOf("public", "secret") } },
    LOCATE: { sender: "client", required: { radius: header.integer() }, content: "application/point+json" },
    NOTICE: { sender: "server", required: { codes: header.list(header.integer()) }, content: "application/point+json" },
  },
  contentTypes: { "application/point+json": content.json<{ x: number }>() },
});

const standard = { CONNECTED: ignore, MESSAGE: ignore, RECEIPT: ignore, ERROR: ignore };
const endpoint = createEndpoint(
  secure,
  "client",
  {
    ...standard,
    CONNECTED(headers) {
      typeOf(headers.version).is<"1.0" | "1.1" | "1.2">();
      typeOf(headers["heart-beat"]).is<readonly [number, number] | undefined>();
      typeOf(headers.undeclared).is<string | undefined>();
    },
    MESSAGE(headers, body) {
      typeOf(headers["security-level"]).is<"public" | "secret" | undefined>();
      typeOf(body.as("application/point+json")).is<{ x: number }>();
      typeOf(body.value()).is<unknown>();
      // @ts-expect-error An unknown media type.
      body.as("image/png");
    },
    NOTICE(headers, body) {
      typeOf(headers.codes).is<readonly number[]>();
      typeOf(body.value()).is<{ x: number }>();
    },
  },
  ignore,
);

const send = { destination: "/queue/a", "security-level": "secret" } as const;
declare const dynamic: Record<string, string>;
endpoint.SEND(send, "text");
endpoint.SEND({ ...send, custom: "text" }, new Uint8Array());
endpoint.SEND({ ...dynamic, ...send });
endpoint.SEND({ ...send, "content-type": "application/point+json;charset=utf-8" }, { x: 1 });
endpoint.SEND({ ...send, "content-type": "application/json" }, [1]);
endpoint.LOCATE({ radius: 1 }, { x: 1 });
endpoint.DISCONNECT({ custom: "text" });
// @ts-expect-error A required header of the base is missing.
endpoint.SEND({ "security-level": "secret" });
// @ts-expect-error A required header of the extension is missing.
endpoint.SEND({ destination: "/queue/a" });
// @ts-expect-error Not one of the words.
endpoint.SEND({ ...send, "security-level": "top" });
// @ts-expect-error Text for a number.
endpoint.LOCATE({ radius: "1" }, { x: 1 });
// @ts-expect-error An undeclared header must be text.
endpoint.SEND({ ...send, custom: 1 });
// @ts-expect-error Content is text unless content-type says otherwise.
endpoint.SEND(send, { x: 1 });
// @ts-expect-error Content of the wrong shape for its type.
endpoint.SEND({ ...send, "content-type": "application/point+json" }, { y: 1 });
// @ts-expect-error Fixed content is missing.
endpoint.LOCATE({ radius: 1 });
// @ts-expect-error Content on a command that has none.
endpoint.BEGIN({ transaction: "t" }, "text");
// @ts-expect-error A command of the other side.
endpoint.RECEIPT({ "receipt-id": "1" });
// @ts-expect-error A handler is missing.
createEndpoint(secure, "client", standard, ignore);
// @ts-expect-error A handler for a command of this side.
createEndpoint(stomp12, "client", { ...standard, SEND: ignore }, ignore);
// @ts-expect-error A new command needs a sender.
stomp12.extend({ commands: { PING: {} } });
// @ts-expect-error So does each command of a new specification.
defineSpecification({ commands: { PING: { content: true } } });

// @ts-expect-error The standard requires an id,
createEndpoint(stomp12, "client", standard, ignore).SUBSCRIBE({ destination: "a" });
// and RabbitMQ does not.
createEndpoint(rabbitmq, "client", standard, ignore).SUBSCRIBE({ destination: "a", "prefetch-count": 1 });

const plain = await connect("ws://localhost");
await plain.send({ destination: "a", persistent: true }, "text");
// @ts-expect-error Text for a boolean.
await plain.send({ destination: "a", persistent: "true" });
for await (const message of await plain.subscribe({ destination: "a", ack: "client" })) {
  typeOf(message.headers.redelivered).is<boolean | undefined>();
  message.nack({ requeue: false });
  await plain.transaction((transaction) => transaction.ack(message));
}
// @ts-expect-error Not an ack mode.
await plain.subscribe({ destination: "a", ack: "manual" }, ignore);

const client = await connect("ws://localhost", {
  specification: secure,
  handlers: { NOTICE: (headers) => typeOf(headers.codes).is<readonly number[]>() },
});
await client.request("LOCATE", { radius: 1 }, { x: 1 });
await client.subscribe({ destination: "a" }, (message) => message.ack());
// @ts-expect-error The extension's header is missing.
client.post({ destination: "a" });
// @ts-expect-error In a transaction too.
await client.transaction((transaction) => transaction.send({ destination: "a" }));
// @ts-expect-error A command of the other side.
await client.request("NOTICE", { codes: [] }, { x: 1 });
// @ts-expect-error The extension's handler is missing.
await connect("ws://localhost", { specification: secure });

const tenants = rabbitmq.extend({ commands: { CONNECT: { required: { tenant: header.integer() } } } });
await connect("ws://localhost", { specification: tenants, headers: { tenant: 1 } });
// @ts-expect-error A required header of CONNECT is missing.
await connect("ws://localhost", { specification: tenants });
