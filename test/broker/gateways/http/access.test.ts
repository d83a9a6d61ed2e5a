import { describe, expect } from "vitest";
import { createAuthority } from "../../../support/authority.ts";
import { type Api, apiAt, connect, FULL_RIGHTS, test } from "../../../support/http.ts";

/** `outsider` has the policymaker tag and no permissions. Everybody else has full rights in `shop`. */
const USERS = {
  untagged: "",
  outsider: "policymaker",
  manager: "management",
  policymaker: "policymaker",
  monitor: "monitoring",
  administrator: "administrator",
};

const ADMINISTRATOR = ["administrator"];
const MONITORS = ["monitor", "administrator"];
const SHOP_POLICYMAKERS = ["policymaker", "administrator"];
const POLICYMAKERS = ["outsider", ...SHOP_POLICYMAKERS];
const IN_SHOP = ["manager", "policymaker", "monitor", "administrator"];
const TAGGED = ["outsider", ...IN_SHOP];

/** Who is let in. The first line that matches a route holds. The connection in the paths is `guest`'s. */
const RULES: [RegExp, string[]][] = [
  [/^POST (backup|queues\/.*\/restore)$/, ADMINISTRATOR],
  [/ queues\/.*\/import$/, ADMINISTRATOR],
  [/^GET (health\/.*\/vhost|queues\/quorum)\/{vhost}/, IN_SHOP],
  [/ (overview|whoami|login|logout|openapi.json|health.*)$/, TAGGED],
  [/^GET (cluster-name|vhosts|connections|channels|consumers|exchanges|queues|bindings)$/, TAGGED],
  [/^GET (policies|operator-policies|vhost-limits|user-limits|drops)$/, TAGGED],
  [/^GET (feature-flags|deprecated-features|extensions|version$)/, TAGGED],
  [/^GET queues\/detailed$/, TAGGED],
  [/^GET stream\/[\w-]+$/, TAGGED],
  [/^GET stream\/connections\/{vhost}\/{name}/, MONITORS],
  [/ stream\//, IN_SHOP],
  [/^GET (nodes|auth\/attempts|connections\/|channels\/|user-limits\/)/, MONITORS],
  [/ (nodes|rebalance|queues\/quorum)\/|\/(leader|actions)$/, ADMINISTRATOR],
  [/^GET vhosts\/{vhost}(\/connections|\/channels)?$/, IN_SHOP],
  [/^GET (policies|operator-policies|vhost-limits)\/{vhost}/, IN_SHOP],
  [/ (consumers|exchanges|queues|bindings|drops|find|aliveness-test|mqtt\/\w+)\/{vhost}/, IN_SHOP],
  [/ (policies|parameters\/{component})\/{vhost}/, SHOP_POLICYMAKERS],
  [/^GET parameters/, POLICYMAKERS],
  [/^DELETE (shovels|federation-links)/, SHOP_POLICYMAKERS],
  [/^GET (shovels|federation-).*{vhost}/, ["monitor", ...SHOP_POLICYMAKERS]],
  [/^GET (shovels|federation-)/, ["monitor", ...POLICYMAKERS]],
  [/ (cluster-name|connections|vhosts|users|(topic-)?permissions|(vhost-|user-)?limits)/, ADMINISTRATOR],
  [/ (operator-policies|global-parameters|definitions|events|all-configuration|feature-flags)/, ADMINISTRATOR],
  [/ auth\/hash_password/, ADMINISTRATOR],
];

async function addUser(api: Api, name: string, tags: string, vhost?: string, rights = FULL_RIGHTS) {
  await api(`PUT users/${name}`, { password: "secret", tags });
  if (vhost) await api(`PUT permissions/${vhost}/${name}`, rights);
}

test.for([...Object.keys(USERS), "stranger"])(
  "every route treats the %s as the table says",
  async (name, { api, broker }) => {
    await api("PUT vhosts/shop");
    for (const [user, tags] of Object.entries(USERS))
      await addUser(api, user, tags, user === "outsider" ? undefined : "shop");
    await addUser(api, "other", "");
    await connect(broker.amqpUrl);
    const [{ name: connection }] = (await api("GET connections")).body;
    const fill = (path: string) =>
      path
        .replace(/(?<=connections\/({vhost}\/)?){name}/, encodeURIComponent(connection))
        .replace("channels/{name}", `channels/${encodeURIComponent(`${connection} (1)`)}`)
        .replace("{vhost}", "shop")
        .replace("{user}", "other")
        .replaceAll(/{\w+}/g, "thing");

    const caller = apiAt(broker.httpUrl!, name === "stranger" ? "" : `${name}:secret`);
    const wanted = {};
    const seen = {};
    for (const [path, operations] of Object.entries<object>((await api("GET openapi.json")).body.paths)) {
      for (const method of Object.keys(operations).map((each) => each.toUpperCase())) {
        const line = `${method} ${path.slice("/api/".length)}`;
        const isOpen = / login[/-]/.test(line);
        wanted[line] = isOpen || RULES.find(([pattern]) => pattern.test(line))![1].includes(name) ? "let in" : 401;
        const { status } = await caller(fill(line), method.startsWith("P") ? {} : undefined);
        seen[line] = status === 401 || status === 500 ? status : "let in";
      }
    }
    expect(Object.keys(seen).length).toBeGreaterThan(110);
    expect(seen).toEqual(wanted);
  },
);

test("nothing of another vhost or user shows in any list", async ({ api, broker, client }) => {
  await api("PUT vhosts/shop");
  await addUser(api, "ann", "policymaker", "shop");
  await client.declareBound("hidden", "amq.direct");
  await client.channel.consume("hidden", () => {});
  await client.publish("amq.direct", "", "x");
  await api("PUT policies/%2F/hidden", { pattern: "", definition: { expires: 90_000 } });
  await api("PUT operator-policies/%2F/hidden", { pattern: "", definition: { expires: 90_000 } });
  await api("PUT parameters/notes/%2F/hidden", { value: 1 });
  await api("PUT parameters/federation-upstream/%2F/hidden", { value: { uri: "amqp://" } });
  await api("PUT vhost-limits/%2F/max-queues", { value: 9 });
  await api("PUT user-limits/guest/max-channels", { value: 9 });

  const ann = apiAt(broker.httpUrl!, "ann:secret");
  const lists =
    "connections channels consumers queues bindings policies operator-policies parameters federation-upstreams vhost-limits user-limits";
  for (const list of lists.split(" ")) {
    expect([list, (await api(`GET ${list}`)).body]).toEqual([list, expect.arrayContaining([expect.any(Object)])]);
    expect([list, (await ann(`GET ${list}`)).body]).toEqual([list, []]);
  }
  expect((await ann("GET vhosts?columns=name")).body).toEqual([{ name: "shop" }]);
  expect((await ann("GET exchanges")).text).not.toContain('"vhost":"/"');
  expect((await ann("GET overview")).body).toMatchObject({
    object_totals: { connections: 0, queues: 0, consumers: 0 },
    queue_totals: { messages: 0 },
    message_stats: { publish: 0 },
  });
});

test("watching a vhost gives no right to its messages, and permissions hold as in AMQP", async ({ api, broker }) => {
  await api("PUT queues/%2F/q", {});
  await addUser(api, "watcher", "monitoring");
  await addUser(api, "keeper", "administrator");
  await addUser(api, "narrow", "management", "%2F", { configure: "^own", write: "^own", read: "^own" });
  for (const name of ["watcher", "keeper", "narrow"]) {
    const caller = apiAt(broker.httpUrl!, `${name}:secret`);
    const replies = await Promise.all([
      caller("GET queues/%2F/q"),
      caller("POST queues/%2F/q/get", { ackmode: "ack_requeue_true" }),
      caller("POST exchanges/%2F/amq.default/publish", { routing_key: "q", payload: "" }),
      caller("POST bindings/%2F/e/amq.direct/q/q", {}),
      caller("PUT exchanges/%2F/x", {}),
      caller("DELETE queues/%2F/q/contents"),
      caller("DELETE queues/%2F/q"),
      caller("GET aliveness-test/%2F"),
    ]);
    expect([name, ...replies.map(({ status }) => status)]).toEqual([name, 200, 401, 401, 401, 401, 401, 401, 401]);
  }
});

test("a user sees and closes a connection of their own, which is told why", async ({ api, broker }) => {
  await addUser(api, "ann", "management", "%2F");
  const { connection } = await connect(broker.amqpUrl.replace("guest:guest", "ann:secret"));
  const closed = new Promise<Error>((resolve) => connection.on("close", resolve));
  const ann = apiAt(broker.httpUrl!, "ann:secret");
  const [{ name }] = (await ann("GET connections")).body;
  expect(
    (await ann(`DELETE connections/${encodeURIComponent(name)}`, undefined, { "x-reason": "moving" })).status,
  ).toBe(204);
  expect((await closed).message).toContain("CONNECTION_FORCED - moving");
  expect((await api("GET connections")).body).toEqual([]);
});

describe("a browser", () => {
  test.for([
    [{ origin: "http://shop.example" }, 403],
    [{ origin: "null" }, 403],
    [{ origin: "http://localhost:3000", host: "localhost:15672" }, 403],
    [{ "sec-fetch-site": "cross-site" }, 403],
    [{ "sec-fetch-site": "same-site" }, 403],
    [{ host: "shop.example", origin: "http://shop.example" }, 403],
    [{ host: "localhost.shop.example" }, 403],
    [{ "x-forwarded-for": "192.0.2.1" }, 401],
    [{ origin: "http://localhost:15672", host: "localhost:15672" }, 201],
    [{ "sec-fetch-site": "same-origin" }, 201],
    [{ host: "[::1]:15672" }, 201],
    [{ host: "rabbitmq:15672" }, 201],
    [{ host: "rabbitmq.shop.svc.cluster.local" }, 201],
    [{ host: "Broker.example:8080" }, 201],
  ] as const)("that acts as guest with %j gets %i", async ([headers, status], { start }) => {
    const api = apiAt((await start({ httpAllowedHosts: ["broker.example"] })).httpUrl!);
    expect((await api("POST bindings/%2F/e/amq.direct/e/amq.topic", {}, headers)).status).toBe(status);
    expect((await api("GET bindings")).body).toHaveLength(status === 201 ? 1 : 0);
  });

  test("needs no allowed name for a user with a password of their own, but does for the metrics", async ({
    api,
    broker,
  }) => {
    await addUser(api, "ann", "management");
    const headers = { host: "shop.example" };
    expect((await apiAt(broker.httpUrl!, "ann:secret")("GET whoami", undefined, headers)).status).toBe(200);
    expect((await apiAt(broker.metricsUrl!)("GET /metrics", undefined, headers)).status).toBe(403);
  });

  test("is asked to log in, unless its page does that itself", async ({ broker }) => {
    const wrong = apiAt(broker.httpUrl!, "guest:wrong");
    expect((await wrong("GET whoami")).headers["www-authenticate"]).toContain("Basic");
    const { status, headers } = await wrong("GET whoami", undefined, { "x-requested-with": "page" });
    expect([status, headers["www-authenticate"]]).toEqual([401, undefined]);
  });
});

test("HTTPS works, and the health check knows when its certificate ends", async ({ broker, start }) => {
  const authority = createAuthority(broker.dataDir);
  const { key, cert } = authority.issue("server");
  const secure = await start({ httpPort: false, httpTls: { key, cert } });
  const api = apiAt(secure.httpsUrl!, undefined, authority.ca);
  expect((await api("GET health/checks/certificate-expiration/1/days")).body).toEqual({ status: "ok" });
  expect(await api("GET health/checks/certificate-expiration/1/weeks")).toMatchObject({
    status: 503,
    body: { status: "failed", expired: [{ protocol: "https" }] },
  });
});

test("HTTP sockets count against the limit on connections", async ({ start }) => {
  const { amqpUrl, httpUrl } = await start({ maxConnections: 1 });
  await connect(amqpUrl);
  await expect(apiAt(httpUrl!)("GET whoami")).rejects.toMatchObject({
    code: expect.stringMatching(/ECONNRESET|EPIPE/),
  });
});
