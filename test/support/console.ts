import type { Browser, BrowserContextOptions, Locator, Page } from "playwright-core";
import { afterAll, expect, onTestFinished } from "vitest";
import { launchBrowser } from "./browser.ts";

export const PATIENCE = { timeout: 30_000 };

let launched: Promise<Browser> | undefined;
afterAll(async () => (await launched)?.close());

/** A page in a context of its own, which is closed with the test. The tests of one file share a browser. */
export async function newPage(options: BrowserContextOptions = {}) {
  const page = await (await (launched ??= launchBrowser())).newPage({ ignoreHTTPSErrors: true, ...options });
  page.setDefaultTimeout(PATIENCE.timeout);
  onTestFinished(() => page.close());
  return page;
}

/** Logs in at a page. The test fails if the page throws, breaks its security policy or asks another site. */
export async function open({ httpUrl }: { httpUrl?: string }, path = "", user = "guest", password = "guest") {
  const page = await newPage();
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(httpUrl!) || faults.push(request.url()));
  onTestFinished(() => expect(faults).toEqual([]));
  await page.goto(`${httpUrl}/${path && `console/${path}`}`);
  await logIn(page, user, password);
  return page;
}

export async function logIn(page: Page, user = "guest", password = "guest") {
  await fill(page, { User: user, Password: password });
  await press(page, "Log in");
  await page.getByRole("navigation").waitFor();
}

export async function fill(within: Page | Locator, values: Record<string, string>) {
  for (const [label, value] of Object.entries(values)) await within.getByLabel(label, { exact: true }).fill(value);
}

export const press = (within: Page | Locator, name: string) =>
  within.getByRole("button", { name, exact: true }).click();
export const follow = (page: Page, name: string) => page.getByRole("link", { name, exact: true }).first().click();
export const shows = (place: Locator, text: string) => expect.poll(() => place.innerText(), PATIENCE).toContain(text);

export async function answer(page: Page, verb: string, values: Record<string, string> = {}) {
  const dialog = page.getByRole("dialog");
  await fill(dialog, values);
  await press(dialog, verb);
  await dialog.waitFor({ state: "detached" });
}

export const publish = (api, exchange: string, routing_key: string, payload: string, more = {}) =>
  api(`POST exchanges/%2F/${encodeURIComponent(exchange)}/publish`, { routing_key, payload, ...more });
