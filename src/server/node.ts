import { Bridges } from "../bridges/bridges.ts";
import { AmqpConnection } from "../gateways/amqp091/connection.ts";
import type { AmqpSettings } from "../gateways/amqp/settings.ts";
import { type Clock, systemClock } from "../runtime/clock.ts";
import { DEFAULT_MQTT_OPTIONS } from "../gateways/mqtt/options.ts";
import { MqttService } from "../gateways/mqtt/service.ts";
import type { Logger } from "../runtime/logger.ts";
import type { Link } from "../sockets/listener.ts";
import { openCatalogFile } from "./catalog-file.ts";
import { Certificates } from "./certificates.ts";
import { refuseClusterFolder } from "./cluster/record.ts";
import { type Core, openCore, type Surroundings } from "./core.ts";
import { explainFolderError, lockDataFolder } from "./data-folder.ts";
import { HttpService } from "./http.ts";
import { Listeners } from "./listeners.ts";
import { logOfflineChanges } from "./offline-audit.ts";
import { listenForMqtt } from "./mqtt.ts";
import { descriptorsForSockets, ResourceMonitor } from "./resource-monitor.ts";
import type { Settings } from "./settings.ts";
import { listenForStomp } from "./stomp.ts";
import { listenForStreams } from "./stream.ts";
import { VERSION } from "./version.ts";

export interface RunningNode {
  readonly core: Core;
  readonly dataDir: string;
  /** The ports that are listening, by protocol. */
  readonly ports: ReadonlyMap<string, number>;
  /** Resolves if the node stops by itself, because its cluster has forgotten it. */
  readonly expelled: Promise<void>;
  /** Takes up the settings that can change while it runs: those whose rows the configuration marks as reloadable. */
  reload(settings: Settings): void;
  /** Calling it again returns the same promise. */
  close(): Promise<void>;
}

/** Wires a node together and starts it. If that fails, nothing is left running. */
export async function startNode(settings: Settings, logger: Logger, clock: Clock = systemClock): Promise<RunningNode> {
  const undo: (() => Promise<void> | void)[] = [];
  let closing: Promise<void> | undefined;
  const close = async (): Promise<void> => {
    const step = undo.pop();
    // A step that fails must not leave ports open or the folder locked.
    if (step) await Promise.resolve().then(step).finally(close);
  };

  try {
    const folder = await lockDataFolder(settings.dataDir);
    undo.push(() => folder.unlock());
    const surroundings: Surroundings = {
      clock,
      logger,
      disk: folder.messages,
      openPersistence: () => openCatalogFile(folder.root, logger),
    };
    const certificates = new Certificates(settings, clock, logger);
    undo.push(() => certificates.stop());
    const clustering = settings.etcd.length > 0 ? await import("./cluster/core.ts") : undefined;
    if (!clustering) await refuseClusterFolder(folder.root, "start it with --etcd");
    const member = await clustering?.openClusterCore(settings, surroundings, folder.root, certificates, undo);
    const core = member?.core ?? (await openCore(settings, surroundings));
    undo.push(() => core.close());
    await logOfflineChanges(folder.root, core.broker.context.events);
    const mqtt = new MqttService(core.broker, core.store, { ...DEFAULT_MQTT_OPTIONS, ...settings.mqttOptions });
    undo.push(() => mqtt.close());
    const monitor = new ResourceMonitor(core, folder.messages, settings);
    undo.push(() => monitor.stop());
    await monitor.start();
    await mqtt.informed;

    const listeners = new Listeners(core, settings, certificates, await descriptorsForSockets(), monitor.inputBudget);
    undo.push(() => listeners.close());
    if (member) listeners.record("clustering", "clustering", settings.bind, member.port);
    const bridges = new Bridges(core.broker, core.pool, () => [...listeners.ports.values()]);
    let current = settings;
    await listenForAmqp(listeners, core, () => current);
    // A cluster member needs the service even without HTTP ports, because its peers' APIs query it and act through it.
    if (
      member ||
      settings.httpPort !== false ||
      settings.httpTls ||
      settings.metricsPort !== false ||
      settings.metricsTls
    ) {
      const http = new HttpService(core, monitor, listeners, settings);
      undo.push(() => http.stop());
      await http.listen(bridges);
    }
    await listenForStomp(listeners, core.broker, settings);
    await listenForMqtt(listeners, mqtt, settings);
    await listenForStreams(listeners, core.broker, settings, amqpSettingsOf(settings));
    undo.push(() => bridges.close());
    bridges.start();
    core.broker.phase = "serving";
    const closeOnce = (): Promise<void> => {
      core.broker.phase = "stopping";
      return (closing ??= close());
    };
    const reload = (next: Settings): void => {
      current = next;
      certificates.reload(next);
      monitor.setLimits(next);
    };
    const expelled = member?.expelled.then(closeOnce) ?? new Promise<void>(() => {});
    return { core, dataDir: folder.path, ports: listeners.ports, expelled, reload, close: closeOnce };
  } catch (error) {
    await close();
    throw explainFolderError(settings.dataDir, error);
  }
}

/** Each connection is offered the settings as they are when it opens. */
function listenForAmqp(listeners: Listeners, { broker }: Core, current: () => Settings): Promise<void> {
  const fixed = amqpSettingsOf(current());
  const accept = (link: Link): unknown => {
    const { channelMax, frameMax, heartbeat } = current();
    return new AmqpConnection(link, broker, { ...fixed, tuning: { channelMax, frameMax, heartbeat } });
  };
  return listeners.open(["amqp", "amqps"], { accept, tellsRefusals: true });
}

function amqpSettingsOf(settings: Settings): AmqpSettings {
  const {
    tls,
    authMechanisms: mechanisms,
    certificateLogin,
    anonymousLogin,
    channelMax,
    frameMax,
    heartbeat,
  } = settings;
  return {
    tuning: { channelMax, frameMax, heartbeat },
    certificateLogin: tls?.loginFrom ? { from: tls.loginFrom } : certificateLogin,
    anonymousLogin,
    mechanisms,
    // RabbitMQ's Java client for AMQP 1.0 logs in anonymously unless it is given a user.
    amqp10Mechanisms: settings.hasChosenMechanisms ? undefined : [...new Set([...mechanisms, "ANONYMOUS"])],
    version: VERSION,
    defaultVhost: settings.defaultVhost,
  };
}
