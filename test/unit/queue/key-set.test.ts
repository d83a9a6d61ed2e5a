import { hash } from "node:crypto";
import { expect, test } from "vitest";
import { Block } from "../../../src/bytes/block.ts";
import { KeySet } from "../../../src/queue/key-set.ts";
import { Random } from "../../simulation/world/random.ts";

test("a key set agrees with a Set while it grows and while keys go", () => {
  const random = new Random(1);
  const keys = Array.from({ length: 3000 }, (_, index) => new Block(hash("sha256", `${index}`, "buffer")).view);
  const [set, model] = [new KeySet(), new Set<DataView>()];
  for (const share of [0.9, 0.5, 0.1, 0.7]) {
    for (let step = 0; step < 10_000; step++) {
      const key = random.pick(keys);
      const operation = random.chance(share) ? "add" : "delete";
      set[operation](key, 0);
      model[operation](key);
    }
    expect(keys.map((key) => set.has(key, 0))).toEqual(keys.map((key) => model.has(key)));
  }
});
