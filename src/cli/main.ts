#!/usr/bin/env node
import { Command } from "commander";
import { StartupError } from "../server/startup-error.ts";
import { VERSION } from "../server/version.ts";
import { perfCommand } from "./perf/command.ts";
import { serveCommand } from "./serve.ts";

const program = new Command("leveret")
  .description("A fast message broker that RabbitMQ's clients use unchanged")
  .version(VERSION)
  .addCommand(serveCommand())
  .addCommand(perfCommand());

for (const command of [program, ...program.commands]) {
  const help = command === program ? "leveret --help" : `leveret ${command.name()} --help`;
  command.configureOutput({
    outputError: (text, write) => write(`${text.trim().replaceAll("\n", " ")} (see ${help})\n`),
  });
}

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof StartupError)) throw error;
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
