import { Command } from "commander";
import { ETCD_ROWS } from "../server/configuration/cluster-rows.ts";
import { configure } from "../server/configuration/configure.ts";
import { TABLE } from "../server/configuration/table.ts";
import { addSettingFlags, givenFlags } from "./setting-flags.ts";

export function restoreCommand(): Command {
  const rows = [...TABLE.filter(({ keys }) => keys.includes("data_dir")), ...ETCD_ROWS];
  const command = new Command("restore").description(
    "refill an emptied or rolled-back etcd from a stopped node's data",
  );
  return addSettingFlags(command, rows)
    .option("--dry-run", "only say how new this node's copy is")
    .option("--force", "replace whatever etcd holds under the prefix")
    .action(async (options: { dryRun?: true; force?: true }) => {
      const { settings } = configure(givenFlags(command), process.env);
      const { createLogger } = await import("../server/logging.ts");
      const { restoreCluster } = await import("../server/cluster/restore.ts");
      const copy = await restoreCluster(settings, createLogger({ level: "warn" }), options);
      console.log(
        `This node's copy has ${copy.definitions} definitions: generation ${copy.generation}, revision ${copy.revision}.`,
      );
      console.log(
        options.dryRun
          ? "Nothing was changed."
          : "etcd now holds them. Start this node; the others rejoin by themselves.",
      );
    });
}
