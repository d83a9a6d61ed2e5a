/**
 * Runs the seeds from 1 to `quickCount`, or those that SEEDS names: `SEEDS=17` or `SEEDS=1-10000`. A failure says
 * which seed repeats it. Returns how many ran.
 */
export async function forEachSeed(quickCount: number, run: (seed: number) => unknown): Promise<number> {
  const [first, last = first] = (process.env.SEEDS ?? `1-${quickCount}`).split("-").map(Number);
  for (let seed = first; seed <= last; seed++) {
    try {
      await run(seed);
    } catch (error) {
      throw new Error(`failed with SEEDS=${seed}: ${(error as Error).message}`, { cause: error });
    }
  }
  return last - first + 1;
}
