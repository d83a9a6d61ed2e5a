import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect } from "vitest";
import { embeddedCluster } from "../../../support/cluster.ts";
import { scratchFolder } from "../../../support/data-folder.ts";
import { etcdRelay, ownEtcd } from "../../../support/etcd.ts";
import { apiAt, test } from "../../../support/http.ts";
import { startProvider } from "../../../support/identity-provider.ts";
import { readAuth } from "../../../support/logins.ts";

async function logIn(url: string, auth: string) {
  const { headers, body } = await apiAt(url, auth)("POST login");
  const [setCookie] = headers["set-cookie"]!;
  const session = { cookie: setCookie.split(";")[0], "leveret-session": body.key };
  const status = async (line: string, more = {}) =>
    (await apiAt(url, "")(line, undefined, { ...session, ...more })).status;
  // As behind a load balancer, the browser's address stays the same whichever node answers.
  const statusAt = async ({ httpUrl }: { httpUrl?: string }, line = "GET whoami") =>
    (await apiAt(httpUrl!, "")(line, undefined, { ...session, host: new URL(url).host })).status;
  return { setCookie, session, status, statusAt };
}

test("a session takes both its cookie and its key, and ends at logout", async ({ broker }) => {
  const { setCookie, session, status } = await logIn(broker.httpUrl!, "guest:guest");
  expect(setCookie).toMatch(/; HttpOnly; SameSite=Strict/);
  expect(await status("GET whoami")).toBe(200);
  expect(await status("GET whoami", { cookie: "" })).toBe(401);
  expect((await apiAt(broker.httpUrl!, "")("GET whoami", undefined, { cookie: session.cookie })).status).toBe(401);
  expect(await status("POST login")).toBe(400);
  expect(await status("POST logout")).toBe(204);
  expect(await status("GET whoami")).toBe(401);
});

test("a session is held to the same guards as a password", async ({ broker }) => {
  expect((await apiAt(broker.httpUrl!, "guest:wrong")("POST login")).status).toBe(401);
  const { status } = await logIn(broker.httpUrl!, "guest:guest");
  expect(await status("GET whoami", { "sec-fetch-site": "same-site" })).toBe(403);
  expect(await status("GET whoami", { "x-forwarded-for": "192.0.2.1" })).toBe(401);
});

test("a session follows its user's tags, and ends with the password or the user", async ({ broker, api }) => {
  await api("PUT users/ann", { password: "one", tags: ["administrator"] });
  const first = await logIn(broker.httpUrl!, "ann:one");
  await api("PUT users/ann", { ...(await api("GET users/ann")).body, tags: ["management"] });
  expect([await first.status("GET whoami"), await first.status("GET users")]).toEqual([200, 401]);
  await api("PUT users/ann", { password: "two" });
  expect(await first.status("GET whoami")).toBe(401);

  const second = await logIn(broker.httpUrl!, "ann:two");
  const { body: same } = await api("GET users/ann");
  await api("DELETE users/ann");
  expect((await api("PUT users/ann", same)).status).toBe(201);
  expect(await second.status("GET whoami")).toBe(401);
});

test("a session outlasts a restart, unless it has ended, and the data folder holds neither of its secrets", async ({
  start,
}) => {
  const dataDir = await scratchFolder();
  const before = await start({ dataDir });
  const [kept, ended] = [await logIn(before.httpUrl!, "guest:guest"), await logIn(before.httpUrl!, "guest:guest")];
  await ended.status("POST logout");
  await before.close();
  const stored = await readFile(join(dataDir, "catalog.mdb"), "latin1");
  expect(stored).toContain("sealed");
  for (const secret of [kept.session.cookie.split("=")[1], kept.session["leveret-session"]])
    expect(stored).not.toContain(secret);

  const after = await start({ dataDir });
  expect([await kept.statusAt(after), await ended.statusAt(after)]).toEqual([200, 401]);
});

test("a user's oldest session ends at the hundred and first", async ({ broker }) => {
  const [oldest, second] = [await logIn(broker.httpUrl!, "guest:guest"), await logIn(broker.httpUrl!, "guest:guest")];
  await Promise.all(Array.from({ length: 98 }, () => logIn(broker.httpUrl!, "guest:guest")));
  expect(await oldest.status("GET whoami")).toBe(200);
  await logIn(broker.httpUrl!, "guest:guest");
  expect([await oldest.status("GET whoami"), await second.status("GET whoami")]).toEqual([401, 200]);
});

