import type { Login } from "../../access/login-throttle.ts";
import type { Version } from "../../protocols/stomp/frame.ts";
import type { HeartBeat } from "../../protocols/stomp/heart-beat.ts";
import type { HeadersOf } from "./headers.ts";
import { Refusal } from "./refusal.ts";
import type { Wire } from "./wire.ts";

export const VERSIONS: readonly Version[] = ["1.0", "1.1", "1.2"];
const SHORTEST_HEART_BEAT_MILLISECONDS = 1000;

/** Who a client is if it gives no login. */
export interface DefaultLogin {
  readonly user: string;
  readonly password: string;
  /** Only for clients on the broker's own machine, even if the user may log in from elsewhere. */
  readonly isLocalOnly?: boolean;
}

export function agreeVersion(offered: readonly string[] = ["1.0"]): Version {
  const version = VERSIONS.findLast((each) => offered.includes(each));
  if (!version) throw new Refusal("Version mismatch", `Supported versions are ${VERSIONS.join()}`);
  return version;
}

/** The broker takes the client's intervals, raised to a second if they are shorter. */
export function agreeHeartBeat([sendMs, receiveMs]: HeartBeat = [0, 0]): HeartBeat {
  const limit = (period: number): number => (period === 0 ? 0 : Math.max(period, SHORTEST_HEART_BEAT_MILLISECONDS));
  return [limit(receiveMs), limit(sendMs)];
}

/** A refused login ends its connection. */
export function badConnect(detail: string): Refusal {
  return new Refusal("Bad CONNECT", detail, { closesConnection: true });
}

/** A page from another site acts through its visitor's browser, so it never gets the default login. */
export function readLogin(
  { login, passcode }: HeadersOf<"CONNECT">,
  { link, isLocal, otherSite }: Wire,
  defaultLogin: DefaultLogin | false,
): Login {
  const from = { address: link.peer.address, isLocal };
  if (login !== undefined) return { userName: login, password: passcode ?? "", ...from };
  if (!defaultLogin || otherSite !== undefined || (defaultLogin.isLocalOnly && !isLocal)) {
    throw badConnect("CONNECT needs a login and a passcode");
  }
  return { userName: defaultLogin.user, password: defaultLogin.password, ...from };
}
