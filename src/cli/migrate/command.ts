import { Command, Option } from "commander";
import { addConnectionOptions, collect } from "../admin/command.ts";
import type { MigrateFlags } from "./flags.ts";

export function migrateCommand(): Command {
  const command = new Command("migrate")
    .description("move a running RabbitMQ's definitions and messages into a running Leveret")
    .option("--vhost <name>", "only this virtual host; repeatable", collect)
    .option("--follow", "keep moving what arrives, until the last publisher has left RabbitMQ")
    .option("--risk-delivery-limit", "also move quorum queues of which a kill could make RabbitMQ drop a message")
    .option("--only-amqp091", "read queues once, over AMQP 0-9-1: faster, but messages of AMQP 1.0 lose fields")
    .option("--dry-run", "only show the plan")
    .option("--yes", "go on after the plan without asking")
    .optionsGroup("RabbitMQ:")
    .requiredOption("--from <url>", "its HTTP API, such as http://rabbit.example:15672")
    .option("--from-amqp <uri>", "its AMQP address (default: the host of --from, and the port that it reports)")
    .option("--from-stream <uri>", "its stream address, or none to read streams over AMQP (default: as it reports)")
    .addOption(new Option("--from-user <name>", "an administrator").env("LEVERET_FROM_USER").default("guest"))
    .option("--from-password-file <file>", "or set LEVERET_FROM_PASSWORD, or be asked");
  return addConnectionOptions(command)
    .option("--amqp <uri>", "Leveret's AMQP address (default: the host of --url, and the port that it reports)")
    .action(async (flags: MigrateFlags) => {
      const { migrate } = await import("./run.ts");
      await migrate(flags);
    });
}
