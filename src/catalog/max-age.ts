const DAY = 86_400_000;
const UNITS: Record<string, number> = { Y: 365 * DAY, M: 30 * DAY, D: DAY, h: 3_600_000, m: 60_000, s: 1000 };

/** The milliseconds of an age such as `7D`, as streams spell it. Returns nothing for any other text. */
export function parseAge(text: string): number | undefined {
  const [, count, unit] = /^(\d+)([YMDhms])$/.exec(text) ?? [];
  return Number(count) > 0 ? Number(count) * UNITS[unit!]! : undefined;
}
