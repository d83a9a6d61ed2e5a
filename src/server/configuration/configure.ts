import { dirname, resolve } from "node:path";
import { isLoopback } from "../../sockets/locality.ts";
import type { LogSettings } from "../log-settings.ts";
import { availableMemory } from "../resource-monitor.ts";
import { DEFAULT_SETTINGS, type Settings, withDefaults } from "../settings.ts";
import { StartupError } from "../startup-error.ts";
import { resolveAliases } from "./aliases.ts";
import { assembleAuth } from "./auth-choices.ts";
import { refuseClusterFormation } from "./cluster-formation.ts";
import { readConfigurationFiles, readDefinitions } from "./files.ts";
import { closeKey, findRow } from "./keys.ts";
import { adviceFor, judgeOtherKey, OTHER_KEYS } from "./other-keys.ts";
import { Problems } from "./problems.ts";
import type { Choices, Row } from "./rows.ts";
import { type Environment, type Line, parseLines } from "./syntax.ts";
import { TABLE } from "./table.ts";
import { assembleTls } from "./tls-rows.ts";
import { type Place, ValueError } from "./values.ts";

export interface Configuration {
  readonly settings: Settings;
  readonly log: LogSettings;
  /** The module that `settings.stomp` is to come from. Reading the configuration does not run it. */
  readonly stompExtensionPath: string | undefined;
  /** The lines of the file that have no effect. */
  readonly ignored: readonly { readonly where: string; readonly key: string; readonly advice?: string }[];
  /** What each key, flag or variable that needs a restart has asked for, to compare with a later reading. */
  readonly fixed: ReadonlyMap<string, unknown>;
}

/** A configuration while it is being read. */
interface Reading {
  readonly choices: Choices;
  readonly problems: Problems;
  readonly fixed: Map<string, unknown>;
}

/** A line, with the folder from which its paths count. */
type FileLine = Line & { readonly folder: string };

const OWN_KEYS = TABLE.flatMap(({ keys }) => keys);

function variableOf(flag: string): string {
  return `LEVERET_${flag.slice(2).toUpperCase().replaceAll("-", "_")}`;
}

/**
 * A flag overrides a variable, and a variable overrides the file. `flags` has the texts given, by names such as
 * `--config`. Throws `StartupError`, saying where each wrong value was written.
 */
export function configure(flags: ReadonlyMap<string, string>, environment: Environment): Configuration {
  const choices: Choices = {};
  const problems = new Problems();
  const reading: Reading = { choices, problems, fixed: new Map() };
  const path = flags.get("--config") ?? environment[variableOf("--config")];
  const lines = path ? readLines(path, environment, problems) : [];
  const ignored = applyLines(reading, lines);
  const here = { folder: ".", label: "", overrides: true };
  for (const row of TABLE) {
    const flag = row.flag?.split(" ")[0];
    const variable = row.variable ?? (flag && variableOf(flag));
    problems.attempt(() => {
      if (flag && flags.has(flag)) applyRow(reading, row, flag, flags.get(flag)!, here);
      else if (variable && environment[variable] && !isServiceLink(variable, environment))
        applyRow(reading, row, variable, environment[variable], here);
    });
  }
  // An empty variable counts as unset, but a password that went missing on its way here must not become `guest`.
  if (environment.RABBITMQ_DEFAULT_PASS === "" || environment.RABBITMQ_DEFAULT_PASS_FILE === "")
    choices.defaultPassword ??= "";
  if (!choices.etcd?.length) problems.attempt(() => refuseClusterFormation(lines));
  const settings = assemble(choices, problems);
  problems.check();
  const fixed = reading.fixed.set("the definitions", settings.definitions);
  return { settings, log: logOf(choices), ignored, fixed, stompExtensionPath: choices.stompExtensionPath };
}

function logOf({
  logLevel: level,
  logFormat: format,
  logFile: { folder = ".", path, ...file } = {},
}: Choices): LogSettings {
  return { level, format, ...(path !== undefined && { file: { ...file, path: resolve(folder, path) } }) };
}

/** For a Service called `leveret-metrics`, Kubernetes gives every pod `LEVERET_METRICS_PORT=tcp://ADDRESS:PORT`. */
function isServiceLink(variable: string, environment: Environment): boolean {
  return variable.endsWith("_PORT") && /^(tcp|udp|sctp):\/\//.test(environment[variable]!);
}

