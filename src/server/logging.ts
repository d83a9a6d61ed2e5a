import { styleText } from "node:util";
import { destination, type DestinationStream, pino, stdSerializers, stdTimeFunctions } from "pino";
import type { Logger } from "../runtime/logger.ts";
import { escapeControls } from "./escaping.ts";
import { appendToLogFile } from "./log-file.ts";
import { LOG_LEVELS, type LogFileSettings, type LogSettings } from "./log-settings.ts";

type Level = (typeof LOG_LEVELS)[number];

const COLOURS = { debug: "gray", info: "green", warn: "yellow", error: "red" } as const;

export type AdjustableLogger = Logger & { adjust(settings: LogSettings): void };

/** Logs to standard output, and to a file if one is set. */
export function createLogger(first: LogSettings): AdjustableLogger {
  const { format = process.stdout.isTTY ? "text" : "json" } = first;
  const hasColours = process.stdout.isTTY && process.stdout.hasColors();
  let settings = first;
  let isFileFailing = false;
  // A full disk must not stop the broker. A stream that has failed would hoard every later line, so it is replaced.
  const open = (): DestinationStream => destination({ sync: true }).on("error", () => (output = open()));
  let output = open();
  let unwritten = "";
  let isBatching = false;

  /** The write comes two turns later, after the answers to the clients who caused the lines, unless `flush` is sooner. */
  function print(text: string): void {
    if (unwritten === "") setImmediate(() => setImmediate(flush));
    unwritten += text;
  }

  function flush(): void {
    if (unwritten !== "") output.write(unwritten);
    unwritten = "";
  }
  process.once("exit", flush);

  function writeToFile(file: LogFileSettings, line: string): void {
    try {
      appendToLogFile(file, file.format === "json" ? line : toText(line, false));
      isFileFailing = false;
    } catch (error) {
      if (isFileFailing) return;
      isFileFailing = true;
      logger.error({ reason: (error as Error).message }, "cannot write to the log file");
    }
  }

  function write(line: string): void {
    const { file, level = "info" } = settings;
    const reaches = (least: Level): boolean =>
      !file || rankOf((JSON.parse(line) as { level: Level }).level) >= rankOf(least);
    if (reaches(level)) print(format === "json" ? line : toText(line, hasColours));
    if (!isBatching) flush();
    if (file && reaches(file.level ?? level)) writeToFile(file, line);
  }

  const logger = pino(
    {
      level: lowestLevel(first),
      base: null,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { error: stdSerializers.err },
    },
    { write },
  );
  const adjust = (next: LogSettings): void => {
    settings = next;
    logger.level = lowestLevel(next);
  };
  const infoBatched = (fields: object, message: string): void => {
    isBatching = true;
    logger.info(fields, message);
    isBatching = false;
  };
  return Object.assign(logger, { adjust, infoBatched });
}

function rankOf(level: Level): number {
  return LOG_LEVELS.indexOf(level);
}

function lowestLevel({ level = "info", file }: LogSettings): Level {
  return LOG_LEVELS[Math.min(rankOf(level), rankOf(file?.level ?? level))]!;
}

/** Values keep their JSON quoting unless they are plain, so that a name cannot forge a line or steer the terminal. */
function toText(line: string, hasColours: boolean): string {
  const { level, time, msg, ...fields } = JSON.parse(line) as {
    level: keyof typeof COLOURS;
    time: string;
    msg: string;
  };
  const paint = (colour: Parameters<typeof styleText>[0], text: string): string =>
    hasColours ? styleText(colour, text) : text;
  const pairs = Object.entries(fields).map(([name, value]) => {
    const shown =
      typeof value === "string" && /^[\w./:@-]+$/.test(value) ? value : escapeControls(JSON.stringify(value));
    return ` ${paint("gray", `${name}=`)}${shown}`;
  });
  return `${paint("gray", time)} ${paint(COLOURS[level], level.padEnd(5))} ${msg}${pairs.join("")}\n`;
}
