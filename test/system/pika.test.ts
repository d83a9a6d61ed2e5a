import { join } from "node:path";
import { expect } from "vitest";
import { test } from "../support/fixture.ts";
import { output, PYTHON } from "../support/programs.ts";
import { requirePackages } from "../support/system-packages.ts";

test("pika says hello", async ({ broker }) => {
  requirePackages("python3-pika");
  const script = join(import.meta.dirname, "pika/hello.py");
  expect(await output(PYTHON, ["-X", "utf8", script, broker.amqpUrl])).toBe("Hello, wörld from pika\n0 left\n");
});
