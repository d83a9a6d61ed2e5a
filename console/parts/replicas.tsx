import type { ReplicaJson } from "../../src/gateways/http/answers.ts";
import { bytes, count } from "../format.ts";
import { Badge } from "./page.tsx";

/** Under load even a healthy replica lags a little, so only a lag above this is flagged. */
const USUAL_LAG = 1000;

export function isBehind({ state, lag }: ReplicaJson): boolean {
  return state !== "synced" || (lag ?? 0) > USUAL_LAG;
}

export function Replicas({ of }: { of: readonly ReplicaJson[] | undefined }) {
  return of?.map((replica) => (
    <Badge key={replica.node} tone={isBehind(replica) ? "warning" : replica.role === "leader" ? "good" : undefined}>
      {replica.node}: {replica.state === "synced" ? replica.role : replica.state}
      {replica.lag ? `, ${count(replica.lag)} behind` : ""}
      <Transfer to={replica} />
    </Badge>
  ));
}

export function Transfer({ to: { node, sync_bytes_sent: sent = 0, sync_bytes_left: left } }: { to: ReplicaJson }) {
  if (!left) return null;
  return (
    <>
      , {bytes(left)} to go <progress aria-label={`Copy on ${node}`} value={sent} max={sent + left} />
    </>
  );
}
