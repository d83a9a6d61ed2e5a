import { setFlagsFromString } from "node:v8";
import { Command, InvalidArgumentError, Option } from "commander";
import { createLogger, LOG_FORMATS, LOG_LEVELS, type LogSettings } from "../server/logging.ts";
import { DEFAULT_SETTINGS, type Settings, withDefaults } from "../server/settings.ts";
import { VERSION } from "../server/version.ts";

interface Flags extends Partial<Settings> {
  logLevel?: LogSettings["level"];
  logFormat?: LogSettings["format"];
}

/** Each flag is also an environment variable. */
function flag(usage: string, description: string): Option {
  const option = new Option(usage, description);
  return option.env(`LEVERET_${option.name().toUpperCase().replaceAll("-", "_")}`);
}

function parsePort(text: string): number {
  if (!/^\d{1,5}$/.test(text) || Number(text) > 65_535) throw new InvalidArgumentError("Use a port from 0 to 65535.");
  return Number(text);
}

/**
 * A message passes through some sixty small functions. Letting V8 inline more of them makes it a sixth cheaper. The flag
 * holds for the whole process, so an embedded broker leaves it alone.
 */
function tuneCompiler(): void {
  setFlagsFromString("--max-inlined-bytecode-size-cumulative=2500");
}

export function serveCommand(): Command {
  const { dataDir, bind, amqpPort } = DEFAULT_SETTINGS;
  return new Command("serve")
    .description("run the broker")
    .addOption(flag("--data-dir <folder>", `where messages and definitions are kept (default: ${dataDir})`))
    .addOption(flag("--bind <address>", `the address to listen on (default: ${bind})`))
    .addOption(flag("--amqp-port <port>", `0 for a free one (default: ${amqpPort})`).argParser(parsePort))
    .addOption(flag("--node-name <name>", "this node's name"))
    .addOption(flag("--log-level <level>", "the least that is logged (default: info)").choices(LOG_LEVELS))
    .addOption(flag("--log-format <format>", "default: text on a terminal, else json").choices(LOG_FORMATS))
    .action(serve);
}

async function serve({ logLevel, logFormat, ...chosen }: Flags): Promise<void> {
  const logger = createLogger({ level: logLevel, format: logFormat });
  const settings = withDefaults(chosen);
  // Further signals are ignored: a terminal and npm can each send one for the same key press.
  const stopped = new Promise<string>((resolve) => process.on("SIGINT", resolve).on("SIGTERM", resolve));

  const { startNode } = await import("../server/node.ts");
  const node = await startNode(settings, logger);
  tuneCompiler();
  const fields = { version: VERSION, bind: settings.bind, ...Object.fromEntries(node.ports), dataDir: node.dataDir };
  logger.info(fields, "Leveret is ready");

  logger.info({ signal: await stopped }, "stopping");
  await node.close();
  logger.info({}, "stopped");
}
