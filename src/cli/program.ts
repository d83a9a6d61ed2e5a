import { Command } from "commander";
import { VERSION } from "../server/version.ts";
import { addAdminCommands } from "./admin/command.ts";
import { checkCommand } from "./check.ts";
import { restoreCommand } from "./cluster-restore.ts";
import { completionCommand } from "./completion.ts";
import { migrateCommand } from "./migrate/command.ts";
import { perfCommand } from "./perf/command.ts";
import { serveCommand } from "./serve.ts";

/** The `leveret` command, with all its subcommands. */
export function createProgram(): Command {
  const program = new Command("leveret")
    .description("A fast message broker that RabbitMQ's clients use unchanged")
    .version(VERSION)
    .addCommand(serveCommand())
    .addCommand(checkCommand())
    .addCommand(migrateCommand())
    .addCommand(perfCommand());
  addAdminCommands(program);
  program.commands.find((command) => command.name() === "cluster")!.addCommand(restoreCommand());
  program.addCommand(completionCommand(program));
  keepErrorsToOneLine(program, "leveret");
  return program;
}

function keepErrorsToOneLine(command: Command, name: string): void {
  command.configureOutput({
    outputError: (text, write) => write(`${text.trim().replaceAll("\n", " ")} (see ${name} --help)\n`),
  });
  for (const child of command.commands) keepErrorsToOneLine(child, `${name} ${child.name()}`);
}
