import { perfCommand } from "../../src/cli/perf/command.ts";
import { planLoad } from "../../src/cli/perf/load.ts";

/** The load that `leveret perf` would run with these flags. */
export function loadOf(flags: string) {
  const command = perfCommand()
    .exitOverride()
    .configureOutput({ writeErr() {} })
    .action(() => {});
  return planLoad(command.parse(flags.split(" "), { from: "user" }).opts());
}
