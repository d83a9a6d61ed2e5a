/** What a stream's leader can be asked, and what it answers. All is plain JSON, so 64-bit numbers are decimal text. */
export interface StreamRequests {
  /** Answers once the offset is committed. */
  "store-offset": { request: { name: string; offset: string }; answer: null };
  "stored-offset": { request: { name: string }; answer: string | null };
  /** The highest publishing id that is stored under a publisher's name. */
  sequence: { request: { name: string }; answer: string | null };
  tracking: { request: object; answer: { offsets: Record<string, string>; sequences: Record<string, string> } };
  "import-state": { request: object; answer: ImportState | null };
  import: { request: ImportPart; answer: ImportState };
  report: { request: object; answer: StreamReport };
}

export type StreamRequest<Kind extends keyof StreamRequests = keyof StreamRequests> = {
  [Each in Kind]: { readonly kind: Each } & StreamRequests[Each]["request"];
}[Kind];

export type StreamAnswer<Request extends StreamRequest> = StreamRequests[Request["kind"]]["answer"];

/** What another broker's stream has from the offset `from` up to `to`. */
export interface ImportPart {
  readonly from: number;
  readonly to: number;
  /** Chunks of the stream protocol, end to end, in base64. */
  readonly chunks: string;
  /** Kept for the sender, which recognises the other stream by it. */
  readonly mark: string;
  readonly offsets: readonly (readonly [name: string, offset: string])[];
  readonly sequences: readonly (readonly [name: string, sequence: string])[];
}

export interface ImportState {
  /** The `to` and `mark` of the last part. */
  readonly next: number;
  readonly mark: string;
  /** How many messages have another offset here. */
  readonly renumbered: number;
  /** This stream's next offset after the last part, and the first that a publisher took before a later part. */
  readonly end: number;
  readonly mixedFrom?: number;
}

export interface StreamReport {
  /** The committed messages have the offsets from `firstOffset` up to, but not including, `nextOffset`. */
  readonly firstOffset: number;
  readonly nextOffset: number;
  /** Where a reader of `last` would begin. */
  readonly lastBatchOffset: number;
  /** By `Reader.id`, the offset that each reader is to get next. Its lag is the distance from there to `nextOffset`. */
  readonly readers: readonly { readonly id: string; readonly offset: number }[];
}

export function lagOf({ nextOffset }: StreamReport, reader: { readonly offset: number }): number {
  return Math.max(0, nextOffset - reader.offset);
}

export function greatestLagOf(report: StreamReport): number {
  return report.readers.reduce((greatest, reader) => Math.max(greatest, lagOf(report, reader)), 0);
}
