import { type Disk, isMissingFile, readFile, replaceFile } from "./disk.ts";

/** Stored bytes that are not what was written. */
export interface Damage {
  readonly file: string;
  readonly offset: number;
  readonly length: number;
  readonly problem: string;
  /** The labels of the logs that are known to be affected. */
  readonly labels: string[];
  /** Unset if the count could only have been read from the damaged bytes. */
  lostMessages?: number;
  /** The file that now holds a copy of the damaged bytes. */
  keptAs?: string;
}

export function addLabels({ labels }: Damage, more: readonly string[]): void {
  for (const label of more) if (!labels.includes(label)) labels.push(label);
}

/** Copies the damaged bytes to a file of their own for the operator, and records its name in `damage`. */
export async function keepAside(disk: Disk, damage: Damage): Promise<void> {
  const bytes = await readFile(disk, damage.file, damage.offset, damage.length).catch((error: unknown) => {
    if (isMissingFile(error)) return Buffer.alloc(0);
    throw error;
  });
  if (bytes.length === 0) return;
  const name = `damaged-${damage.file}-at-${damage.offset}`;
  await replaceFile(disk, name, [bytes]);
  await disk.syncFolder();
  damage.keptAs = name;
}
