/** Well within what etcd takes in one transaction, and few enough hand-overs at once that none runs out of time. */
const BATCH_SIZE = 50;

export function* inBatches<Item>(items: readonly Item[]): Generator<Item[]> {
  for (let start = 0; start < items.length; start += BATCH_SIZE) yield items.slice(start, start + BATCH_SIZE);
}
