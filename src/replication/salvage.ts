// Who starts a group afresh, once too many of its members have lost their copies for it to find a leader by itself.
// Each function is given what every node that matters holds, in one order, so that all nodes choose the same heir.
import { type CopyStatus, isBehind, type Member } from "./messages.ts";

/** Nobody, if an election can still succeed, or if most members have nothing left: an operator may yet find their disks. */
export function quorumRecoveryLeader(holdings: readonly CopyStatus[]): CopyStatus | undefined {
  if (holdings.some((holding) => holding.isLeading || canBeElected(holding, holdings))) return undefined;
  const best = mostAdvanced(holdings.filter(({ needsRebuild }) => !needsRebuild));
  const accountedFor = best?.members.filter((member) => holdings.some((holding) => descendsFrom(holding, member)));
  // Half of the members are enough, because every majority includes one of them.
  if (best && accountedFor!.length > 0 && accountedFor!.length * 2 >= best.members.length) return best;

  // A damaged copy will do only if no node knows of any other member.
  const named = new Set(holdings.flatMap(({ members }) => members.map(({ node }) => node)));
  return mostAdvanced(holdings.filter(({ node }) => [...named].every((each) => each === node)));
}

/** Nobody, while any member still has its copy. Otherwise the best that was only turned back, or else the `outsider`. */
export function mirrorRecoveryLeader(
  members: readonly Member[],
  holdings: readonly CopyStatus[],
  outsider: string,
): string | undefined {
  if (members.some((member) => holdings.some((holding) => isCopy(holding, member)))) return undefined;
  return (
    mostAdvanced(holdings.filter((holding) => members.some((member) => descendsFrom(holding, member))))?.node ??
    outsider
  );
}

function canBeElected(candidate: CopyStatus, holdings: readonly CopyStatus[]): boolean {
  const { members, node, needsRebuild } = candidate;
  if (needsRebuild || members.some((member) => member.node === node && !isCopy(candidate, member))) return false;
  const voters = holdings.filter((voter) => members.some((member) => isCopy(voter, member)));
  return voters.filter((voter) => !isBehind(candidate, voter)).length * 2 > members.length;
}

function isCopy(holding: CopyStatus, { node, copy }: Member): boolean {
  return holding.node === node && holding.copy === copy;
}

function descendsFrom(holding: CopyStatus, member: Member): boolean {
  return isCopy(holding, member) || (holding.node === member.node && holding.formerCopies.includes(member.copy));
}

function mostAdvanced(holdings: readonly CopyStatus[]): CopyStatus | undefined {
  const used = holdings.filter(({ needsRebuild, lastIndex }) => needsRebuild || lastIndex > 0);
  return used.reduce<CopyStatus | undefined>((best, each) => (!best || isBehind(best, each) ? each : best), undefined);
}
