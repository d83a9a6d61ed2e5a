import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { importDefinitions } from "../../src/management/definitions/import.ts";
import { startNode } from "../../src/server/node.ts";
import { type Settings, withDefaults } from "../../src/server/settings.ts";
import { Client } from "./client.ts";

/** A folder that is removed when the test ends. */
export async function temporaryFolder() {
  const folder = await mkdtemp(join(tmpdir(), "leveret-test-"));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  return folder;
}

/** A broker whose definitions the test changes while it runs. Each user's password is the name plus `-secret`. */
export async function startOperated(settings: Partial<Settings> = {}) {
  const warnings = [];
  const logger = {
    debug() {},
    info() {},
    warn: (fields, message) => warnings.push({ ...fields, message }),
    error() {},
  };
  const ports = { amqpPort: 0, httpPort: false, metricsPort: false, stompPort: false, wsPort: false } as const;
  const node = await startNode(withDefaults({ dataDir: await temporaryFolder(), ...ports, ...settings }), logger);
  onTestFinished(() => node.close());
  const { broker, store } = node.core;
  const define = (definitions, options?) => importDefinitions(broker, definitions, options);
  return {
    broker,
    store,
    warnings,
    ports: node.ports,
    define,
    /** Creates or changes a user, with the patterns for configure, write and read in the vhost `/`. */
    grant: (user: string, configure = ".*", write = ".*", read = ".*") =>
      define({
        users: [{ name: user, password: `${user}-secret` }],
        permissions: [{ user, vhost: "/", configure, write, read }],
      }),
    remove: (definition) => broker.context.catalog.change((change) => change.remove(definition)),
    connect: (user = "guest", { password = user === "guest" ? user : `${user}-secret`, vhost = "/" } = {}) =>
      Client.connect(
        `amqp://${user}:${encodeURIComponent(password)}@127.0.0.1:${node.ports.get("amqp")}/${encodeURIComponent(vhost)}`,
        (channel, name, options) => channel.assertQueue(name, options),
      ),
  };
}
