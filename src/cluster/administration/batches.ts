/** Well within what etcd takes in one transaction. */
const BATCH_SIZE = 50;

export function* inBatches<Item>(items: readonly Item[], size = BATCH_SIZE): Generator<Item[]> {
  for (let start = 0; start < items.length; start += size) yield items.slice(start, start + size);
}
