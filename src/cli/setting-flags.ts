import type { Command } from "commander";
import type { Row } from "../server/configuration/rows.ts";

export function addSettingFlags(command: Command, rows: readonly Row[]): Command {
  command
    .option("--config <file>", "settings in the syntax of rabbitmq.conf, or a folder of such files")
    .addHelpText("after", "\nEach setting's flag is also a variable: --data-dir is LEVERET_DATA_DIR.");
  for (const { flag, help } of rows) if (flag) command.option(flag, help);
  return command;
}

/** The texts given, by names such as `--config`. */
export function givenFlags(command: Command): Map<string, string> {
  const given = command.opts<Record<string, string>>();
  const options = command.options.filter((option) => option.attributeName() in given);
  return new Map(options.map((option) => [option.long!, given[option.attributeName()]!]));
}
