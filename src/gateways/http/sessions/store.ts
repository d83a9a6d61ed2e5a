import type { Catalog, Change } from "../../../catalog/catalog.ts";
import type { StoredSession } from "../../../catalog/definitions.ts";
import { defineOnNodes, type OnNode } from "../../../management/on-nodes.ts";
import { type Clock, sleep } from "../../../runtime/clock.ts";
import type { Broker } from "../../../session/broker.ts";

const MAX_PER_USER = 100;
/** A login removes at most this many expired sessions, so that it stays quick. */
const MAX_EXPIRED_AT_ONCE = 4;
/** How long a request waits for the catalog, or for other nodes. */
const WAIT_MILLISECONDS = 2000;
const RETRY_MILLISECONDS = 1000;
const RENEWAL_MILLISECONDS = 10_000;
const POLL_MILLISECONDS = 100;

const PREFIX = "session/";

/** A change to one session. It has no `session` if that is to be removed. */
interface Write {
  readonly session: StoredSession | undefined;
  readonly isNew?: boolean;
}

/**
 * Keeps sessions in the catalog, so that they outlast a restart and hold on every node. An operator needs the console
 * most when etcd is down or the disk is full, so a change counts at once, and is stored as soon as it can be. Until then
 * other nodes are told of a session's end, and ask for a session that they do not know.
 */
export class SessionStore {
  readonly #broker: Broker;
  readonly #catalog: Catalog;
  readonly #clock: Clock;
  /** By the session's name in the catalog. */
  readonly #unsaved = new Map<string, Write>();
  readonly #askForUnsaved: OnNode<string, StoredSession | null>;
  readonly #tellOfEnds: OnNode<string[], void>;
  #saving: Promise<void> | undefined;

  constructor(broker: Broker) {
    this.#broker = broker;
    this.#catalog = broker.context.catalog;
    this.#clock = broker.context.turn.clock;
    const { cluster } = broker.context;
    this.#askForUnsaved = defineOnNodes(
      cluster,
      "unsaved-session",
      async (name) => this.#unsaved.get(name)?.session ?? null,
    );
    this.#tellOfEnds = defineOnNodes(cluster, "sessions-ended", async (names) => {
      for (const name of names) if (this.#named(name)) void this.#write(name, { session: undefined });
    });
    cluster.remote?.observe({
      up: (node) => {
        const ended = [...this.#unsaved].flatMap(([name, { session }]) => (session ? [] : name));
        if (ended.length > 0) this.#tellOfEnds(node, ended).catch(() => {});
      },
      down: () => {},
    });
  }

  /** What this node knows. */
  get(id: string): StoredSession | undefined {
    return this.#named(PREFIX + id);
  }

  /** Also finds a session that another node has begun, and could not store yet. */
  async find(id: string): Promise<StoredSession | undefined> {
    const name = PREFIX + id;
    if (this.#unsaved.has(name) || this.get(id)) return this.get(id);
    const answers = this.#peers().map(async (node) => (await this.#askForUnsaved(node, name)) ?? Promise.reject());
    const session = await this.#briefly(Promise.any(answers).catch(() => undefined));
    // It may have been stored, or ended, meanwhile.
    return this.#unsaved.has(name) ? this.get(id) : (this.get(id) ?? session);
  }

  /** Also removes expired sessions, and the user's oldest if they have too many. */
  add(id: string, session: StoredSession): Promise<void> {
    const all = this.#all()
      .reverse()
      .sort(([, left], [, right]) => right.endsAt - left.endsAt);
    const expired = all.filter(([, { endsAt }]) => endsAt <= this.#clock.now()).slice(0, MAX_EXPIRED_AT_ONCE);
    const surplus = all.filter(([, { user }]) => user === session.user).slice(MAX_PER_USER - 1);
    for (const [name] of [...expired, ...surplus]) this.#unsaved.set(name, { session: undefined });
    return this.#write(PREFIX + id, { session, isNew: true });
  }

  /** It does not bring back a session that has ended meanwhile. */
  async replace(id: string, session: StoredSession): Promise<void> {
    const name = PREFIX + id;
    if (this.get(id)) await this.#write(name, { session, isNew: this.#unsaved.get(name)?.isNew ?? false });
  }

  async remove(id: string): Promise<void> {
    const told = Promise.allSettled(this.#peers().map((node) => this.#tellOfEnds(node, [PREFIX + id])));
    await Promise.all([this.#write(PREFIX + id, { session: undefined }), this.#briefly(told)]);
  }

  /**
   * Resolves to whether this node is to renew the session. If another is at it, this waits until that one is done. A
   * refresh token may be good for one use only.
   */
  async claimRenewal(id: string, { sealed }: StoredSession): Promise<boolean> {
    const isClaimed = (session: StoredSession | undefined): boolean =>
      this.#clock.now() < (session?.renewingUntil ?? 0);
    const claim = this.#catalog.change((change) => {
      const stored = change.get("milestone", PREFIX + id);
      if (!stored?.session || this.#unsaved.has(stored.name)) return true;
      if (isClaimed(stored.session) || stored.session.sealed !== sealed) return false;
      const renewingUntil = this.#clock.now() + RENEWAL_MILLISECONDS;
      change.put({ ...stored, session: { ...stored.session, renewingUntil } });
      return true;
    });
    if ((await this.#briefly(claim.catch(() => true))) ?? true) return true;
    while (isClaimed(this.get(id))) await sleep(this.#clock, POLL_MILLISECONDS);
    return false;
  }

  #named(name: string): StoredSession | undefined {
    return (this.#unsaved.get(name) ?? this.#catalog.get("milestone", name))?.session;
  }

  #peers(): string[] {
    return [...(this.#broker.context.cluster.remote?.peers ?? [])];
  }

  #all(): [name: string, session: StoredSession][] {
    const stored = this.#catalog.all("milestone").map((each) => [each.name, each] as const);
    const current = new Map<string, Partial<Write>>([...stored, ...this.#unsaved]);
    return [...current].flatMap(([name, { session }]) => (session ? [[name, session]] : []));
  }

  async #write(name: string, write: Write): Promise<void> {
    this.#unsaved.set(name, write);
    await this.#briefly((this.#saving ??= this.#save()));
  }

  async #save(): Promise<void> {
    do {
      const [name, write] = this.#unsaved.entries().next().value!;
      try {
        await this.#catalog.change((change) => apply(change, name, write));
        if (this.#unsaved.get(name) === write) this.#unsaved.delete(name);
      } catch (error) {
        this.#broker.context.logger.debug({ error }, "could not store a session, and will try again");
        await sleep(this.#clock, RETRY_MILLISECONDS);
      }
    } while (this.#unsaved.size > 0 && this.#broker.phase !== "stopping");
    this.#saving = undefined;
  }

  /** Resolves to nothing if `work` takes too long. */
  #briefly<Result>(work: Promise<Result>): Promise<Result | undefined> {
    return new Promise((resolve, reject) => {
      const timer = this.#clock.after(WAIT_MILLISECONDS, () => resolve(undefined));
      void work.then(resolve, reject).finally(() => timer.cancel());
    });
  }
}

function apply(change: Change, name: string, { session, isNew }: Write): void {
  const stored = change.get("milestone", name);
  if (!session && stored) change.remove(stored);
  if (session && (isNew || stored)) change.put({ kind: "milestone", name, session });
}
