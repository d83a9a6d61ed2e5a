import { expect } from "vitest";
import { readHeight } from "../../src/cluster/etcd/watermark-leases.ts";
import { atLength } from "./client.ts";
import { clientOf, type Etcd } from "./etcd.ts";

/** Where a cluster's classic queues are, as etcd has it, which needs no node to be running. */
export function catalogView(etcd: Pick<Etcd, "urls">, prefix: string, options = {}) {
  const client = clientOf(etcd, options);
  async function readAll() {
    const { entries } = await client.list(`${prefix}/definitions/`);
    return entries.filter(({ value }) => value?.startsWith("{")).map(({ value }) => JSON.parse(value!));
  }
  /** The nodes that have all of a queue's messages, the leader first. None if there is no such queue. */
  async function holders(name: string): Promise<string[]> {
    const definitions = await readAll();
    const queue = definitions.find((each) => each.kind === "queue" && each.name === name);
    if (!queue) return [];
    const placement = definitions.find(({ kind, queueId }) => kind === "placement" && queueId === queue.id);
    const mirrors = placement?.members.map(({ node }) => node).sort() ?? [];
    return [...new Set([placement?.leader ?? queue.node, ...mirrors])];
  }
  return {
    holders,
    async watermarkOf(node: string): Promise<number> {
      const watermark = (await readAll()).find(({ kind, name }) => kind === "watermark" && name === node);
      return watermark ? readHeight(client, watermark) : 0;
    },
    untilHeldBy: (name: string, nodes: string[]) => atLength(async () => expect(await holders(name)).toEqual(nodes)),
    untilLeaseless: (node: string) =>
      atLength(async () => expect((await client.list(`${prefix}/leases/${node}`)).entries).toEqual([])),
    untilCopies: (name: string, count: number) => atLength(async () => expect(await holders(name)).toHaveLength(count)),
  };
}
