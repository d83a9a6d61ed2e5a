import { Message } from "../queue/message.ts";
import type { Subscriber, Subscription } from "../queue/subscribers.ts";
import { Phase, Task, type Turn } from "../runtime/turn.ts";
import type { Membership } from "./reading.ts";

/** The lane of a notice's delivery. Those of messages have 0. */
export const NOTICE_LANE = 1;

interface Member {
  readonly subscriber: Subscriber;
  readonly group: Group;
  /** What it has yet to be told. Each notice has a number, which is the position of its delivery. */
  readonly notices: { readonly number: number; readonly isActive: boolean }[];
}

interface Group {
  /** In order of arrival. */
  readonly members: Member[];
  readonly partition: number;
  active: Member | undefined;
  /** The notice by which the active member is to step down, until it has answered. */
  awaitedNotice: number | undefined;
}

/**
 * A stream's groups of single active consumers. They live in its leader's memory, and form again after a failover. The
 * active member is the oldest, or in a partition the one at the partition's place.
 */
export class Groups {
  readonly #groups = new Map<string, Group>();
  readonly #untold = new Set<Member>();
  readonly #task: Task;
  #lastNotice = 0;

  constructor(turn: Turn) {
    this.#task = new Task(turn, Phase.dispatch, () => this.#tell());
  }

  join(subscriber: Subscriber, { group: name, partition = 0 }: Membership): Subscription {
    const group = this.#groups.get(name) ?? { members: [], partition, active: undefined, awaitedNotice: undefined };
    const member: Member = { subscriber, group, notices: [] };
    this.#groups.set(name, group);
    group.members.push(member);
    this.#review(group);
    return {
      get isActive() {
        return group.active === member;
      },
      wake: () => this.#task.schedule(),
      catchUp: () => this.#tell(),
      cancel: () => this.#leave(name, member),
    };
  }

  /** The members have answered the notices of these numbers. */
  answered(first: number, count: number): void {
    for (const group of this.#groups.values()) {
      const notice = group.awaitedNotice ?? -1;
      if (notice < first || notice >= first + count) continue;
      group.active = group.awaitedNotice = undefined;
      this.#review(group);
    }
  }

  close(): void {
    const members = [...this.#groups.values()].flatMap((group) => group.members.splice(0));
    this.#groups.clear();
    this.#untold.clear();
    for (const { subscriber } of members) subscriber.cancelled();
  }

  #leave(name: string, member: Member): void {
    const { group } = member;
    if (!group.members.includes(member)) return;
    group.members.splice(group.members.indexOf(member), 1);
    this.#untold.delete(member);
    if (group.active === member) group.active = group.awaitedNotice = undefined;
    if (group.members.length === 0) this.#groups.delete(name);
    else this.#review(group);
  }

  #review(group: Group): void {
    const wanted = group.members[group.partition % group.members.length]!;
    if (group.active === wanted || group.awaitedNotice !== undefined) return;
    if (group.active) group.awaitedNotice = this.#notify(group.active, false);
    else this.#notify((group.active = wanted), true);
  }

  #notify(member: Member, isActive: boolean): number {
    member.notices.push({ number: ++this.#lastNotice, isActive });
    this.#untold.add(member);
    this.#task.schedule();
    return this.#lastNotice;
  }

  #tell(): void {
    for (const member of this.#untold) {
      const { subscriber, notices } = member;
      while (notices.length > 0 && this.#untold.has(member) && subscriber.canTake(1)) {
        const { number, isActive } = notices.shift()!;
        const notice = new Message();
        notice.setBody(Buffer.of(Number(isActive)));
        notice.lane = NOTICE_LANE;
        notice.position = number;
        subscriber.deliver(notice);
      }
      if (notices.length === 0) this.#untold.delete(member);
    }
  }
}
