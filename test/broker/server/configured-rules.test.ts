import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { connect as connectSecurely } from "node:tls";
import amqplib from "amqplib";
import { expect, test } from "vitest";
import { WebSocket } from "ws";
import { configure } from "../../../src/server/configuration/configure.ts";
import { createLogger } from "../../../src/server/logging.ts";
import { createAuthority } from "../../support/authority.ts";
import { addShovel, shovelStatus } from "../../support/bridges.ts";
import { eventually } from "../../support/client.ts";
import { EVERY_LISTENER, startConfigured } from "../../support/configured.ts";
import { apiAt, connect as connectClient } from "../../support/http.ts";
import { temporaryFolder } from "../../support/operated.ts";
import { RawStomp } from "../../support/raw-stomp.ts";

async function start(lines: string) {
  const node = await startConfigured(`management.tcp.port = 0\n${lines}`);
  const api = apiAt(node.urlOf("http"));
  return { ...node, api, get: async (path: string) => (await api(`GET ${path}`)).body };
}

test("a new vhost gets the default users, policies and limits that match it, however it is made", async () => {
  const {
    api,
    get,
    define,
    connect: logIn,
  } = await start(String.raw`
    default_users.ops\.bot.password = secret
    default_users.ops\.bot.tags = monitoring, policymaker
    default_users.ops\.bot.write = ^$
    default_policies.operator.devices.vhost_pattern = ^device
    default_policies.operator.devices.apply_to = queues
    default_policies.operator.devices.expires = 1h30m
    default_policies.operator.devices.max_length_bytes = 2KiB
    default_limits.vhosts.1.pattern = ^device
    default_limits.vhosts.1.max_queues = 5
    default_limits.vhosts.2.max_connections = 9`);
  await api("PUT users/ops.bot", { password: "changed" });
  await api("PUT vhosts/device-a");
  await define({ vhosts: [{ name: "device-b" }, { name: "device-c", limits: { "max-queues": 7 } }] });
  await api("DELETE operator-policies/device-c/devices");
  await api("PUT vhosts/device-c", { description: "exists already" });
  await define({ vhosts: [{ name: "device-c" }] });

  const definition = { expires: 5_400_000, "max-length-bytes": 2048 };
  expect(await get("operator-policies")).toMatchObject(
    ["device-a", "device-b"].map((vhost) => ({
      vhost,
      name: "devices",
      pattern: ".*",
      "apply-to": "queues",
      definition,
    })),
  );
  expect((await get("vhost-limits")).map(({ value }) => value)).toEqual([
    { "max-connections": 9 },
    ...[5, 5, 7].map((count) => ({ "max-queues": count })),
  ]);
  expect((await get("users/ops.bot")).tags).toEqual(["monitoring", "policymaker"]);
  expect((await get("users/ops.bot/permissions")).map(({ write, read }) => write + read)).toEqual(
    Array(4).fill("^$.*"),
  );
  await expect(logIn("ops.bot", { password: "changed", vhost: "device-b" })).resolves.toBeDefined();
});

test("a default policy that sets nothing stops the start", async () => {
  await expect(start("default_policies.operator.a.vhost_pattern = x")).rejects.toThrow(
    /operator\.a is wrong: no policy/,
  );
});

test("the first user's tags and rights, the rules for passwords, and the overview's tags are as configured", async () => {
  const { api, get } = await start(`
    default_user_tags.administrator = true
    default_user_tags.management = false
    default_user_tags.custom = true
    default_permissions.configure = ^own
    password_hashing_module = rabbit_password_hashing_sha512
    credential_validator.validation_backend = rabbit_credential_validator_min_password_length
    credential_validator.regexp = [0-9]
    cluster_tags.region = north
    node_tags.rack = 4`);
  expect(await get("users/guest")).toMatchObject({
    tags: ["administrator", "custom"],
    hashing_algorithm: "rabbit_password_hashing_sha512",
  });
  expect(await get("permissions")).toMatchObject([{ configure: "^own", write: ".*" }]);
  expect(await get("overview")).toMatchObject({ cluster_tags: { region: "north" }, node_tags: { rack: "4" } });
  const addUser = async (password: string) => (await api("PUT users/ann", { password, tags: "" })).body?.reason;
  expect(await addUser("abc1")).toMatch(/at least 5 characters/);
  expect(await addUser("abcde")).toMatch(/must match \[0-9\]/);
  expect(await addUser("abcd1")).toBeUndefined();
});

