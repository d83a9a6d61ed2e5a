import { type ChildProcess, execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { promisify, stripVTControlCharacters } from "node:util";
import { freePort } from "./free-port.ts";
import { requirePackages } from "./system-packages.ts";

export interface RabbitMqOptions {
  /** For example `rabbitmq_management`, `rabbitmq_prometheus`, `rabbitmq_stomp` or `rabbitmq_web_stomp`. */
  plugins?: string[];
  /** Further lines for `rabbitmq.conf`. */
  extraConfig?: string;
  /** A folder that outlives the server, to start it again on the same data. Otherwise a temporary one is used. */
  folder?: string;
  /** A server that has stopped, whose AMQP, HTTP and stream ports this one takes over. */
  successorOf?: RabbitMq;
  /** Makes it a node of a cluster. The first node is called `a`, and starts the port mapper that all share. */
  cluster?: { name: string; first?: RabbitMq | undefined };
}

export interface RabbitMq {
  amqpUrl: string;
  amqpPort: number;
  /** Each is set only if its plugin was asked for. */
  managementPort: number | undefined;
  metricsPort: number | undefined;
  stompPort: number | undefined;
  webStompPort: number | undefined;
  streamPort: number | undefined;
  /** The Erlang virtual machine. */
  pid: number;
  version: string;
  portMapperPort: number;
  /** Runs `rabbitmqctl`. */
  command(words: string[]): Promise<unknown>;
  stop(): Promise<void>;
}

const LOOPBACK = "127.0.0.1";
/** The folder of `rabbitmq-server` and `rabbitmqctl`. Their Erlang must be on the `PATH`, or in `RABBITMQ_ERLANG`. */
const PROGRAMS = process.env.RABBITMQ_PROGRAMS ?? "/usr/lib/rabbitmq/bin";
const PATH = [process.env.RABBITMQ_ERLANG, process.env.PATH].filter(Boolean).join(delimiter);
const LOOPBACK_ONLY = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}";

