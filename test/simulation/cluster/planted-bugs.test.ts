import { describe, expect, onTestFinished, test, vi } from "vitest";
import { RemoteReplyConsumers } from "../../../src/cluster/forwarding/direct-replies.ts";
import { Nodes } from "../../../src/cluster/nodes.ts";
import { RoutedQueue } from "../../../src/cluster/queues/routed-queue.ts";
import { SiteClosing } from "../../../src/cluster/queues/site-closing.ts";
import { field } from "../../../src/protocols/amqp091/field-value.ts";
import { Delays } from "../../../src/queue/delays.ts";
import { Discarder } from "../../../src/queue/discarder.ts";
import { KeyOrder } from "../../../src/queue/key-order.ts";
import { Message } from "../../../src/queue/message.ts";
import { Queue } from "../../../src/queue/queue.ts";
import { Raft } from "../../../src/replication/raft.ts";
import { Replica } from "../../../src/replication/replica.ts";
import { NO_CONTENTS } from "../../../src/replication/sync-plan.ts";
import { Transfer } from "../../../src/replication/transfer.ts";
import { ReplyConsumer } from "../../../src/session/direct-reply.ts";
import { Transaction } from "../../../src/session/transaction.ts";
import { Commit } from "../../../src/storage/commit.ts";
import { Fence } from "../../../src/vhost/fence.ts";
import { HostedQueue } from "../../../src/vhost/hosted-queue.ts";
import { wrap } from "./patches.ts";
import { runStorm } from "./storm.ts";
import type { Shape } from "./world.ts";

/** A change to the product can move a bug out of its known seed's way. The search then goes on, and takes longer. */
const SEARCHED_SEEDS = 1000;

interface Bug {
  /** A seed that is known to show it. */
  readonly seed: number;
  readonly symptom: RegExp;
  readonly shape?: Shape;
  /** Returns what takes it out again. */
  readonly plant: () => () => void;
}

const withCounts = (changes) => () => wrap(Queue.prototype, "counts", (counts) => ({ ...counts(), ...changes }));
const withTargets = (change) => () =>
  wrap(HostedQueue.prototype, "route", (route, _queue, letter) =>
    route(letter)?.map((target) => ({ name: target.name, publish: (message) => change(target, message) })),
  );

