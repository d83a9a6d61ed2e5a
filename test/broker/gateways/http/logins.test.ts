import { expect } from "vitest";
import { apiAt, test } from "../../../support/http.ts";

async function logIn(url: string, auth: string) {
  const { headers, body } = await apiAt(url, auth)("POST login");
  const [setCookie] = headers["set-cookie"]!;
  const session = { cookie: setCookie.split(";")[0], "leveret-session": body.key };
  const status = async (line: string, more = {}) =>
    (await apiAt(url, "")(line, undefined, { ...session, ...more })).status;
  return { setCookie, session, status };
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
