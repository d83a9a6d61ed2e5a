import type { Login } from "../../broker/broker.ts";
import type { Version } from "../../stomp/frame.ts";
import type { HeartBeat } from "../../stomp/heart-beat.ts";
import type { HeadersOf } from "./headers.ts";
import { Refusal } from "./refusal.ts";

export const VERSIONS: readonly Version[] = ["1.0", "1.1", "1.2"];
const SHORTEST_HEART_BEAT_MILLISECONDS = 1000;

export interface Credentials {
  readonly user: string;
  readonly password: string;
}

export function agreeVersion(offered: readonly string[] = ["1.0"]): Version {
  const version = VERSIONS.findLast((each) => offered.includes(each));
  if (!version) throw new Refusal("Version mismatch", `Supported versions are ${VERSIONS.join()}`);
  return version;
}

/** The broker does as the client asks, within reason. */
export function agreeHeartBeat([sendMs, receiveMs]: HeartBeat = [0, 0]): HeartBeat {
  const limit = (period: number): number => (period === 0 ? 0 : Math.max(period, SHORTEST_HEART_BEAT_MILLISECONDS));
  return [limit(receiveMs), limit(sendMs)];
}

/** A page from another site acts through its visitor's browser, so its address proves nothing and it must log in. */
export function readLogin(
  { login, passcode }: HeadersOf<"CONNECT">,
  from: { readonly isLoopback: boolean; readonly isOtherSite: boolean },
  defaultLogin: Credentials | false,
): Login {
  const isLoopback = from.isLoopback && !from.isOtherSite;
  if (login !== undefined) return { userName: login, password: passcode ?? "", isLoopback };
  if (!defaultLogin || from.isOtherSite) throw new Refusal("Bad CONNECT", "CONNECT needs a login and a passcode");
  return { userName: defaultLogin.user, password: defaultLogin.password, isLoopback };
}
