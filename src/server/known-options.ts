import { nearestSpelling } from "../catalog/spelling.ts";
import { DEFAULT_HTTP_OPTIONS } from "../gateways/http/options.ts";
import { DEFAULT_MQTT_OPTIONS } from "../gateways/mqtt/options.ts";
import { DEFAULT_STOMP_OPTIONS } from "../gateways/stomp/options.ts";
import { DEFAULT_STREAM_OPTIONS } from "../gateways/stream/options.ts";
import { DEFAULT_STORAGE_SIZES } from "../storage/message-store.ts";
import { DEFAULT_SETTINGS, type Settings } from "./settings.ts";
import { StartupError } from "./startup-error.ts";

type OptionalName = { [Name in keyof Settings]-?: {} extends Pick<Settings, Name> ? Name : never }[keyof Settings];

/** The settings that `DEFAULT_SETTINGS` may leave out. The compiler keeps this list whole. */
const OPTIONAL: Record<OptionalName, true> = {
  passwordRules: true,
  vhostDefaults: true,
  maxVhosts: true,
  maxQueues: true,
  maxSuperStreamPartitions: true,
  maxExchanges: true,
  maxChannelsPerNode: true,
  maxConsumersPerChannel: true,
  quorumGroupSize: true,
  handshakeTimeout: true,
  interceptors: true,
  shovelsArePredeclared: true,
  nodeTags: true,
  eventVhost: true,
};

/** The settings that are groups of options, each with all of its names. */
const GROUPS = {
  httpOptions: DEFAULT_HTTP_OPTIONS,
  mqttOptions: DEFAULT_MQTT_OPTIONS,
  stompOptions: DEFAULT_STOMP_OPTIONS,
  streamOptions: DEFAULT_STREAM_OPTIONS,
  storage: DEFAULT_STORAGE_SIZES,
} satisfies Partial<Settings>;

export function refuseUnknownOptions(options: Partial<Record<keyof Settings, unknown>>): void {
  const problems = [
    ...describeUnknown(options, { logger: true, ...DEFAULT_SETTINGS, ...OPTIONAL }),
    ...Object.entries(GROUPS).flatMap(([name, known]) =>
      describeUnknown(options[name as keyof Settings], known, `${name}.`),
    ),
  ];
  if (problems.length > 0) throw new StartupError(problems.join("\n"));
}

function describeUnknown(given: unknown, known: object, prefix = ""): string[] {
  return Object.keys(given ?? {})
    .filter((name) => !Object.hasOwn(known, name))
    .map(
      (name) =>
        `there is no option ${JSON.stringify(prefix + name)}; the nearest is ${nearestSpelling(name, Object.keys(known))}`,
    );
}
