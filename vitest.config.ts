import { defineConfig } from "vitest/config";

const setupFiles = ["test/support/spoil-freed-blocks.ts"];
// Compiled modules are kept in node_modules, so that a second run starts sooner.
const experimental = { fsModuleCache: true };
const project = (name: string, testTimeout: number) => ({
  test: {
    name,
    include: [`test/${name}/**/*.test.ts`],
    testTimeout,
    hookTimeout: testTimeout,
    setupFiles,
    experimental,
  },
});

export default defineConfig({
  test: {
    // Most tests wait for sockets and timers, so four files can run at once even on two cores.
    maxWorkers: 4,
    projects: [
      // Pure code, with no sockets and no disk.
      project("unit", 30_000),
      // Whole nodes on a simulated clock and disk. SEEDS chooses the runs, and lifts the limit on their time.
      project("simulation", process.env.SEEDS ? 0 : 180_000),
      // A broker inside the test's process, driven by real clients.
      project("broker", 60_000),
      // The same behaviour again, with the queues on another node, and then replicated in each way.
      ...["remote", "quorum", "mirrored"].map((deployment) => ({
        test: {
          ...project(deployment, 60_000).test,
          include: ["test/broker/behaviour/*.test.ts"],
          provide: { deployment },
        },
      })),
      // The built command in processes of its own, and other people's programs.
      project("system", 180_000),
      // Slow trials beside other people's servers, such as RabbitMQ and Prometheus. Not part of `npm test`.
      project("interop", 600_000),
      // Everything at once on a cluster, under random faults. Not part of `npm test`.
      project("chaos", 60_000),
      // Leveret against RabbitMQ, for as long as ORACLE_RUNS asks. Not part of `npm test`.
      project("oracle", 0),
    ],
  },
});
