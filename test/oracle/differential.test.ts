// Plays random sequences of operations on Leveret and on RabbitMQ, and shrinks any difference to a short sequence.
//   ORACLE_SEED  replays an earlier run, whose seed was printed
//   ORACLE_RUNS  how many sequences to play
import { randomInt } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { startBroker } from "../../src/index.ts";
import { startRabbitMq } from "../support/rabbitmq.ts";
import { anySequence } from "./operations.ts";
import { Session } from "./session.ts";

const seed = Number(process.env.ORACLE_SEED ?? randomInt(2 ** 31));
const numRuns = Number(process.env.ORACLE_RUNS ?? 100);

/** RabbitMQ can answer a question ahead of earlier work, so it is asked again, more patiently, before it is believed. */
const REFERENCE_QUIET_ROUNDS = [1, 4, 8];
const QUIET_ROUNDS = 2;

async function compare(amqpUrl: string, referenceUrl: string, operations) {
  const actual = await Session.play(amqpUrl, operations, QUIET_ROUNDS);
  let expected;
  for (const quietRounds of REFERENCE_QUIET_ROUNDS) {
    expected = await Session.play(referenceUrl, operations, quietRounds);
    if (isDeepStrictEqual(actual, expected)) return;
  }
  const step = actual.findIndex((entry, index) => !isDeepStrictEqual(entry, expected[index]));
  const story = actual.slice(0, step + 1).flatMap(({ sent }) => (sent ? JSON.stringify(sent) : []));
  expect(actual[step], `Leveret differs from RabbitMQ at the end of\n${story.join("\n")}\n`).toEqual(expected[step]);
}

test("Leveret answers random sequences of operations as RabbitMQ does", async () => {
  console.log(`ORACLE_SEED=${seed} ORACLE_RUNS=${numRuns}`);
  const reference = await startRabbitMq();
  onTestFinished(() => reference.stop());

  const property = fc.asyncProperty(anySequence, async (operations) => {
    const broker = await startBroker();
    try {
      await compare(broker.amqpUrl, reference.amqpUrl, operations);
    } finally {
      await broker.close();
    }
  });
  const { failed, errorInstance } = await fc.check(property, { seed, numRuns });
  // The error tells the shrunken sequence more readably than fast-check's report would.
  if (errorInstance) throw errorInstance;
  expect(failed).toBe(false);
});