const BUGS: Record<string, Bug> = {
  "a commit without a majority": {
    seed: 43,
    symptom: /a minority confirmed|was lost/,
    plant: () => wrap(Raft.prototype, "committedIndex", (_, raft, synced) => Math.max(0, ...raft.members.map(synced))),
  },
  "a forgotten vote": {
    seed: 405,
    symptom: /had two leaders/,
    plant: () =>
      wrap(Replica.prototype, "remember", (remember, _, hardState) => remember({ ...hardState, votedFor: undefined })),
  },
  "the promotion of a stale mirror, because members that are only down are taken to be gone": {
    seed: 44,
    symptom: /was lost/,
    plant: () => wrap(Nodes.prototype, "exists", (_, nodes, node) => nodes.isUp(node)),
  },
  "a transfer that ignores what its copy has": {
    seed: 4,
    symptom: /is sent \d+ bytes, of which it lacks/,
    plant: () =>
      wrap(Transfer.prototype, "takeManifest", (take, _, message) =>
        take(message, Buffer.from(JSON.stringify({ own: NO_CONTENTS, staged: NO_CONTENTS }))),
      ),
  },
  "an ack that requeues": {
    seed: 3,
    symptom: /came back from an ack/,
    plant: () =>
      wrap(Queue.prototype, "settle", (settle, _, lane, first, count, size, outcome) =>
        settle(lane, first, count, size, outcome === "ack" ? "requeue" : outcome),
      ),
  },
  "a transaction that commits an ack for an earlier leader": {
    seed: 11,
    symptom: /came back from a committed ack/,
    plant: () => wrap(RoutedQueue.prototype, "isOutstanding", () => true),
  },
  "a rollback that keeps its publishes": {
    seed: 17,
    symptom: /came back from a rollback/,
    plant: () => wrap(Transaction.prototype, "rollback", (_, transaction) => void transaction.commit().catch(() => {})),
  },
  "a letter that is repeated without a mark": {
    seed: 80,
    symptom: /second copy .* is not marked/,
    plant: () =>
      wrap(Message.prototype, "appendTo", (append, message, ...place) => {
        message.mayRepeat = false;
        append(...place);
      }),
  },
  "a letter that is repeated without a fault": {
    seed: 3,
    symptom: /copies, which no fault excuses/,
    plant: withTargets((target, letter) => {
      letter.mayRepeat = true;
      return Commit.both(target.publish(letter), target.publish(letter));
    }),
  },
  "a dead letter that overtakes one that was refused": {
    seed: 74,
    symptom: /was overtaken/,
    // Order is kept for each name of a target.
    plant: () =>
      wrap(HostedQueue.prototype, "route", (route, _, letter) =>
        route(letter)?.map((target) => ({
          name: `${target.name} ${letter.position}`,
          publish: target.publish.bind(target),
        })),
      ),
  },
  "a letter that is settled before its target has it": {
    seed: 2,
    symptom: /was lost/,
    plant: withTargets((target, letter) => (target.publish(letter), Commit.DONE)),
  },
  "letters that stay held once their target exists": {
    seed: 75,
    symptom: /does not pass on its messages/,
    plant: () => wrap(HostedQueue.prototype, "hasNewRoutes", () => false),
  },
  "a delay that is cut short": {
    seed: 9,
    symptom: /came early/,
    plant: () =>
      wrap(Delays.prototype, "keep", (keep, _, message, isDurable) => {
        message.editHeaders(new Map([["x-delay", field.integer(1)]]));
        return keep(message, isDurable);
      }),
  },
  "a node without etcd that goes by a lifted limit": {
    seed: 209,
    symptom: /limited dropped a message by a rule that had been lifted/,
    plant: () => wrap(Fence.prototype, "checkWith", () => {}),
  },
  "a node without etcd that misses a new binding": {
    seed: 430,
    symptom: /(dying|delayed\S*) dropped a message by a rule that had been lifted/,
    plant: () => wrap(Fence.prototype, "checkWith", () => {}),
  },
  "a drop that is not counted": {
    seed: 24,
    symptom: /was lost/,
    plant: () =>
      wrap(Discarder.prototype, "discard", (discard, discarder, lane, chunk, slot, reason) =>
        discarder.needsBody ? discard(lane, chunk, slot, reason) : lane.settleRecord(chunk, slot),
      ),
  },
  "a queue that takes publishes while it is deleted as empty": {
    seed: 357,
    symptom: /was lost with its queue/,
    plant: () => {
      const undos = [
        wrap(HostedQueue.prototype, "beginClosing", () => {}),
        wrap(SiteClosing.prototype, "prepare", async () => undefined),
      ];
      return () => undos.forEach((undo) => undo());
    },
  },
  "a queue that is deleted with the letters that it holds": {
    seed: 69,
    symptom: /was lost with its queue/,
    plant: () => {
      const spies = (["hasStuckDeadLetters", "hasDeadLetters"] as const).map((name) =>
        vi.spyOn(Queue.prototype, name, "get").mockReturnValue(false),
      );
      const undo = withCounts({ heldDeadLetters: 0 })();
      return () => (spies.forEach((spy) => spy.mockRestore()), undo());
    },
  },
  "a deletion that reports too few messages": {
    seed: 10,
    symptom: /of which \d+ were reported/,
    plant: withCounts({ ready: 0 }),
  },
  "a lost link that is taken for a consumer's leaving": {
    seed: 209,
    symptom: /deleted while it had a consumer/,
    plant: () => wrap(SiteClosing.prototype, "prepare", (prepare, _, cause) => prepare(cause).then(() => undefined)),
  },
  "an auto-delete queue that goes before its first consumer": {
    seed: 66,
    symptom: /deleted before it had a consumer/,
    plant: () =>
      wrap(Queue.prototype, "publish", (publish, queue, message) => {
        if (queue.log.label.includes("auto-delete")) queue.use.abandon();
        return publish(message);
      }),
  },
  "a declare that does not put off expiry": {
    seed: 57,
    symptom: /expired \d+ ms after a use/,
    plant: () => wrap(Queue.prototype, "touch", () => {}),
  },
  "a direct reply that has no route to another node": {
    seed: 15,
    symptom: /direct reply was returned/,
    plant: () => wrap(RemoteReplyConsumers.prototype, "find", () => undefined),
  },
  "a direct reply that is sent twice": {
    seed: 15,
    symptom: /direct reply \d+ came after/,
    plant: () => wrap(ReplyConsumer.prototype, "publish", (publish, _, reply) => (publish(reply), publish(reply))),
  },
  "direct replies that are dropped": {
    seed: 15,
    symptom: /direct reply is lost/,
    plant: () => wrap(ReplyConsumer.prototype, "publish", () => Commit.DONE),
  },
  "a key that is freed by a requeue": {
    seed: 1,
    shape: { hasOrderedQueue: true },
    symptom: /went before message \d+ was acked|has messages \d+ and \d+ out/,
    plant: () =>
      wrap(
        KeyOrder.prototype,
        "released",
        (released, order, ...range) => (order.removed(...range), released(...range)),
      ),
  },
  "a retry that goes to the back of its key": {
    seed: 1,
    shape: { hasOrderedQueue: true },
    symptom: /went before message \d+ was acked|has messages \d+ and \d+ out/,
    plant: () => wrap(KeyOrder.prototype, "holdForRetry", () => false),
  },
};

test.for([1, 2])("seed %i does exactly the same again", async (seed) => {
  const traces: string[][] = [[], [], []];
  for (const [index, each] of [seed, seed + 2, seed].entries())
    await runStorm(each, (line) => traces[index].push(line));
  expect(traces[1]).not.toEqual(traces[0]);
  expect(traces[2]).toEqual(traces[0]);
});

describe("the simulation notices", () => {
  test.for(Object.entries(BUGS))("%s", async ([name, { seed: first, symptom, shape, plant }]) => {
    onTestFinished(plant());
    let failure = "";
    let seed = first;
    // A bug may break another rule first.
    while (!symptom.test(failure) && seed < first + SEARCHED_SEEDS)
      await runStorm(seed++, undefined, shape).catch(({ message }) => (failure = message));
    expect(failure).toMatch(symptom);
    if (seed > first + 1) process.stdout.write(`"${name}" now first shows with seed ${seed - 1}\n`);
  });
});
