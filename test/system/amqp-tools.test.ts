import { expect } from "vitest";
import { test } from "../support/fixture.ts";
import { output } from "../support/programs.ts";
import { requirePackages } from "../support/system-packages.ts";

test("amqp-tools say hello", async ({ broker }) => {
  requirePackages("amqp-tools");
  const amqp = (tool: string, ...rest: string[]) => output(`amqp-${tool}`, ["--url", broker.amqpUrl, ...rest]);

  expect(await amqp("declare-queue", "--queue=hello", "--durable")).toBe("hello\n");
  for (const body of ["Hello", "world", "again"]) {
    await amqp("publish", "--routing-key=hello", "--persistent", `--body=${body}`);
  }
  expect(await amqp("get", "--queue=hello")).toBe("Hello");
  expect(await amqp("consume", "--queue=hello", "--count=1", "cat")).toBe("world");
  expect(await amqp("delete-queue", "--queue=hello")).toBe("1\n");
});
