import type { SessionQuery, SessionSummaries, SessionSummary } from "./protocol.ts";

/** Counts all that match, and summarises the first of them. A session for which `userOf` gives nobody is left out. */
export function selectSessions<Session>(
  sessions: ReadonlyMap<string, Session>,
  { contains, isExact, user, limit }: SessionQuery,
  userOf: (session: Session) => string | undefined,
  summarise: (clientId: string, session: Session) => SessionSummary,
): SessionSummaries {
  const items: SessionSummary[] = [];
  let total = 0;
  for (const [clientId, session] of sessions) {
    const owner = userOf(session);
    if (owner === undefined || (user ?? owner) !== owner) continue;
    if (isExact ? clientId !== contains : !clientId.includes(contains)) continue;
    if (total++ < limit) items.push(summarise(clientId, session));
  }
  return { items, total };
}
