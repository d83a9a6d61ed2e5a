import fc from "fast-check";
import { expect, test } from "vitest";
import { connect } from "../../../../src/protocols/stomp-node/index.ts";
import { RawStomp } from "../../../support/raw-stomp.ts";
import { start } from "./fixture.ts";

const PREFIXES = ["/queue/", "/topic/", "/exchange/amq.fanout/", "/amq/queue/", "/reply-queue/", "/temp-queue/", ""];
const odd = fc.constantFrom("", "0", "-1", "99999999999999999", "\\n", "a\rb", "é".repeat(200), "amq.x", "%2F");
const mostly = (...usual: string[]) => fc.oneof({ arbitrary: fc.constantFrom(...usual), weight: 8 }, odd);
const destination = fc.tuple(fc.constantFrom(...PREFIXES), mostly("a", "b")).map((parts) => parts.join(""));
const header = fc.oneof(
  fc.tuple(fc.constantFrom("id", "receipt", "transaction", "x-queue-name", "type", "own"), mostly("a", "b")),
  fc.tuple(fc.constantFrom("persistent", "durable", "auto-delete", "exclusive", "requeue"), mostly("true", "false")),
  fc.tuple(fc.constantFrom("priority", "expiration", "timestamp", "prefetch-count", "x-max-length"), mostly("1")),
  fc.tuple(fc.constant("ack"), mostly("client", "client-individual")),
  fc.tuple(fc.constant("reply-to"), destination),
);
const command = fc.constantFrom(..."SEND SEND SEND SUBSCRIBE SUBSCRIBE UNSUBSCRIBE ACK BEGIN COMMIT ABORT".split(" "));
const frame = fc
  .tuple(command, destination, fc.array(header, { maxLength: 4 }))
  .map(([name, to, headers]) => [name, `destination:${to}`, ...headers.map((pair) => pair.join(":"))].join("|"));

test("any frames end in a receipt or an ERROR, and never in an internal error", async () => {
  const faults = [];
  const logger = { debug() {}, info() {}, warn() {}, error: (fields) => faults.push(fields) };
  const { broker, urls } = await start({ logger });
  const conversation = fc.asyncProperty(
    fc.constantFrom(urls.tcp, urls.ws),
    fc.constantFrom("1.0", "1.1", "1.2"),
    fc.array(frame, { maxLength: 30, size: "max" }),
    async (url, version, frames) => {
      const client = await RawStomp.logIn(url, `accept-version:${version}`);
      client.send(...frames, "DISCONNECT|receipt:bye");
      const last = (await client.lastFrames()).at(-1)!;
      expect(last.command === "ERROR" || last.headers["receipt-id"] === "bye").toBe(true);
      expect(faults).toEqual([]);
      expect(broker.statistics().connections).toBe(0);
    },
  );
  await fc.assert(conversation, { seed: 1, numRuns: Number(process.env.FUZZ_RUNS ?? 200) });
});

test("any headers of text come out as they went in", async () => {
  const client = await connect((await start()).urls.tcp, { reconnect: false, onError() {} });
  const messages = await client.subscribe({ destination: "/topic/#" });
  const text = (maxLength) => fc.string({ unit: fc.constantFrom(..."ab :\\\n\ré🐇"), maxLength, size: "max" });
  const names = fc.oneof(
    fc.constantFrom("type", "correlation-id", "app-id"),
    text(20).map((name) => `x${name}`),
  );
  const property = fc.asyncProperty(text(3), fc.dictionary(names, text(60)), text(200), async (key, some, long) => {
    const headers = { destination: `/topic/k${key}`, ...some, long };
    client.post(headers, "");
    const { subscription: _, "message-id": __, ...received } = (await messages.next()).value.headers;
    expect(received).toEqual({ ...headers, redelivered: false, "content-length": 0 });
  });
  await fc.assert(property, { seed: 1, numRuns: 500 });
});