/** Starts RabbitMQ (Debian's, unless `RABBITMQ_PROGRAMS` names another) with its default settings, on loopback and free ports. */
export async function startRabbitMq(options: RabbitMqOptions = {}): Promise<RabbitMq> {
  const { plugins = [], extraConfig = "" } = options;
  requireRabbitMq();
  const folder = options.folder ?? (await mkdtemp(join(tmpdir(), "leveret-rabbitmq-")));
  const ports = await freePorts("amqp", "distribution", "epmd", "management", "metrics", "stomp", "webStomp", "stream");
  const { cluster, successorOf } = options;
  ports.amqp = successorOf?.amqpPort ?? ports.amqp;
  ports.management = successorOf?.managementPort ?? ports.management;
  ports.stream = successorOf?.streamPort ?? ports.stream;
  ports.epmd = cluster?.first?.portMapperPort ?? ports.epmd;
  if (cluster) await writeFile(join(folder, ".erlang.cookie"), `cluster-${ports.epmd}`, { mode: 0o400 });
  const managementPort = plugins.includes("rabbitmq_management") ? ports.management : undefined;
  const metricsPort = plugins.includes("rabbitmq_prometheus") ? ports.metrics : undefined;
  const webStompPort = plugins.includes("rabbitmq_web_stomp") ? ports.webStomp : undefined;
  // Web STOMP switches on the STOMP plugin, which would otherwise listen on every interface.
  const stompPort = webStompPort !== undefined || plugins.includes("rabbitmq_stomp") ? ports.stomp : undefined;
  const streamPort = plugins.includes("rabbitmq_stream") ? ports.stream : undefined;

  const config = [
    `listeners.tcp.default = ${LOOPBACK}:${ports.amqp}`,
    managementPort && `management.tcp.ip = ${LOOPBACK}\nmanagement.tcp.port = ${managementPort}`,
    metricsPort && `prometheus.tcp.ip = ${LOOPBACK}\nprometheus.tcp.port = ${metricsPort}`,
    stompPort && `stomp.listeners.tcp.default = ${LOOPBACK}:${stompPort}`,
    webStompPort && `web_stomp.tcp.ip = ${LOOPBACK}\nweb_stomp.tcp.port = ${webStompPort}`,
    streamPort && `stream.listeners.tcp.default = ${LOOPBACK}:${streamPort}`,
    cluster?.first && "cluster_formation.peer_discovery_backend = classic_config",
    cluster?.first && "cluster_formation.classic_config.nodes.1 = a@localhost",
    extraConfig,
  ];
  await writeFile(join(folder, "rabbitmq.conf"), `${config.filter(Boolean).join("\n")}\n`);
  await writeFile(join(folder, "enabled_plugins"), `[${plugins.join(",")}].\n`);

  // Left to itself, Erlang would start a port mapper that stays behind as a daemon.
  const portMapper = cluster?.first
    ? undefined
    : spawn("epmd", ["-address", LOOPBACK, "-port", String(ports.epmd)], { stdio: "ignore", env: { PATH } });
  const env = { ...environment(folder, ports), RABBITMQ_NODENAME: `${cluster?.name ?? "rabbit"}@localhost` };
  const server = spawn(`${PROGRAMS}/rabbitmq-server`, { cwd: folder, env, stdio: ["ignore", "pipe", "pipe"] });
  const kill = (): void => {
    server.kill("SIGKILL");
    portMapper?.kill("SIGKILL");
  };
  process.prependOnceListener("exit", kill);

  const stop = async (): Promise<void> => {
    process.off("exit", kill);
    kill();
    await Promise.all([exited(server), portMapper && exited(portMapper)]);
    if (options.folder === undefined) await rm(folder, { recursive: true, force: true });
  };

  try {
    const banner = await untilStarted(server);
    return {
      amqpUrl: `amqp://guest:guest@${LOOPBACK}:${ports.amqp}`,
      amqpPort: ports.amqp,
      managementPort,
      metricsPort,
      stompPort,
      webStompPort,
      streamPort,
      pid: server.pid!,
      version: /RabbitMQ (\d+\.\d+\.\d+)/.exec(stripVTControlCharacters(banner))![1]!,
      portMapperPort: ports.epmd,
      command: (words) => promisify(execFile)(`${PROGRAMS}/rabbitmqctl`, words, { env, maxBuffer: Infinity }),
      stop,
    };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** Evaluates expressions in the Erlang that RabbitMQ runs on, and returns what they print. */
export function runErlang(expressions: string, cwd: string): string {
  requireRabbitMq();
  const env = { PATH, HOME: cwd };
  return execFileSync("erl", ["-noshell", "-eval", expressions], { cwd, env, encoding: "utf8", maxBuffer: Infinity });
}

function requireRabbitMq(): void {
  if (process.env.RABBITMQ_PROGRAMS === undefined) requirePackages("rabbitmq-server");
}

function environment(folder: string, ports: { distribution: number; epmd: number }): NodeJS.ProcessEnv {
  return {
    PATH,
    HOME: folder,
    LANG: "C.UTF-8",
    ERL_EPMD_ADDRESS: LOOPBACK,
    ERL_EPMD_PORT: String(ports.epmd),
    RABBITMQ_DIST_PORT: String(ports.distribution),
    RABBITMQ_CONFIG_FILE: join(folder, "rabbitmq.conf"),
    RABBITMQ_CONF_ENV_FILE: join(folder, "rabbitmq-env.conf"),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, "enabled_plugins"),
    RABBITMQ_MNESIA_BASE: join(folder, "data"),
    RABBITMQ_LOG_BASE: join(folder, "log"),
    // With this the start script becomes the virtual machine instead of its parent, so there is one process to end.
    RABBITMQ_ALLOW_INPUT: "true",
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: `+Bd -noinput ${LOOPBACK_ONLY}`,
    RABBITMQ_CTL_ERL_ARGS: LOOPBACK_ONLY,
  };
}

/** Resolves with what the server printed while it started. */
function untilStarted(server: ChildProcess): Promise<string> {
  return new Promise((resolve, reject) => {
    let output = "";
    const collect = (chunk: Buffer): void => {
      output += chunk.toString();
      if (/completed with \d+ plugins/.test(output)) resolve(output);
    };
    server.stdout?.on("data", collect);
    server.stderr?.on("data", collect);
    server.once("error", reject);
    server.once("close", () => reject(new Error(`RabbitMQ did not start:\n${output}`)));
  });
}

export async function exited(child: ChildProcess): Promise<void> {
  if (child.exitCode === null && child.signalCode === null) await once(child, "exit");
}

/** No two are the same. */
export async function freePorts<Name extends string>(...names: Name[]): Promise<Record<Name, number>> {
  const ports = new Set<number>();
  while (ports.size < names.length) ports.add(await freePort());
  return Object.fromEntries([...ports].map((port, index) => [names[index], port])) as Record<Name, number>;
}