test("limits on the whole broker refuse what is new, until there is room again", async () => {
  const { api, urlOf } = await start(`
    vhost_max = 1
    cluster_queue_limit = 1
    cluster_exchange_limit = 0
    channel_max_per_node = 2
    consumer_max_per_channel = 1`);
  expect((await api("PUT vhosts/second")).body.reason).toMatch(/vhost limit in the cluster \(1\)/);
  expect((await api("PUT exchanges/%2F/x", { type: "direct" })).body.reason).toMatch(/exchange limit/);
  expect((await api("PUT queues/%2F/first")).status).toBe(201);
  expect((await api("PUT queues/%2F/second")).body.reason).toMatch(/queue limit/);
  await api("DELETE queues/%2F/first");
  expect((await api("PUT queues/%2F/second")).status).toBe(201);

  const dial = async () => {
    const connection = await amqplib.connect(urlOf("amqp"));
    return { connection, failed: once(connection, "error") };
  };
  const [one, other] = [await dial(), await dial()];
  await (await one.connection.createChannel()).close();
  const channel = await one.connection.createChannel();
  await other.connection.createChannel();
  await other.connection.createChannel().catch(() => {});
  expect(String(await other.failed)).toMatch(/limit on channels \(2\)/);
  await channel.consume("second", () => {});
  await channel.consume("second", () => {}).catch(() => {});
  expect(String(await one.failed)).toMatch(/maximum \(1\) of consumers/);
});

test("handshake_timeout ends a connection that does not log in", async () => {
  const { ports, warnings } = await start("handshake_timeout = 20");
  const socket = connect(ports.get("amqp")!, "127.0.0.1");
  socket.write("AMQP\0\0\x09\x01");
  await text(socket);
  expect(JSON.stringify(warnings)).toContain("limit of 20 ms");
});

test.for([
  ["auth_mechanisms.1 = PLAIN\nauth_mechanisms.3 = ANONYMOUS", /^guest$/],
  ["anonymous_login_user = ann\nanonymous_login_pass = ann-secret", /^ann$/],
  ["anonymous_login_user = ann\nanonymous_login_pass = wrong", /403/],
  ["auth_mechanisms.1 = PLAIN\nauth_mechanisms.3 = ANONYMOUS\nanonymous_login_user = none", /not provided/],
  ["", /not provided/],
] as const)("with %j, an anonymous client is %s", async ([lines, outcome]) => {
  const { urlOf, get, grant } = await start(lines);
  await grant("ann");
  const credentials = { mechanism: "ANONYMOUS", response: () => Buffer.alloc(0) };
  const user = await amqplib.connect(urlOf("amqp"), { credentials }).then(
    async (connection) => (await get("connections").finally(() => connection.close()))[0].user,
    (error) => error.message,
  );
  expect(user).toMatch(outcome);
});

test("STOMP takes its vhost, topic exchange, NACKs, limit and WebSocket from the configuration", async () => {
  const { urlOf, define, get } = await start(`
    stomp.listeners.tcp.1 = 0
    web_stomp.tcp.port = 0
    stomp.default_vhost = chat
    stomp.default_topic_exchange = rooms
    stomp.default_nack_requeue = false
    stomp.hide_server_info = true
    stomp.max_frame_size = 100
    web_stomp.ws_path = /stomp/
    web_stomp.ws_frame = binary
    web_stomp.use_http_auth = true`);
  await define({
    users: [{ name: "ann", password: "secret" }],
    vhosts: [{ name: "chat" }],
    permissions: ["guest", "ann"].map((user) => ({ user, vhost: "chat", configure: ".*", write: ".*", read: ".*" })),
    exchanges: [{ vhost: "chat", name: "rooms", type: "topic" }],
  });
  const client = await RawStomp.logIn(urlOf("stomp"));
  client.send("SUBSCRIBE|id:1|ack:client|destination:/topic/a", "SEND|destination:/exchange/rooms/a||hello");
  const { headers } = await client.next();
  expect(headers.destination).toBe("/topic/a");
  client.send(`NACK|id:${headers.ack}`, "SEND|destination:/topic/a||next");
  expect((await client.next()).body).toBe("next");

  const socket = new WebSocket(`${urlOf("ws")}/stomp`, { auth: "ann:secret" });
  await once(socket, "open");
  socket.send("CONNECT\n\n\0");
  const [connected, isBinary] = await once(socket, "message");
  expect(String(connected)).toMatch(/^CONNECTED\n(?![^]*server)/);
  expect(isBinary).toBe(true);
  expect((await get("connections")).map(({ user }) => user).toSorted()).toEqual(["ann", "guest"]);
  socket.terminate();

  const foreign = await RawStomp.dial(`${urlOf("ws")}/stomp`, { auth: "ann:secret", origin: "https://other.example" });
  foreign.send("CONNECT");
  expect((await foreign.next()).body).toMatch(/needs a login/);
  client.send(`SEND|destination:/topic/a||${"x".repeat(101)}`);
  expect((await client.next()).command).toBe("ERROR");
});

