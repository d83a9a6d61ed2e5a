import type { AuthorizationJson, LoginJson } from "../src/gateways/http/answers.ts";
import { beginSession, request } from "./api.ts";
import { ROOT } from "./root.ts";

const PENDING_ITEM = "leveret-login";

/** What the tab remembers while it is at the provider. */
interface Pending {
  readonly provider: string;
  readonly state: string;
  readonly verifier: string;
  readonly returnTo: string;
}

export const isBackFromProvider = location.pathname.endsWith("/login-callback.html");

export async function goToProvider(provider: string): Promise<void> {
  const { url, state, verifier } = await request<AuthorizationJson>(
    "POST",
    "login/authorize",
    { provider, prefix: ROOT },
    {},
  );
  const pending: Pending = { provider, state, verifier, returnTo: location.pathname + location.search };
  sessionStorage.setItem(PENDING_ITEM, JSON.stringify(pending));
  location.assign(url);
}

/** Takes the provider's answer out of the address, and goes back to the page on which the login began. */
export async function finishAtProvider(): Promise<void> {
  const answer = new URLSearchParams(location.search);
  const pending = JSON.parse(sessionStorage.getItem(PENDING_ITEM) ?? "null") as Pending | null;
  sessionStorage.removeItem(PENDING_ITEM);
  history.replaceState(null, "", pending?.returnTo ?? `${ROOT}/`);
  if (pending?.state !== answer.get("state")) throw new Error("This login did not begin in this tab. Try again.");
  const code = answer.get("code");
  if (code === null)
    throw new Error(`The provider refused the login: ${answer.get("error_description") ?? answer.get("error")}`);
  const { provider, verifier } = pending;
  beginSession(await request<LoginJson>("POST", "login-code", { provider, prefix: ROOT, code, verifier }, {}));
}
