import type { Browser } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { launchBrowser } from "../support/browser.ts";
import { scoped, startProvider } from "../support/identity-provider.ts";
import { readAuth, startWithAuth } from "../support/logins.ts";
import { webProxy } from "../support/web-proxy.ts";

let browser: Browser;
beforeAll(async () => void (browser = await launchBrowser()));
afterAll(() => browser?.close());

async function open(lines = "", pathPrefix = "", proxyPrefix?: string) {
  const provider = await startProvider();
  const auth = await readAuth(`auth_backends.1 = oauth2\nauth_backends.2 = internal
    auth_oauth2.resource_server_id = broker\nauth_oauth2.issuer = ${provider.url}
    management.oauth_enabled = true\nmanagement.oauth_client_id = console\n${lines}`);
  const { broker, warnings } = await startWithAuth(auth, { httpOptions: { pathPrefix } });
  const { origin } = new URL(broker.httpUrl!);
  const url = proxyPrefix ? await webProxy(origin, { outer: proxyPrefix, inner: pathPrefix }) : origin + pathPrefix;
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  await page.goto(`${url}/console/queues`);
  const answerProvider = async (choice: "Allow" | "Deny") => {
    await page.getByRole("button", { name: "Continue with single sign-on" }).click();
    await page.getByRole("link", { name: choice }).click();
  };
  const formsAt = (path: string) => provider.requests.filter((each) => each.path === path).map(({ form }) => form);
  return { provider, page, warnings, answerProvider, formsAt, url };
}

test("the console logs in at the provider, outlives its first token, and logs out there too", async () => {
  const { provider, page, answerProvider, formsAt, url } = await open("", "/broker");
  const { claims } = provider;
  // The first token is so near its end that the next request must renew it.
  provider.claims = () =>
    formsAt("/token").length === 1 ? { ...scoped("tag:management"), exp: Date.now() / 1000 + 9 } : claims();
  await page.getByRole("button").first().waitFor();
  expect(await page.getByLabel("Password").count()).toBe(0);
  await answerProvider("Allow");
  await page.getByRole("navigation").waitFor();
  expect(page.url()).toBe(`${url}/console/queues`);
  expect(formsAt("/authorize")).toMatchObject([
    { response_type: "code", code_challenge_method: "S256", audience: "broker" },
  ]);

  await page.reload();
  await page.getByRole("link", { name: "Users" }).waitFor();
  expect(formsAt("/token").map((form) => form.grant_type)).toEqual(["authorization_code", "refresh_token"]);
  expect(await page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")).not.toContain("eyJ");

  await page.getByRole("button", { name: "Log out" }).click();
  await expect.poll(() => formsAt("/logout"), { timeout: 30_000 }).toMatchObject([{ id_token_hint: "id" }]);
  await page.getByRole("button", { name: "Continue with single sign-on" }).waitFor();
});

test("a login that fails says why, and passwords can be offered too", async () => {
  const { provider, page, answerProvider, formsAt, url, warnings } = await open(
    "management.oauth_disable_basic_auth = false\nmanagement.oauth_client_secret = hush",
  );
  await answerProvider("Deny");
  await page.getByText("The provider refused the login: access_denied").waitFor();
  await page.goto(`${url}/js/oidc-oauth/login-callback.html?state=other&code=any`);
  await page.getByText("This login did not begin in this tab").waitFor();
  expect(formsAt("/token")).toEqual([]);

  provider.claims = () => scoped("read:*/*");
  await answerProvider("Allow");
  await page.getByText("no tag that allows the console").waitFor();
  expect(formsAt("/token")).toMatchObject([{ client_secret: "hush" }]);
  provider.claims = () => ({ aud: "other" });
  await answerProvider("Allow");
  await page.getByText("The broker refused the provider's token").waitFor();
  expect(warnings.at(-1)!.reason).toContain('audience ["other"]');

  await page.getByLabel("User").fill("guest");
  await page.getByLabel("Password").fill("guest");
  await page.getByRole("button", { name: "Log in" }).click();
  await page.getByRole("navigation").waitFor();
});

test("behind a proxy that changes the prefix, the provider sends the browser back to the proxy", async () => {
  const { page, answerProvider, formsAt, url } = await open("", "/broker", "/tools/mq");
  await answerProvider("Allow");
  await page.getByRole("heading", { name: "Queues" }).waitFor();
  expect(page.url()).toBe(`${url}/console/queues`);
  expect(formsAt("/token")).toMatchObject([{ redirect_uri: `${url}/js/oidc-oauth/login-callback.html` }]);
});