function readLines(path: string, environment: Environment, problems: Problems): FileLine[] {
  // A key that is written again replaces its earlier line.
  const lines = new Map<string, FileLine>();
  for (const file of readConfigurationFiles(path)) {
    for (const line of parseLines(file, environment, problems))
      lines.set(line.key, { ...line, folder: dirname(file.path) });
  }
  return [...lines.values()];
}

function applyLines(reading: Reading, lines: readonly FileLine[]): Configuration["ignored"] {
  const { problems } = reading;
  const ignored: Configuration["ignored"][number][] = [];
  for (const { where, key, meant, value, folder } of resolveAliases(lines)) {
    const { row, labels = [] } = findRow(TABLE, meant) ?? {};
    const label = labels[0] ?? key.slice(key.lastIndexOf(".") + 1);
    problems.attempt(() => {
      if (value.startsWith("encrypted:"))
        throw new StartupError(`${where}: encrypted values are not supported: use $(VARIABLE)`);
      if (row) applyRow(reading, row, key, value, { folder, label, labels }, `${where}: ${key}`);
      else if (!isMet(where, key, judgeOtherKey(meant, value)))
        ignored.push({ where, key, advice: adviceFor(meant) ?? nearestIn(OWN_KEYS, key) });
    });
  }
  return ignored;
}

/** Whether Leveret does what a key that is not in the table asks for. Throws if it must not start without that. */
function isMet(where: string, key: string, verdict: ReturnType<typeof judgeOtherKey>): boolean {
  if (verdict === "met" || verdict === "without-effect") return verdict === "met";
  const nearest = nearestIn([...OWN_KEYS, ...OTHER_KEYS], key);
  const problem =
    verdict === "unknown"
      ? `there is no setting ${JSON.stringify(key)}`
      : `${JSON.stringify(key)} is not supported as written, and is not safe to ignore: remove the line if you can do without it`;
  throw new StartupError(`${where}: ${problem}${nearest ? `; ${nearest}` : ""}`);
}

function nearestIn(known: readonly string[], key: string): string | undefined {
  const close = closeKey(key, known);
  return close && `the nearest is ${close}`;
}

function applyRow(
  { choices, fixed }: Reading,
  row: Row,
  name: string,
  text: string,
  place: Place,
  source = name,
): void {
  try {
    row.apply(choices, text, place);
    if (row.isReloadable) return;
    // The text alone would not show a change in a file that it names, such as a secret's.
    const alone: Choices = {};
    row.apply(alone, text, place);
    fixed.set(name, alone);
  } catch (error) {
    throw error instanceof ValueError ? new StartupError(`${source} is wrong: ${error.message}`) : error;
  }
}

function assemble(choices: Choices, problems: Problems): Settings {
  const { definitionsPath, diskFreeFactor, totalMemory } = choices;
  const tls = assembleTls(choices, problems);
  return withDefaults({
    // As in RabbitMQ, a certificate stands in for a password only where the file lists EXTERNAL.
    hasChosenMechanisms: choices.authMechanisms !== undefined,
    authMechanisms: ["PLAIN", "AMQPLAIN", ...(choices.anonymousLogin ? ["ANONYMOUS"] : [])],
    // As in RabbitMQ, HTTPS takes the place of HTTP unless both are asked for.
    httpPort: tls.httpTls && false,
    ...choices,
    ...tls,
    ...(diskFreeFactor !== undefined && {
      diskFreeLimit: Math.floor(diskFreeFactor * (totalMemory ?? availableMemory())),
    }),
    auth: problems.attempt(() => assembleAuth(choices.authChoices)),
    addresses: addressesOf(choices),
    definitions: definitionsPath === undefined ? undefined : problems.attempt(() => readDefinitions(definitionsPath)),
  });
}

/**
 * STOMP, its WebSocket and the metrics are on by default here, and off in RabbitMQ. Somebody who opens the broker to a
 * network may not know of them, so each stays on this machine until its port or address is chosen.
 */
function addressesOf({ bind, addresses, stompPort, wsPort, metricsPort }: Choices): Settings["addresses"] {
  if (bind === undefined || isLoopback(bind)) return { ...addresses };
  const ports = Object.entries({ stomp: stompPort, ws: wsPort, metrics: metricsPort });
  const unnamed = ports.filter(([, port]) => port === undefined);
  return { ...Object.fromEntries(unnamed.map(([protocol]) => [protocol, DEFAULT_SETTINGS.bind])), ...addresses };
}