test.for([
  ["ssl_cert_login_san_index = 1", "second.example"],
  ["ssl_cert_login_san_type = uri", "spiffe://shop/orders"],
] as const)("with %s, a certificate logs in as %s over AMQP and STOMP", async ([line, user]) => {
  const folder = await temporaryFolder();
  const { ca, issue } = createAuthority(folder);
  issue("server");
  const { urlOf, ports, grant } = await startConfigured(
    `${EVERY_LISTENER}
    ssl_options.cacertfile = authority.pem
    ssl_options.verify = verify_peer
    auth_mechanisms.1 = EXTERNAL
    stomp.ssl_cert_login = true
    stomp.default_login = none
    ssl_cert_login_from = subject_alternative_name
    ${line}`,
    folder,
  );
  await grant(user);
  const tls = { ca, ...issue("client") };
  await (await amqplib.connect(urlOf("amqps"), { ...tls, credentials: amqplib.credentials.external() })).close();
  const socket = connectSecurely({ ...tls, host: "127.0.0.1", port: ports.get("stomp+ssl") });
  socket.write("CONNECT\n\n\0");
  expect(String(await once(socket, "data"))).toMatch(/^CONNECTED/);
  socket.destroy();
});

test("declares at the same moment do not pass a limit", async () => {
  const { define, get } = await start("vhost_max = 3");
  await Promise.allSettled([..."abcdef"].map((name) => define({ vhosts: [{ name }] })));
  expect(await get("vhosts")).toHaveLength(3);
});

test("STOMP connects implicitly, limits its logins and WebSockets, and the operator's CSP is sent", async () => {
  const { urlOf, warnings } = await start(`stomp.listeners.tcp.1 = 0\nweb_stomp.tcp.port = 0
    stomp.implicit_connect = true\nweb_stomp.max_connections = 1\nmanagement.csp.policy = default-src 'self'`);
  const client = await RawStomp.dial(`${urlOf("ws")}/ws`);
  client.send("SEND|destination:/queue/q||hello", "SUBSCRIBE|destination:/queue/q");
  expect(await client.next()).toMatchObject({ command: "MESSAGE", body: "hello" });
  await expect(once(new WebSocket(`${urlOf("ws")}/ws`), "open")).rejects.toThrow(/hang up|ECONNRESET/);
  expect(JSON.stringify(warnings)).toContain("web_stomp.max_connections");
  expect((await fetch(urlOf("http"))).headers.get("content-security-policy")).toBe("default-src 'self'");

  const { ports } = await start("stomp.listeners.tcp.1 = 0\nstomp.login_timeout = 20\nhandshake_timeout = 600000");
  expect(await text(connect(ports.get("stomp")!, "127.0.0.1"))).toContain("no CONNECT frame came in time");
});

