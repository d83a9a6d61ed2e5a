import { signal } from "@preact/signals";
import type { LoginJson, LogoutJson, WhoamiJson } from "../src/gateways/http/answers.ts";
import { parseExactly } from "./exact-json.ts";
import { answerTo } from "./contact.ts";
import { ROOT } from "./root.ts";

const KEY_HEADER = "leveret-session";
/** Brokers under different prefixes of one site share the browser's storage. */
const KEY_ITEM = KEY_HEADER + ROOT;
/** The user whom this tab last served. */
const USER_ITEM = `leveret-user${ROOT}`;
const LOGOUT_MILLISECONDS = 5000;
const RETRY_MILLISECONDS = 2000;

/** Unset until the broker has said, and `null` when nobody is logged in. */
export const user = signal<WhoamiJson | null | undefined>(localStorage.getItem(KEY_ITEM) ? undefined : null);
export const hasSessionEnded = signal(false);
/** The broker's warnings about definitions that it stored but does not act on. */
export const notices = signal<readonly string[]>([]);

/** Whether to offer the controls that need this tag. It is no security check: the broker enforces the tags. */
export function may(tag: "policymaker" | "monitoring" | "administrator"): boolean {
  return user.value?.tags.some((own) => own === tag || own === "administrator") ?? false;
}

export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, reason: string) {
    super(reason);
    this.status = status;
  }
}

/** A template tag that encodes each name as one part of a path. */
export function path(texts: TemplateStringsArray, ...names: string[]): string {
  return String.raw(texts, ...names.map(encodeURIComponent));
}

export async function request<Answer = void>(...call: Parameters<typeof send>): Promise<Answer> {
  return parseExactly((await (await send(...call)).text()) || "null") as Answer;
}

export function sessionHeaders(): Record<string, string> {
  return { [KEY_HEADER]: localStorage.getItem(KEY_ITEM) ?? "" };
}

/** A body is sent as JSON, unless it is a file. */
export async function send(
  method: "GET" | "PUT" | "POST" | "PATCH" | "DELETE",
  resource: string,
  body?: object,
  headers: Record<string, string> = sessionHeaders(),
): Promise<Response> {
  // A browser resolves `.` and `..` in a path, so the request would reach another resource.
  if (/\/\.\.?(?:[/?]|$)/.test(resource)) throw new ApiError(400, "The names “.” and “..” cannot be used over HTTP.");
  const sent = fetch(`${ROOT}/api/${resource}`, {
    method,
    headers: { "x-requested-with": "console", ...headers },
    ...(body && { body: body instanceof File ? body : JSON.stringify(body) }),
  });
  const response = await answerTo(sent);
  if (!response) throw new ApiError(0, "The broker did not answer. Check that it is running.");
  if (!response.ok) throw await errorOf(response, headers[KEY_HEADER]);
  const noticed = response.headers.get("leveret-notices");
  if (noticed) notices.value = JSON.parse(noticed) as string[];
  return response;
}

async function errorOf(response: Response, key: string | undefined): Promise<ApiError> {
  const { error, reason, problems } = (await response.json().catch(() => ({}))) as {
    error?: string;
    reason?: string;
    problems?: string[];
  };
  // As in RabbitMQ, `not_authorized` means a failed login, and `not_authorised` only a missing permission.
  const isLoggedOut = error === "not_authorized" || reason === "Not management user";
  const isOwn = key === localStorage.getItem(KEY_ITEM) || (key === "" && user.value !== undefined);
  if (isLoggedOut && isOwn) endSession();
  return new ApiError(response.status, problems?.join("\n") ?? reason ?? `The answer was ${response.status}.`);
}

export async function logIn(name: string, password: string): Promise<void> {
  const bytes = new TextEncoder().encode(`${name}:${password}`);
  const authorization = `Basic ${btoa(String.fromCharCode(...bytes))}`;
  beginSession(await request<LoginJson>("POST", "login", undefined, { authorization }));
}

export function beginSession({ key, ...who }: LoginJson): void {
  localStorage.setItem(KEY_ITEM, key);
  admit(who);
}

export async function logOut(): Promise<void> {
  const sent = request<LogoutJson | null>("POST", "logout").catch(() => null);
  // Forgetting the key makes the session unusable, so logging out works even if the broker does not answer.
  localStorage.removeItem(KEY_ITEM);
  sessionStorage.removeItem(USER_ITEM);
  user.value = undefined;
  const timeout = new Promise<null>((resolve) => setTimeout(resolve, LOGOUT_MILLISECONDS, null));
  startAfresh((await Promise.race([sent, timeout]))?.url);
}

/** Only a refusal ends the session. While the broker is away, this keeps asking. */
export async function resumeSession(): Promise<void> {
  if (user.value !== undefined) return;
  await request<WhoamiJson>("GET", "whoami").then(admit, (error: ApiError) => {
    if (error.status === 0 || error.status >= 500) setTimeout(() => void resumeSession(), RETRY_MILLISECONDS);
    else user.value = null;
  });
}

/** The tabs of a browser share one session, so each starts again when another has logged in or out. */
export function followOtherTabs(): void {
  addEventListener("storage", ({ key }) => key === KEY_ITEM && location.reload());
}

function admit(who: WhoamiJson): void {
  const last = sessionStorage.getItem(USER_ITEM) ?? who.name;
  sessionStorage.setItem(USER_ITEM, who.name);
  user.value = last === who.name ? who : undefined;
  if (last !== who.name) startAfresh();
}

/** A new document keeps nothing of the last user's: not their address, their messages or what they were told. */
function startAfresh(url = `${ROOT}/`): void {
  location.replace(url);
}

function endSession(): void {
  localStorage.removeItem(KEY_ITEM);
  if (user.value !== null) hasSessionEnded.value = true;
  user.value = null;
}
