import { signal } from "@preact/signals";
import type { LoginJson, LogoutJson, WhoamiJson } from "../src/gateways/http/answers.ts";
import { parseExactly } from "./exact-json.ts";
import { ROOT } from "./root.ts";

const KEY_HEADER = "leveret-session";
/** Brokers under different prefixes of one site share the browser's storage. */
const KEY_ITEM = KEY_HEADER + ROOT;

/** Unset until the broker has said, and `null` when nobody is logged in. */
export const user = signal<WhoamiJson | null | undefined>(localStorage.getItem(KEY_ITEM) ? undefined : null);
export const hasSessionEnded = signal(false);
export const isConnected = signal(true);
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

/** A body is sent as JSON, unless it is a file. */
export async function send(
  method: "GET" | "PUT" | "POST" | "PATCH" | "DELETE",
  resource: string,
  body?: object,
  headers: Record<string, string> = { [KEY_HEADER]: localStorage.getItem(KEY_ITEM) ?? "" },
): Promise<Response> {
  // A browser resolves `.` and `..` in a path, so the request would reach another resource.
  if (/\/\.\.?(?:[/?]|$)/.test(resource)) throw new ApiError(400, "The names “.” and “..” cannot be used over HTTP.");
  const response = await fetch(`${ROOT}/api/${resource}`, {
    method,
    headers: { "x-requested-with": "console", ...headers },
    ...(body && { body: body instanceof File ? body : JSON.stringify(body) }),
  }).catch(() => undefined);
  isConnected.value = response !== undefined;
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
  if (isLoggedOut && key === (localStorage.getItem(KEY_ITEM) ?? "")) forgetSession(true);
  return new ApiError(response.status, problems?.join("\n") ?? reason ?? `The answer was ${response.status}.`);
}

export async function logIn(name: string, password: string): Promise<void> {
  const bytes = new TextEncoder().encode(`${name}:${password}`);
  const authorization = `Basic ${btoa(String.fromCharCode(...bytes))}`;
  beginSession(await request<LoginJson>("POST", "login", undefined, { authorization }));
}

export function beginSession({ key, ...who }: LoginJson): void {
  localStorage.setItem(KEY_ITEM, key);
  user.value = who;
}

export async function logOut(): Promise<void> {
  // Forgetting the key makes the session unusable, so logging out works even if this request fails.
  const atProvider = await request<LogoutJson | null>("POST", "logout").catch(() => null);
  forgetSession(false);
  if (atProvider) location.assign(atProvider.url);
}

export async function resumeSession(): Promise<void> {
  if (user.value === undefined) user.value = await request<WhoamiJson>("GET", "whoami").catch(() => null);
}

function forgetSession(isUnasked: boolean): void {
  localStorage.removeItem(KEY_ITEM);
  if (user.value !== null) hasSessionEnded.value = isUnasked;
  user.value = null;
}