test("a certificate is refused once its authority's list revokes it", async () => {
  const folder = await temporaryFolder();
  const { ca, issue } = createAuthority(folder);
  issue("server");
  const [good, revoked] = [issue("good"), issue("revoked")];
  await writeFile(join(folder, "index"), "");
  await writeFile(join(folder, "ca.cnf"), "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ndefault_md = sha256\n");
  const signing = "ca -config ca.cnf -cert authority.pem -keyfile authority.key";
  const run = (words: string) =>
    execFileSync("openssl", `${signing} ${words}`.split(" "), { cwd: folder, stdio: "pipe" });
  const lines = `${EVERY_LISTENER}\nssl_options.cacertfile = authority.pem\nssl_options.verify = verify_peer
    ssl_options.crl_check = true\nssl_options.crl_sources.1 = dir\nssl_options.crl_sources.1.path = .`;
  await expect(startConfigured(lines, folder)).rejects.toThrow("holds no revocation list");
  run("-gencrl -crldays 1 -out list.crl");
  const { urlOf } = await startConfigured(lines, folder);
  const isAdmitted = (own) =>
    amqplib.connect(urlOf("amqps"), { ca, ...own }).then(
      (connection) => connection.close().then(() => true),
      () => false,
    );
  expect(await isAdmitted(revoked)).toBe(true);
  run("-revoke revoked.pem");
  run("-gencrl -crldays 1 -out list.crl");
  await expect.poll(() => isAdmitted(revoked), { timeout: 30_000 }).toBe(false);
  expect(await isAdmitted(good)).toBe(true);
});

test("the log file has a level of its own, and is rotated", async () => {
  const folder = await temporaryFolder();
  const lines = "log.console.level = none\nlog.file = log\nlog.file.level = warning\nlog.file.rotation.size = 1";
  await writeFile(join(folder, "rabbitmq.conf"), `${lines}\nlog.file.rotation.count = 2`);
  const logger = createLogger(configure(new Map([["--config", folder]]), {}).log);
  for (const word of ["first", "second", "third", "fourth"]) logger.warn({}, word);
  logger.info({}, "unwanted");
  const files = await Promise.all(["log", "log.0", "log.1"].map((name) => readFile(join(folder, name), "utf8")));
  expect(files.map((each) => each.split(/\s+/).slice(2).join(""))).toEqual(["fourth", "third", "second"]);
});

test("interceptors stamp a message before it is routed, and replace its own values only if told to", async () => {
  const { urlOf, get } = await start(`
    message_interceptors.incoming.set_header_timestamp.overwrite = false
    message_interceptors.incoming.set_header_routing_node.overwrite = true`);
  const [client, { node }, before] = [await connectClient(urlOf("amqp")), await get("overview"), Date.now()];
  await client.channel.bindQueue(await client.declare("q"), "amq.match", "", {
    "x-match": "all-with-x",
    "x-routed-by": node,
  });
  const own = { timestamp: 7, headers: { timestamp_in_ms: 7000, "x-routed-by": "elsewhere", kept: true } };
  for (const properties of [{}, own]) await client.publish("amq.match", "", "", properties);

  const { timestamp, headers } = (await client.take("q")).properties;
  expect(headers.timestamp_in_ms).toSatisfy((time) => time >= before - 1000 && time <= Date.now());
  expect(timestamp).toBe(Math.floor(headers.timestamp_in_ms / 1000));
  expect((await client.take("q")).properties).toMatchObject({
    ...own,
    headers: { ...own.headers, "x-routed-by": node },
  });
});

test("under shovel.topology.predeclared a shovel declares no queue", async () => {
  const { api, get } = await start("shovel.topology.predeclared = true");
  await addShovel(api, "s", { "src-queue": "from", "dest-queue": "to" });
  for (const queue of ["to", "from"]) {
    await eventually(async () => expect((await shovelStatus(api, "s")).reason).toContain(`no queue '${queue}'`));
    await api(`PUT queues/%2F/${queue}`, { durable: true });
  }
  await eventually(async () => expect(await get("shovels")).toMatchObject([{ state: "running" }]));
});

test("keys that only tune the TLS of a backend's client do not stop the start", async () => {
  const path = join(await temporaryFolder(), "rabbitmq.conf");
  const keys = ["auth_http.ssl_options.secure_renegotiate", "auth_ldap.ssl_options.honor_cipher_order"];
  await writeFile(path, keys.map((key) => `${key} = true\n`).join(""));
  expect(configure(new Map([["--config", path]]), {}).ignored.map(({ key }) => key)).toEqual(keys);
});
