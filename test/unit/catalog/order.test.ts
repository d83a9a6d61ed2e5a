import { expect, test } from "vitest";
import { Catalog } from "../../../src/catalog/catalog.ts";
import { keyOf } from "../../../src/catalog/definitions.ts";

const vhost = (name, id) => ({ kind: "vhost", id, name });
const queue = (name, id, vhostId) => ({ kind: "queue", id, vhostId, name });
const entry = (definition, revision) => ({ key: keyOf(definition), value: JSON.stringify(definition), revision });

test("changes that come together are told removals first and owners first, and a namesake as two", async () => {
  const [kept, gone] = [vhost("kept", "v1"), queue("gone", "q2", "v1")];
  let change;
  const store = {
    async open(listener) {
      change = listener;
      return [kept, gone, queue("again", "q1", "v1")].map((each) => entry(each, 1));
    },
  };
  const heard = [];
  await new Catalog(store).open((next, previous) => heard.push(`${previous?.id} -> ${next?.id}`));
  heard.length = 0;
  change([
    ...[queue("new", "q4", "v2"), queue("again", "q3", "v1"), vhost("new", "v2"), kept].map((each) => entry(each, 2)),
    { key: keyOf(gone), value: undefined, revision: 2 },
  ]);
  expect(heard).toEqual([
    "q1 -> undefined",
    "q2 -> undefined",
    "undefined -> v2",
    "undefined -> q4",
    "undefined -> q3",
  ]);
});
