import { Access } from "../../access/access.ts";
import type { Principal } from "../../access/principal.ts";
import { newId } from "../../catalog/definitions.ts";
import { parseAmqpUri } from "../../protocols/amqp091-client/uri.ts";
import { asText } from "../../protocols/amqp091/field-value.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import type { Broker } from "../../session/broker.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import type { EndSettings } from "./fields.ts";
import { readShovel, type ShovelEnd } from "./shovel-settings.ts";
import { readUpstream, readUpstreamSet } from "./upstream-settings.ts";

/** Whoever sets a bridge. */
export interface Setter {
  readonly broker: Broker;
  readonly user: Principal;
  /** The ports that this node listens on. */
  readonly ownPorts: readonly number[];
}

/** The same for every check, which starts again after each answer of an HTTP service and must come to an end. */
const RANDOM_NAME = `${newId()} .:-/`;

type LocalCheck = (access: Access, vhost: VirtualHost) => void;

/**
 * Throws `BrokerError` unless the user could do by hand all that the parameter's bridge will do in this broker. Another
 * broker checks the credentials in its URI.
 */
export function checkBridgeRights(setter: Setter, vhost: string, component: string, value: unknown): void {
  if (component === "shovel") {
    const { source, destination } = readShovel(value);
    checkEnd(setter, source, (...parts) => checkSource(source, ...parts));
    checkEnd(setter, destination, (...parts) => checkDestination(destination, ...parts));
  } else if (component === "federation-upstream" || component === "federation-upstream-set") {
    const upstreams = component === "federation-upstream" ? [value] : readUpstreamSet(value).filter(({ uri }) => uri);
    for (const upstream of upstreams) {
      checkEnd(setter, readUpstream(upstream, vhost).source, checkUpstream);
      checkEnd(setter, { uris: ["amqp://"], defaultVhost: vhost, isLocal: true }, checkDownstream);
    }
  }
}

function checkEnd({ broker, user, ownPorts }: Setter, end: EndSettings, checkLocal: LocalCheck): void {
  for (const address of end.uris.map(parseAmqpUri)) {
    if (address.host === "" || end.isLocal) {
      const name = address.virtualHost ?? end.defaultVhost;
      const vhost = broker.findVhost(name);
      const access = vhost && new Access(user, vhost);
      if (!access?.mayEnter) deny(`user '${user.name}' has no access to vhost '${name}', or there is no such vhost`);
      checkLocal(access, vhost!);
    } else if (!user.tags.includes("administrator")) {
      if (address.tls?.certificateFile ?? address.tls?.keyFile) {
        deny("only an administrator may have a bridge use a certificate or key from the broker's machine");
      }
      const login = address.user ?? "guest";
      if (ownPorts.includes(address.port) && broker.context.settings.loopbackUsers.includes(login)) {
        deny(`only an administrator may have a bridge log in as '${login}' on this broker's port`);
      }
    }
  }
}

function checkSource(end: ShovelEnd, access: Access, vhost: VirtualHost): void {
  if (end.queue !== undefined) {
    access.check("read", "queue", end.queue);
    return checkDeclaring(end, end.queue, access, vhost);
  }
  access.check("read", "exchange", end.exchange!);
  access.checkTopic("read", exchangeOf(vhost, end.exchange!), end.routingKey ?? "");
  checkForwarding(end, access);
}

function checkDestination(end: ShovelEnd, access: Access, vhost: VirtualHost): void {
  if (end.queue !== undefined) {
    access.check("write", "exchange", "");
    return checkDeclaring(end, end.queue, access, vhost);
  }
  // Without an exchange, each message names its own.
  if (end.exchange === undefined) requireEveryName(access, vhost, "write");
  const exchanges = end.exchange === undefined ? vhost.exchanges.values() : [exchangeOf(vhost, end.exchange)];
  for (const exchange of exchanges) {
    access.check("write", "exchange", exchange.name);
    if (end.routingKey === undefined) access.checkEveryTopic("write", exchange);
    else access.checkTopic("write", exchange, end.routingKey);
  }
}

function checkDeclaring(end: ShovelEnd, queue: string, access: Access, vhost: VirtualHost): void {
  if (!end.isPredeclared && !vhost.findQueue(queue)) access.check("configure", "queue", queue);
  checkForwarding(end, access);
}

function checkForwarding({ queueArguments }: ShovelEnd, access: Access): void {
  const deadLetterExchange = asText(queueArguments.get("x-dead-letter-exchange"));
  if (deadLetterExchange !== undefined) access.check("write", "exchange", deadLetterExchange);
}

/** Any later policy or set can point an upstream at any queue or exchange of its vhost. */
function checkUpstream(access: Access, vhost: VirtualHost): void {
  for (const right of ["configure", "write", "read"] as const) requireEveryName(access, vhost, right);
  for (const exchange of vhost.exchanges.values()) access.checkEveryTopic("read", exchange);
}

/** Any later policy can have an upstream's messages published to any queue or exchange of the parameter's vhost. */
function checkDownstream(access: Access, vhost: VirtualHost): void {
  requireEveryName(access, vhost, "write");
  for (const exchange of vhost.exchanges.values()) access.checkEveryTopic("write", exchange);
}

/** A pattern passes if it matches every name in use, and a random one. */
function requireEveryName(access: Access, vhost: VirtualHost, right: "configure" | "write" | "read"): void {
  const names = [RANDOM_NAME, ...vhost.exchanges.keys(), ...vhost.queues.keys()];
  if (names.every((name) => access.allows(right, "exchange", name))) return;
  deny(
    `this bridge needs the right to ${right} every name in vhost '${vhost.name}', which user '${access.userName}' lacks`,
  );
}

/** One that does not exist yet may become a topic exchange. */
function exchangeOf(vhost: VirtualHost, name: string): { name: string; routingType: string } {
  return vhost.exchanges.get(name) ?? { name, routingType: "topic" };
}

function deny(problem: string): never {
  throw new BrokerError("access-refused", problem);
}
