import { expect, test } from "vitest";
import type { Transaction } from "../../../../src/catalog/store.ts";
import { Grouping } from "../../../../src/cluster/etcd/grouping.ts";

function change(written: string, ...read: string[]): Transaction {
  const operations = [{ key: written, value: "", isDurable: true }];
  return { conditions: new Map([written, ...read].map((key) => [key, 0])), operations };
}

/** Commits them all at once, to a store in which a key can be written once. */
async function commitAll(transactions: Transaction[]) {
  const stored = new Set<string>();
  const commits: string[][] = [];
  const grouping = new Grouping(
    async ({ operations }) => {
      await Promise.resolve();
      commits.push(operations.map(({ key }) => key));
      for (const { key } of operations) stored.add(key);
      return true;
    },
    ({ conditions }) => [...conditions.keys()].every((key) => !stored.has(key)),
  );
  return { commits, outcomes: await Promise.all(transactions.map((each) => grouping.commit(each))) };
}

test("changes that arrive during a commit share the next, within etcd's limits", async () => {
  const { commits } = await commitAll(Array.from({ length: 200 }, (_, index) => change(`queue ${index}`, "vhost")));
  expect(commits.map(({ length }) => length)).toEqual([1, 123, 76]);
});

test("a change does not join one whose keys it touches, and fails alone if that one outdates it", async () => {
  const { commits, outcomes } = await commitAll([
    change("first"),
    change("binding", "queue"),
    change("queue"),
    change("late binding", "queue"),
    change("other"),
  ]);
  expect(commits).toEqual([["first"], ["binding"], ["queue"], ["other"]]);
  expect(outcomes).toEqual([true, true, true, false, true]);
});
