import { expect, onTestFinished, vi } from "vitest";
import { BlockPool } from "../../../../src/bytes/block-pool.ts";
import { PeerNetwork, type PeerNetworkOptions } from "../../../../src/cluster/links/peer-network.ts";
import { systemClock } from "../../../../src/runtime/clock.ts";
import { Turn } from "../../../../src/runtime/turn.ts";
import { FaultyProxy } from "../../../support/proxy.ts";

export const SECRET = "the secret of this cluster";

export interface Note {
  type: "note";
  text: string;
}

export const note = (text: string): Note => ({ type: "note", text });
export const until = (check: () => unknown) => vi.waitFor(check, { timeout: 15_000, interval: 5 });

/** A network that writes down all it hears and logs. It knows no address yet. */
export async function openNode(self: string, options: Partial<PeerNetworkOptions> = {}) {
  const log: string[] = [];
  const record = (fields: object, message: string) => void log.push(`${message} ${JSON.stringify(fields)}`);
  const network = await PeerNetwork.open({
    self,
    host: "127.0.0.1",
    port: 0,
    secret: SECRET,
    clusterId: "one",
    turn: new Turn(systemClock),
    pool: new BlockPool(),
    logger: { debug() {}, info() {}, warn: record, error: record },
    ...options,
  });
  onTestFinished(() => network.close());
  const events: string[] = [];
  network.observe({ up: (node) => events.push(`up ${node}`), down: (node) => events.push(`down ${node}`) });
  network.handle<Note>("note", (_from, { text }) => events.push(text));
  network.setAddresses(new Map());
  return {
    network,
    events,
    log,
    address: `127.0.0.1:${network.port}`,
    dial: (node: string, address: string) => network.setAddresses(new Map([[node, address]])),
    hears: (...expected: string[]) => until(() => expect(events).toEqual(expected)),
    logs: (pattern: RegExp) => until(() => expect(log.join("\n")).toMatch(pattern)),
  };
}

export async function openProxy(targetPort: number) {
  const proxy = await FaultyProxy.open(targetPort);
  onTestFinished(() => proxy.close());
  return proxy;
}

/** Two linked nodes. `a` has dialled `b`, through the proxy unless `isDirect`. */
export async function openPair(options: Partial<PeerNetworkOptions> = {}, isDirect = false) {
  const [a, b] = [await openNode("a", options), await openNode("b", options)];
  const proxy = await openProxy(b.network.port);
  a.dial("b", isDirect ? b.address : proxy.address);
  await Promise.all([a.hears("up b"), b.hears("up a")]);
  return { a, b, proxy };
}
