// An entry is one AMQP 1.0 message behind its length (4), or a sub-batch: a byte with its compression, the number of its
// messages (2), their length when unpacked (4), the length of its data (4), and the data, which unpacks to simple entries.

const SUB_BATCH = 0x80;
export const SIMPLE_HEAD_BYTES = 4;
export const SUB_BATCH_HEAD_BYTES = 11;

export function isSubBatch(view: DataView, start: number): boolean {
  return view.getUint8(start) >= SUB_BATCH;
}

/** With its head. */
export function entryLength(view: DataView, start: number): number {
  return isSubBatch(view, start)
    ? SUB_BATCH_HEAD_BYTES + view.getUint32(start + 7)
    : SIMPLE_HEAD_BYTES + view.getUint32(start);
}

/** How many offsets the entry takes. */
export function messageCountOf(view: DataView, start: number): number {
  return isSubBatch(view, start) ? view.getUint16(start + 1) : 1;
}

export function compressionOf(view: DataView, subBatchStart: number): number {
  return (view.getUint8(subBatchStart) >> 4) & 7;
}

export function unpackedLengthOf(view: DataView, subBatchStart: number): number {
  return view.getUint32(subBatchStart + 3);
}
