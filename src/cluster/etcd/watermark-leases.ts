import { createHash } from "node:crypto";
import type { Watermark } from "../../catalog/definitions.ts";
import type { EtcdClient } from "./client.ts";

/*
 * A node that replicates raises its watermark once a second. etcd keeps every write to a key until somebody compacts
 * its history, which Leveret may not always do, so those writes would fill it. A lease is as durable as a key, and has
 * no history. So the key is written once for each run of a node, and later heights are kept as the TTL of a lease with
 * no keys.
 *
 * A TTL cannot be changed, only revoked and granted anew. Odd and even heights therefore have a lease each, and one of
 * them stands while the other is replaced.
 */

/** Added to a height, so that its lease lasts for over a century. etcd grants up to 9,000,000,000 s. */
const BASE_SECONDS = 4_000_000_000;
const PARITIES = [0, 1];

export const WATERMARK_KEYS = "watermark/";

/** The greatest height that the watermark's run has recorded, in its key or in a lease. */
export async function readHeight(etcd: EtcdClient, watermark: Watermark): Promise<number> {
  const granted = await Promise.all(PARITIES.map((parity) => etcd.grantedSeconds(leaseId(watermark, parity))));
  return Math.max(watermark.height, ...granted.map((seconds) => seconds - BASE_SECONDS));
}

/** The height must be one above the last that its run recorded. */
export async function writeHeight(etcd: EtcdClient, watermark: Watermark): Promise<void> {
  const id = leaseId(watermark, watermark.height % 2);
  await etcd.revokeLease(id);
  await etcd.grantLease(BASE_SECONDS + watermark.height, id);
}

/** For a run whose key has been replaced. */
export async function dropHeights(etcd: EtcdClient, watermark: Watermark): Promise<void> {
  await Promise.all(PARITIES.map((parity) => etcd.revokeLease(leaseId(watermark, parity))));
}

/** The text of a stored watermark, with its height brought up to date. */
export async function withLatestHeight(etcd: EtcdClient, text: string): Promise<string> {
  const watermark = JSON.parse(text) as Watermark;
  return JSON.stringify({ ...watermark, height: await readHeight(etcd, watermark) });
}

/** A positive 64-bit number. A run's name is random, so no other node or cluster has the same. */
function leaseId({ name, run }: Watermark, parity: number): string {
  const digest = createHash("sha256")
    .update(JSON.stringify([name, run, parity]))
    .digest();
  return String(digest.readBigUInt64BE() >> 1n);
}
