import { createHash } from "node:crypto";
import type { Side } from "./side.ts";
import type { Definitions, Entry } from "./survey.ts";

/** The global parameter on Leveret that lists, as digests, what has been copied. */
export const RECORD_PARAMETER = "leveret-migrate";
/** The rest is declared again if it is missing, because messages need it. */
const RECORDED = ["users", "permissions", "topic_permissions", "global_parameters", "parameters", "policies"] as const;

/** What earlier runs have copied. It is not copied again, so that a password or policy changed on Leveret since stands. */
export class EarlierRuns {
  readonly #target: Side;
  /** By vhost, with `""` for what belongs to none. */
  readonly #digests = new Map<string, Set<string>>();

  /** `definitions` are the target's. A vhost that it no longer has is copied afresh. */
  constructor(target: Side, definitions: Definitions) {
    this.#target = target;
    const record = definitions.global_parameters.find(({ name }) => name === RECORD_PARAMETER)?.value ?? {};
    const vhosts = new Set(["", ...definitions.vhosts.map(({ name }) => name)]);
    for (const [vhost, digests] of Object.entries(record))
      if (vhosts.has(vhost) && Array.isArray(digests)) this.#digests.set(vhost, new Set(digests as string[]));
  }

  has(section: keyof Definitions, entry: Entry): boolean {
    return this.#digests.get(entry.vhost ?? "")?.has(digestOf(section, entry)) ?? false;
  }

  async record(definitions: Definitions): Promise<void> {
    // The command's own user needs its permissions in every run.
    const copied = RECORDED.flatMap((section) =>
      definitions[section].filter(({ user }) => user !== this.#target.user).map((entry) => ({ section, entry })),
    );
    if (copied.length === 0) return;
    for (const { section, entry } of copied) {
      const vhost = entry.vhost ?? "";
      this.#digests.set(vhost, (this.#digests.get(vhost) ?? new Set<string>()).add(digestOf(section, entry)));
    }
    const value = Object.fromEntries([...this.#digests].map(([vhost, digests]) => [vhost, [...digests]]));
    await this.#target.send("PUT", `global-parameters/${RECORD_PARAMETER}`, { value });
  }
}

function digestOf(section: string, entry: Entry): string {
  // RabbitMQ may write the same keys in another order after a restart.
  const sorted = (_key: string, value: unknown): unknown =>
    value?.constructor === Object
      ? Object.fromEntries(Object.entries(value).toSorted(([left], [right]) => (left < right ? -1 : 1)))
      : typeof value === "bigint"
        ? String(value)
        : value;
  return createHash("sha256")
    .update(JSON.stringify([section, entry], sorted))
    .digest("base64url")
    .slice(0, 16);
}
