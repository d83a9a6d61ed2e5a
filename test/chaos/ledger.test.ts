import { describe, expect, onTestFinished } from "vitest";
import { Random } from "../simulation/world/random.ts";
import { eventually } from "../support/client.ts";
import { connect, test } from "../support/http.ts";
import * as amqp091 from "./clients/amqp091.ts";
import * as amqp10 from "./clients/amqp10.ts";
import * as stomp from "./clients/stomp.ts";
import { Ledger, type Promises } from "./ledger.ts";
import { StreamLedger } from "./stream-ledger.ts";
import { Traffic } from "./traffic.ts";

const STRICT: Promises = { repeats: "marked", order: "strict" };
const findingsOf = (ledger: Ledger) => [...ledger.debts(), ...ledger.breaches()].map((text) => text.split(": ")[1]);

// A script has three messages, which are confirmed unless it says otherwise. A number is a delivery, and `!` its mark.
// oxfmt-ignore
test.for([
  ["0 1 2", {}, []],
  ["0 2", {}, ["lost"]],
  ["in-doubt:1 0 2", {}, []],
  ["in-doubt:1 0 2 1", {}, []],
  ["unanswered:1 0 1 2", {}, ["never answered"]],
  ["withdrawn:1 0 1 2", {}, ["delivered after a rollback"]],
  ["0 1 1! 2", {}, []],
  ["0 1 1 2", {}, ["repeated without a mark"]],
  ["0 1 1 2", { repeats: "allowed" }, []],
  ["0 1 1! 2", { repeats: "never" }, ["repeated"]],
  ["0 settle:0 0! 1 2", {}, ["back after a committed ack"]],
  ["0 2 1!", {}, ["overtaken"]],
  ["0 2 1!", { order: "unless-marked" }, []],
  ["0 2 1", { order: "unless-marked" }, ["overtaken"]],
  ["1 0 2", { keys: 2 }, []],
  ["1 2 0", { keys: 2 }, ["overtaken"]],
  ["0 1 2", { delayMilliseconds: 600_000 }, ["early"]],
] as const)("the ledger judges %s under %j", ([script, promises, findings]) => {
  const ledger = new Ledger("flow", { ...STRICT, ...promises });
  const entries = [ledger.next(), ledger.next(), ledger.next()];
  for (const step of script.split(" ")) {
    const [word, id] = step.split(":");
    if (id === undefined) ledger.receive(entries[parseInt(word)].body, word.endsWith("!"));
    else if (word === "settle") ledger.settle(Number(id));
    else if (word !== "unanswered") ledger.answer(Number(id), word);
  }
  for (const { id } of entries) if (!script.includes(`unanswered:${id}`)) ledger.answer(id, "confirmed");
  expect(findingsOf(ledger)).toEqual(findings);
});

// Two readers share a stream of two confirmed messages. `a0=1` says that the first is given message 1 at offset 0.
// oxfmt-ignore
test.for([
  ["a0=0 a1=1 b0=0 b1=1", []],
  ["a0=0 a1=1 b0=0", ["unread"]],
  ["a0=0 b0=0", ["lost"]],
  ["a0=0 a1=1 b1=1", ["out of step"]],
  ["a0=0 a0=0 a1=1 b0=0 b1=1", ["out of step"]],
  ["a0=0 a1=1 b0=0 b1=0", ["another message at an offset"]],
  ["a0=0 a1=0 a2=1 b0=0 b1=0 b2=1", ["repeated"]],
  ["a0=1 a1=0 b0=1 b1=0", ["overtaken"]],
] as const)("the ledger of a stream judges %s", ([script, findings]) => {
  const ledger = new StreamLedger("flow", { repeats: "never", order: "strict" });
  const entries = [ledger.next(), ledger.next()];
  const readers = { a: ledger.reader("a"), b: ledger.reader("b") };
  for (const { id } of entries) ledger.answer(id, "confirmed");
  for (const [reader, offset, , id] of script.split(" ")) readers[reader].take(Number(offset), entries[id].body);
  expect(findingsOf(ledger)).toEqual(findings);
});

// Each pair is an offset that is stored, and the one that is then read back.
// oxfmt-ignore
test.for([
  [[[1, 1], [2, 2]], []],
  [[[1, 1], [2, 1], [3, 2]], []],
  [[[1, -1], [2, 2], [3, 1]], []],
  [[[1, 1], [2, 2], [3, 1]], ["wrong stored offset"]],
  [[[1, 1], [2, -1]], ["wrong stored offset"]],
  [[[1, 5]], ["wrong stored offset"]],
] as const)("the ledger of a stream judges the stored offsets %j", async ([stores, findings]) => {
  const ledger = new StreamLedger("flow", STRICT);
  for (const [offset, found] of stores) await ledger.storeOffset(offset, async () => found);
  expect(findingsOf(ledger)).toEqual(findings);
});

describe.for(Object.entries({ amqp091, amqp10, stomp }))("through the clients of %s", ([, { publish, consume }]) => {
  test.for([
    ["lost", () => []],
    ["overtaken", (body) => [body]],
    ["repeated without a mark", (body) => [body, body]],
    ["invented or changed", (body) => [Buffer.concat([body, Buffer.from("!")])]],
  ] as const)("a message that somebody takes from its queue is found %s", async ([finding, putBack], { start }) => {
    const broker = await start({ wsPort: 0 });
    const node = { name: "a", amqp: broker.amqpPort, ws: Number(new URL(broker.wsUrl).port) };
    const traffic = new Traffic([node], new Random(1), () => {});
    onTestFinished(() => traffic.stop());
    const saboteur = await connect(broker.amqpUrl);
    const ledger = traffic.ledger(await saboteur.declare("flow"), STRICT);
    traffic.phase = "publishing";
    publish(traffic, ledger, "flow");
    await eventually(() => expect(ledger.figures().confirmed).toBeGreaterThan(1));
    traffic.phase = "draining";

    const first = await saboteur.take("flow");
    saboteur.channel.ack(first);
    await saboteur.send("flow", [...putBack(first.content), ledger.next().body]);
    ledger.answer(ledger.sentCount - 1, "confirmed");
    consume(traffic, ledger, "flow");
    await eventually(() => expect(ledger.hasFlowedSince(ledger.sentCount - 1)).toBe(true));
    expect(findingsOf(ledger)).toContain(finding);
  });
});
