/** The offsets of the four 32-bit numbers that start every body. The last two wrap around. */
export const Stamp = { mark: 0, publisher: 4, sequence: 8, sentAt: 12 } as const;

/** "perf" in ASCII. */
export const STAMP_MARK = 0x70_65_72_66;

/** Wraps every 71 minutes, so only the difference of two readings has a meaning. */
export function microseconds(): number {
  return (performance.now() * 1000) | 0;
}
