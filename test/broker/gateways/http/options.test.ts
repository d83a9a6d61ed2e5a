import { expect, test } from "vitest";
import { startConfigured } from "../../../support/configured.ts";
import { apiAt } from "../../../support/http.ts";

async function start(lines: string) {
  const { urlOf, define } = await startConfigured(`management.tcp.port = 0\nprometheus.tcp.port = 0\n${lines}`);
  await define({
    users: [
      { name: "ann", password: "secret", tags: ["administrator"] },
      { name: "bob", password: "secret", tags: [] },
    ],
  });
  return { api: apiAt(urlOf("http"), "ann:secret"), guest: apiAt(urlOf("http")), metricsUrl: urlOf("http", "metrics") };
}

const from = (origin: string) => ({ origin, "sec-fetch-site": "cross-site" });

test("under a prefix the API moves, and the probes answer at both paths", async () => {
  const { api } = await start(
    "management.path_prefix = mq/one/\nmanagement.login_session_timeout = 5\nmanagement.hsts.policy = max-age=9",
  );
  expect(await api("GET /mq/one/api/vhosts/%2F?columns=name")).toMatchObject({
    body: { name: "/" },
    headers: { "strict-transport-security": "max-age=9" },
  });
  expect((await api("POST /mq/one/api/login")).headers["set-cookie"]![0]).toMatch(/Max-Age=300; HttpOnly;/);
  expect(await api("GET /")).toMatchObject({ status: 302, headers: { location: "./mq/one/" } });
  expect(await api("GET /mq/one")).toMatchObject({ status: 302, headers: { location: "./one/" } });
  for (const path of ["/api/overview", "/mq/oneapi/overview"])
    expect(await api(`GET ${path}`)).toMatchObject({
      status: 404,
      body: { reason: expect.stringContaining("/mq/one/api/") },
    });
  for (const path of ["/readyz", "/mq/one/healthz"]) expect((await api(`GET ${path}`)).status).toBe(200);
});

test("CORS lets in the listed site, and no other", async () => {
  const { api } = await start("management.cors.allow_origins.1 = https://App.example/\nmanagement.cors.max_age = 7");
  const allowed = { "access-control-allow-origin": "https://app.example", "access-control-allow-credentials": "true" };
  expect(await api("OPTIONS vhosts/new", undefined, from("https://app.example"))).toMatchObject({
    status: 204,
    headers: { ...allowed, "access-control-max-age": "7" },
  });
  expect(await api("PUT vhosts/new", {}, from("https://app.example"))).toMatchObject({ status: 201, headers: allowed });
  const refused = await api("PUT vhosts/new", {}, from("https://other.example"));
  expect([refused.status, refused.headers["access-control-allow-origin"]]).toEqual([403, undefined]);
});

test("CORS for every site lends no saved password, takes no form, and keeps guest out", async () => {
  const { api, guest } = await start("management.cors.allow_origins.1 = *");
  const site = from("https://any.example");
  const { status, headers } = await api("POST definitions", { vhosts: [] }, site);
  expect(status).toBeLessThan(300);
  expect([headers["access-control-allow-origin"], headers["access-control-allow-credentials"]]).toEqual([
    "*",
    undefined,
  ]);
  expect((await api("POST definitions", { vhosts: [] }, { ...site, "content-type": "text/plain" })).status).toBe(403);
  expect((await guest("GET whoami", undefined, site)).status).toBe(403);
  expect((await guest("GET whoami")).status).toBe(200);
});

test("restrictions, the limit on bodies, and the metrics' path and login are as configured", async () => {
  const { api, metricsUrl } = await start(`
    management.restrictions.operator_policy_changes.disabled = true
    management.restrictions.quorum_queue_replica_operations.disabled = true
    management.http.max_body_size = 200
    prometheus.path = /stats
    prometheus.authentication.enabled = true`);
  const policy = { pattern: "", definition: { "max-length": 1 } };
  const statusOf = async (line: string, body?: object) => (await api(line, body)).status;
  expect(await statusOf("PUT policies/%2F/own", policy)).toBe(201);
  expect(await statusOf("GET operator-policies")).toBe(200);
  expect(await statusOf("PUT operator-policies/%2F/own", policy)).toBe(405);
  expect(await statusOf("PUT parameters/operator_policy/%2F/own", { value: policy })).toBe(405);
  expect(await statusOf("POST queues/quorum/%2F/q/replicas/add", { node: "b" })).toBe(405);
  expect(await statusOf("POST definitions", { description: "x".repeat(200) })).toBe(413);

  const scrapeAs = async (auth: string, path: string) => (await apiAt(metricsUrl, auth)(`GET ${path}`)).status;
  expect(await scrapeAs("ann:secret", "/stats/per-object")).toBe(200);
  expect([await scrapeAs("bob:secret", "/stats"), await scrapeAs("", "/metrics")]).toEqual([401, 401]);
  expect(await scrapeAs("", "/readyz")).toBe(200);
});
