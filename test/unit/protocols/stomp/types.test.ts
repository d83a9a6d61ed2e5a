import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

test("the toolkit compiles without Node's types, and misuse of it does not compile", () => {
  const project = fileURLToPath(new URL("types", import.meta.url));
  const { status, stdout } = spawnSync("npx", ["tsc", "-p", project], { encoding: "utf8" });
  expect({ status, stdout }).toEqual({ status: 0, stdout: "" });
});