test("a session holds and ends on every node, also without etcd, and after the node of the logout has gone", async () => {
  const relay = await etcdRelay((await ownEtcd()).urls[0]);
  const { nodes, start } = await embeddedCluster({ urls: [relay.url] }, 3, { httpPort: 0 });
  const { a, b, c } = nodes;
  const logInAtA = () => logIn(a.httpUrl!, "guest:guest");
  const [first, second] = [await logInAtA(), await logInAtA()];
  expect([await first.statusAt(b), await first.statusAt(b, "POST logout"), await first.statusAt(a)]).toEqual([
    200, 204, 401,
  ]);

  relay.cut();
  const patience = { timeout: 30_000 };
  await expect
    .poll(async () => (await apiAt(a.httpUrl!)("GET health/troubles")).body, patience)
    .toEqual([{ kind: "no_etcd", nodes: ["a", "b", "c"] }]);
  const [kept, brief] = await Promise.all([logInAtA(), logInAtA(), second.statusAt(b, "POST logout")]);
  expect(await brief.statusAt(b, "POST logout")).toBe(204);
  const statusesAt = (node) => Promise.all([second, brief, kept].map((session) => session.statusAt(node)));
  for (const node of [a, b, c]) await expect.poll(() => statusesAt(node), patience).toEqual([401, 401, 200]);

  await b.close();
  relay.mend();
  // A node that starts now learns of the logouts from etcd alone.
  const d = await start("d");
  await expect.poll(() => statusesAt(d), patience).toEqual([401, 401, 200]);
});

test("two nodes that are asked at once renew a session's token once, and neither stores it readably", async () => {
  const provider = await startProvider();
  const auth = await readAuth(`auth_backends.1 = oauth2\nauth_oauth2.resource_server_id = broker
    auth_oauth2.issuer = ${provider.url}\nmanagement.oauth_enabled = true\nmanagement.oauth_client_id = console`);
  const { nodes, dataDirOf } = await embeddedCluster(await ownEtcd(), 2, { httpPort: 0, auth });
  const site = { host: "localhost", origin: "http://localhost" };
  const atA = (line: string, body: object) => apiAt(nodes.a.httpUrl!, "")(line, { provider: "broker", ...body }, site);
  const { url, verifier } = (await atA("POST login/authorize", {})).body;
  const code = /code=([\w-]+)/.exec(await (await fetch(url)).text())![1];
  const { claims } = provider;
  provider.claims = () => ({ ...claims(), exp: Date.now() / 1000 + 9 });
  const { headers, body } = await atA("POST login-code", { code, verifier });
  provider.claims = claims;

  const session = { ...site, cookie: headers["set-cookie"]![0].split(";")[0], "leveret-session": body.key };
  const asked = [nodes.a, nodes.b, nodes.a].map(({ httpUrl }) => apiAt(httpUrl!, "")("GET whoami", undefined, session));
  expect((await Promise.all(asked)).map(({ status }) => status)).toEqual([200, 200, 200]);
  const renewals = provider.requests.flatMap(({ form }) => form.refresh_token ?? []);
  expect(renewals).toHaveLength(1);
  await nodes.a.close();
  const stored = await readFile(join(dataDirOf("a"), "catalog.mdb"), "latin1");
  expect([stored.includes("sealed"), stored.includes(renewals[0])]).toEqual([true, false]);
});

test("a PUT of tags with neither password nor hash removes the password, and a PUT of nothing is refused", async ({
  broker,
  api,
}) => {
  const whoami = async () => (await apiAt(broker.httpUrl!, "ann:one")("GET whoami")).status;
  await api("PUT users/ann", { password: "one", tags: "management" });
  expect([(await api("PUT users/ann", { pasword: "two" })).status, await whoami()]).toEqual([400, 200]);
  expect([(await api("PUT users/ann", { tags: "management" })).status, await whoami()]).toEqual([204, 401]);
  expect((await api("GET users/ann")).body).toMatchObject({ password_hash: "", tags: ["management"] });
});
