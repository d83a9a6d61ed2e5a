/**
 * Leveret's addition to a passive `queue.declare`, for bridges. With this argument, the answer names the queue's kind and
 * id in place of its name. Other brokers ignore the arguments of a passive declaration.
 */
export const IDENTIFY_ARGUMENT = "x-leveret-identify";

export interface QueueIdentity {
  readonly isStream: boolean;
  /** A queue that is deleted and declared again has another. */
  readonly id: string;
}

export function formatIdentity({ isStream, id }: QueueIdentity): string {
  return `${isStream ? "stream" : "queue"} ${id}`;
}

/** Nothing if the broker has answered with the name, as usual. */
export function parseIdentity(answer: string, name: string): QueueIdentity | undefined {
  const [, kind, id] = /^(stream|queue) (.+)$/.exec(answer) ?? [];
  return answer === name || id === undefined ? undefined : { isStream: kind === "stream", id };
}
