import { expect, test } from "vitest";
import { readHardState } from "../../../src/replication/hard-state.ts";

test("a copy that format 1 marked as damaged still needs rebuilding", () => {
  const stored = { hardState: '{"copy":"c1","term":4,"isVoid":true}' };
  expect(readHardState(stored as never)).toEqual({ copy: "c1", term: 4, needsRebuild: true });
});
