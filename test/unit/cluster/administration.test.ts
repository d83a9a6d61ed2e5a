import { expect, test } from "vitest";
import { checkPolicy } from "../../../src/catalog/policies.ts";
import { planBalance } from "../../../src/cluster/administration/balance.ts";

test.for([
  [{}, [4, 4, 4]],
  [{ a: { maxLeaders: 0 } }, [0, 6, 6]],
  [{ b: { minLeaders: 8 } }, [2, 8, 2]],
  [{ a: { minLeaders: 12 } }, [12, 0, 0]],
  [{ a: { maxLeaders: 1 }, b: { maxLeaders: 1 }, c: { maxLeaders: 1 } }, [10, 1, 1]],
])("twelve leaders on one node, under the bounds %j, end up as %j", ([bounds, expected]) => {
  const names = ["a", "b", "c"];
  const queues = Array.from({ length: 12 }, () => ({ leader: "a", successors: ["b", "c"] }));
  const moves = planBalance(
    names.map((name) => ({ name, leaderCount: name === "a" ? 12 : 0, ...bounds[name] })),
    queues,
  );
  const leaders = queues.map((queue) => moves.get(queue) ?? queue.leader);
  expect(names.map((name) => leaders.filter((leader) => leader === name).length)).toEqual(expected);
});

test.for([
  [{ "ha-mode": "some" }, "not a valid ha-mode"],
  [{ "ha-params": 2 }, "needs an ha-mode"],
  [{ "ha-promote-on-failure": "always" }, "needs an ha-mode"],
  [{ "ha-mode": "all", "ha-params": 2 }, "takes no ha-params"],
  [{ "ha-mode": "exactly" }, "whole number"],
  [{ "ha-mode": "exactly", "ha-params": 0 }, "whole number"],
  [{ "ha-mode": "exactly", "ha-params": "2" }, "whole number"],
  [{ "ha-mode": "nodes", "ha-params": [] }, "node names"],
  [{ "ha-mode": "nodes", "ha-params": ["a", 1] }, "node names"],
  [{ "ha-mode": "all", "ha-sync-mode": "auto" }, "not a valid ha-sync-mode"],
  [{ "ha-mode": "all", "ha-promote-on-shutdown": true }, "not a valid ha-promote-on-shutdown"],
])("the policy %j is refused", ([definition, problem]) => {
  expect(() => checkPolicy({ kind: "policy", pattern: "", definition })).toThrow(problem);
});
