import { newId } from "../../catalog/definitions.ts";
import { BULK_MILLISECONDS, compare, endOf, type EtcdClient, MAX_REQUEST_BYTES, MAX_STEPS, step } from "./client.ts";
import { type EtcdPosition, headText, type Layout } from "./layout.ts";

export interface Seed {
  readonly clusterId: string;
  readonly entries: ReadonlyMap<string, string>;
  /** What etcd holds now, and is to lose. */
  readonly replaces?: EtcdPosition | undefined;
  /** The latest generation that the entries come from. */
  readonly after?: string | undefined;
}

/**
 * Writes definitions as a new generation, in as many transactions as they need, and then makes it the current one in a
 * single step. Resolves to false, with nothing changed, if somebody else wrote the head meanwhile.
 */
export async function seed(etcd: EtcdClient, layout: Layout, { clusterId, entries, replaces, after }: Seed) {
  const times = [replaces?.generation, after].map((each) => Number.parseInt(each ?? "0") + 1);
  const generation = `${String(Math.max(Date.now(), ...times)).padStart(14, "0")}-${newId()}`;
  const folder = layout.definitions(generation);
  const isUnchanged = [compare.revision(layout.head, replaces?.revision ?? 0)];
  const write = async (success: object[]): Promise<boolean> => {
    const failure = [step.remove(folder, endOf(folder))];
    return (await etcd.transact({ compare: isUnchanged, success, failure }, BULK_MILLISECONDS)).succeeded;
  };

  let batch = [step.put(folder, "")];
  let bytes = 0;
  for (const [key, value] of entries) {
    const size = Buffer.byteLength(folder + key + value);
    if (batch.length === MAX_STEPS || bytes + size > MAX_REQUEST_BYTES) {
      if (!(await write(batch))) return false;
      [batch, bytes] = [[], 0];
    }
    batch.push(step.put(folder + key, value));
    bytes += size;
  }
  if (!(await write(batch))) return false;
  return write([
    step.put(layout.head, headText({ clusterId, generation, change: newId() })),
    step.remove(layout.generations, folder),
    step.remove(endOf(folder), endOf(layout.generations)),
    step.remove(layout.leases, endOf(layout.leases)),
  ]);
}
