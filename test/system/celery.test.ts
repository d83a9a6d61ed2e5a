import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { test } from "../support/fixture.ts";
import { output, PYTHON } from "../support/programs.ts";
import { requirePackages } from "../support/system-packages.ts";

test("Celery runs retries, ETA tasks, rpc:// results and remote control", async ({ broker, client }) => {
  requirePackages("python3-celery");
  const options = {
    cwd: join(import.meta.dirname, "celery"),
    env: { PATH: process.env.PATH, AMQP_URL: broker.amqpUrl, PYTHONDONTWRITEBYTECODE: "1", C_FORCE_ROOT: "1" },
  };
  const command = "-m celery --quiet --app tasks worker --hostname worker@test --pool threads --concurrency 1";
  const worker = spawn(PYTHON, command.split(" "), { ...options, stdio: "ignore" });
  onTestFinished(() => void worker.kill("SIGKILL"));
  const exit = once(worker, "exit");

  const seen = JSON.parse(await output(PYTHON, ["scenario.py"], options));
  expect(seen).toMatchObject({
    sum: 5,
    retries: 2,
    failure: "ValueError('as intended')",
    sumBehindEtaTasks: 9,
    ping: [{ "worker@test": { ok: "pong" } }],
    scheduled: 3,
    sumOnAddedQueue: 13,
  });
  expect(seen.secondsUntilEta).toBeGreaterThanOrEqual(0.5);

  // The worker was told to shut down, and the tasks that were not yet due go back to their queue.
  expect(await exit).toEqual([0, null]);
  await client.untilCount("celery", 3);
});
