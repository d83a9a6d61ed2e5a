import { expect, test } from "vitest";
import { Catalog } from "../../../src/catalog/catalog.ts";
import { LocalStore } from "../../../src/catalog/local-store.ts";

test("changes to one definition all hold, at a few tries each, and one that gives up holds up no other", async () => {
  const catalog = new Catalog(new LocalStore({ readAll: async () => new Map(), write: async () => {} }));
  await catalog.open(() => {});
  let tries = 0;
  const raise = () =>
    catalog.change((change) => {
      tries++;
      const count = change.get("parameter", "", "", "count")?.value ?? 0;
      if (count === 150) throw new Error("full");
      change.put({ kind: "parameter", vhostId: "", component: "", name: "count", value: count + 1 });
    });
  const outcomes = await Promise.allSettled(Array.from({ length: 200 }, raise));
  expect(outcomes.filter(({ status }) => status === "fulfilled")).toHaveLength(150);
  expect(tries).toBeLessThan(200 * 4);
});
