import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import amqplib from "amqplib";
import { expect, test } from "vitest";
import { startBroker } from "../../../src/index.ts";
import { configure } from "../../../src/server/configuration/configure.ts";
import { createAuthority } from "../../support/authority.ts";
import { startOperated, temporaryFolder } from "../../support/operated.ts";

async function read(contents: string | Buffer, { flags = {}, environment = {}, files = {}, folder = "" } = {}) {
  folder ||= await temporaryFolder();
  for (const [name, text] of Object.entries({ ...files, "rabbitmq.conf": contents })) {
    await mkdir(dirname(join(folder, name)), { recursive: true });
    await writeFile(join(folder, name), text);
  }
  return configure(new Map(Object.entries({ "--config": join(folder, "rabbitmq.conf"), ...flags })), environment);
}

test.for([
  ["listeners.tcp.default = 5673", { amqpPort: 5673, bind: "127.0.0.1", addresses: {} }],
  ["listeners.tcp.1 = 0.0.0.0:5673", { amqpPort: 5673, bind: "127.0.0.1", addresses: { amqp: "0.0.0.0" } }],
  ["listeners.tcp.local = ::1:5673", { amqpPort: 5673, addresses: { amqp: "::1" } }],
  ["listeners.tcp.1 = [::]:5673", { addresses: { amqp: "::" } }],
  ["listeners.tcp = none", { amqpPort: false }],
  ["listeners.tcp.1 = 5672\nlisteners.tcp = none", { amqpPort: false }],
  ["web_stomp.tcp.port = 1\nweb_stomp.tcp.listener = none", { wsPort: false }],
  ["web_stomp.ssl.port = 1\nweb_stomp.ssl.listener = none", { wsTls: undefined }],
  ["web_stomp.tcp.listener = 127.0.0.2:71", { wsPort: 71, addresses: { ws: "127.0.0.2" } }],
  ["prometheus.tcp.listener = none\nmanagement.tcp.listener = none", { metricsPort: false, httpPort: false }],
  ["listeners.tcp = none\nlisteners.tcp.1 = 5672", { amqpPort: false }],
  [
    "listeners.tcp.1 = 1\nlisteners.tcp.2 = ::1:2",
    { amqpPort: 1, extraListeners: [{ protocol: "amqp", address: "::1", port: 2 }] },
  ],
  [
    "management.listener.port = 80\nmanagement.listener.ip = ::1\nmanagement.listener.ssl = false",
    { httpPort: 80, addresses: { http: "::1" } },
  ],
  [
    "management.listener.ssl_opts.certfile = rabbitmq.conf\nmanagement.listener.ssl = true",
    { httpPort: false, httpTls: { port: 15_672 } },
  ],
  [
    "prometheus.ssl.port = 91\nprometheus.ssl.certfile = rabbitmq.conf",
    { metricsPort: 15_692, metricsTls: { port: 91 } },
  ],
  ["proxy_protocol = true\nstomp.proxy_protocol = false", { proxyProtocol: ["amqp", "amqps"] }],
  [
    "disk_free_limit.relative = 1.5\ntotal_memory_available_override_value = 2GB",
    { diskFreeLimit: 3e9, totalMemory: 2e9 },
  ],
  ["definitions.skip_if_unchanged = true", { skipUnchangedDefinitions: true }],
  ["stomp.default_pass = pw", { stompDefaultLogin: { user: "guest", isLocalOnly: true } }],
  ["stomp.default_user = guest", { stompDefaultLogin: { user: "guest", isLocalOnly: false } }],
  ["management.tcp.port = 80\nmanagement.tcp.ip = ::1", { httpPort: 80, addresses: { http: "::1" } }],
  ["management.ssl.port = 443\nmanagement.ssl.certfile = rabbitmq.conf", { httpPort: false, httpTls: { port: 443 } }],
  [
    "prometheus.tcp.port = 90\nmanagement.allowed_hosts = a.example, b",
    { metricsPort: 90, httpAllowedHosts: ["a.example", "b"] },
  ],
  ["stomp.listeners.tcp.1 = 70\nweb_stomp.tcp.port = 71", { stompPort: 70, wsPort: 71 }],
  ["stomp.default_user = web\nstomp.default_pass = pw", { stompDefaultLogin: { user: "web", password: "pw" } }],
  ["loopback_users = none", { loopbackUsers: [] }],
  ["loopback_users.guest = false\nloopback_users.monitor = true", { loopbackUsers: ["monitor"] }],
  ["heartbeat = 5\nheartbeat = 10", { heartbeat: 10 }],
  ["connection_max = infinity\nconsumer_timeout = 60000", { maxConnections: Infinity, consumerTimeout: 60_000 }],
  [
    "stomp.listeners.tcp.1 = 1\nweb_stomp.tcp.port = 2\nweb_stomp.tcp.ip = ::1",
    { stompPort: 1, wsPort: 2, addresses: { ws: "::1" } },
  ],
  ["stomp.default_user = a\nstomp.default_pass = b", { stompDefaultLogin: { user: "a", password: "b" } }],
  ["stomp.default_login = none\nstomp.default_user = a", { stompDefaultLogin: false }],
  ["web_stomp.allowed_origins.1 = https://app.example", { wsAllowedOrigins: ["https://app.example"] }],
  ["vm_memory_high_watermark.relative = 0.4", { memoryLimit: { fraction: 0.4 } }],
  ["vm_memory_high_watermark.absolute = 2GiB", { memoryLimit: { bytes: 2 ** 31 } }],
  ["disk_free_limit.absolute = 2GB\nmax_message_size = 1024", { diskFreeLimit: 2e9, maxMessageBytes: 1024 }],
  ["default_pass = 'a #b' # why", { defaultPassword: "a #b" }],
  ["default_pass = a=b;c d", { defaultPassword: "a=b;c d" }],
  ["default_pass = $(SECRET)", { defaultPassword: "from $1" }],
  ["cluster_name = shop", { clusterName: "shop", definitions: undefined }],
  ["auth_backends.1 = internal\ndefault_permissions.read = .*", { authMechanisms: ["PLAIN", "AMQPLAIN"] }],
] as const)("reads %j", async ([text, settings]) => {
  expect(await read(text, { environment: { SECRET: "from $1" } })).toMatchObject({ settings, ignored: [] });
});

test.for([
  "\uFEFFheartbeat = 7\r\ndefault_user = app\r\n",
  "heartbeat=7\rdefault_user=app",
  "# Ours\n\n  heartbeat\t=\t7   # seconds\n\u00A0default_user = app  \n",
  "heartbeat = '7'\ndefault_user = \"app\"",
])("%j reads as a clean file does", async (text) => {
  expect(await read(text)).toEqual(await read("heartbeat = 7\ndefault_user = app\n"));
});

test.for([
  ["\nhartbeat = 5", /rabbitmq\.conf:2: there is no setting "hartbeat"; the nearest is heartbeat$/],
  ["heartbeat = soon", /:1: heartbeat is wrong: use a whole number from 0 to 65535$/],
  ["default_pass hunter2", /:1: write a setting as 'key = value', and start a comment with #$/],
  ["default_pass:hunter2==", /:1: write a setting as 'key = value', and start a comment with #$/],
  ["default_pass = hunter#2", /:1: put a value with # in quotes, or a space before a comment$/],
  ["default_pass = 'hunter2", /:1: a quoted value must start and end with the same straight quote$/],
  ["default_pass = $(UNSET)", /:1: the variable UNSET is not set$/],
  ["auth_ldap.queries.tags = x", /:1: "auth_ldap.queries.tags" is not supported as written, and is not safe to ignore/],
  ["ssl_options.crl_check = best_effort", /:1: ssl_options.crl_check is wrong/],
  ["ssl_options.crl_sources.1 = http", /crl_sources.1 is wrong/],
  ["default_permissions.write = (", /write is wrong: use a regular expression/],
  ["ssl_options.certfile = absent.pem", /:1: .*absent\.pem is not \(ENOENT\)$/],
  ["listeners.ssl.default = 5671", /^a TLS listener needs ssl_options.certfile/],
  ["listeners.ssl.1 = 1\nssl_options.certfile = rabbitmq.conf\nssl_options.verify = verify_peer", /needs .*cacertfile/],
  [Buffer.from("\uFEFFheartbeat = 5", "utf16le"), /is not UTF-8 text/],
] as const)("refuses %j", async ([text, message]) => {
  await expect(read(text)).rejects.toThrow(message);
});

test("reports all problems at once, and suggests only a key that is close", async () => {
  const text = "no equals sign\nheartbeat = soon\nflux_capacitor = on\nlisteners.tpc.default = 1\nlisteners.ssl.1 = 1";
  const error = await read(text, { environment: { LEVERET_HTTP_PORT: "http" } }).catch((thrown) => thrown);
  expect(error.message.split("\n")).toEqual([
    expect.stringMatching(/:1: write a setting as/),
    expect.stringMatching(/:2: heartbeat is wrong/),
    expect.stringMatching(/:3: there is no setting "flux_capacitor"$/),
    expect.stringMatching(/:4: .*; the nearest is listeners.tcp.default$/),
    expect.stringMatching(/^LEVERET_HTTP_PORT is wrong/),
    expect.stringMatching(/^a TLS listener needs ssl_options.certfile/),
  ]);
});

test("passes over the variables that Kubernetes sets for Services", async () => {
  const environment = { LEVERET_METRICS_PORT: "tcp://10.0.0.7:15692", LEVERET_AMQP_PORT: "tcp://10.0.0.8:5672" };
  const { settings } = await read("prometheus.tcp.port = 90", { environment });
  expect(settings).toMatchObject({ metricsPort: 90, amqpPort: 5672 });
});

test("reports the lines that have no effect", async () => {
  const { ignored } = await read("listeners.tcp.1 = 1\nlisteners.tcp.2 = 2\nnum_acceptors.tcp = 10");
  expect(ignored).toEqual([{ key: "num_acceptors.tcp", where: expect.stringMatching(/conf:3$/) }]);
});

test("reads how queues are placed and typed, and says what replaces cluster formation", async () => {
  const text = "queue_master_locator = min-masters\ndefault_queue_type = quorum\ncluster_formation.node_type = disc";
  expect(await read(text)).toMatchObject({
    settings: { queueLeaderLocator: "min-masters", defaultQueueType: "quorum" },
    ignored: [{ advice: expect.stringContaining("etcd.endpoints") }],
  });
});

test.for([
  "peer_discovery_backend = k8s",
  "peer_discovery_backend = rabbit_peer_discovery_etcd",
  "classic_config.nodes.1 = rabbit@a",
  "target_cluster_size_hint = 3",
])("cluster_formation.%s stops the start, unless etcd is given", async (rest) => {
  const line = `cluster_formation.${rest}`;
  await expect(read(line)).rejects.toThrow(/conf:1: cluster_formation\..* asks for a cluster.*set etcd\.endpoints/);
  expect((await read(line, { flags: { "--etcd": "http://127.0.0.1:1" } })).ignored).toHaveLength(1);
});

test.for([
  "peer_discovery_backend = classic_config",
  "peer_discovery_backend = k8s\ncluster_formation.target_cluster_size_hint = 1",
])("cluster_formation.%s means a single node", async (rest) => {
  expect((await read(`cluster_formation.${rest}`)).ignored).not.toEqual([]);
});

test("a flag overrides a variable, which overrides the file unless it is empty", async () => {
  const { settings } = await read("node_name = file\nbind = file\ndefault_user = file\ndefault_pass = file", {
    flags: { "--node-name": "flag" },
    environment: {
      LEVERET_NODE_NAME: "env",
      LEVERET_BIND: "env",
      RABBITMQ_DEFAULT_USER: "env",
      RABBITMQ_DEFAULT_PASS: "",
    },
  });
  expect(settings).toMatchObject({ nodeName: "flag", bind: "env", defaultUser: "env", defaultPassword: "file" });
});

test.for([
  ["", "0.0.0.0", { stomp: "127.0.0.1", ws: "127.0.0.1", metrics: "127.0.0.1" }],
  ["stomp.listeners.tcp.1 = 61613\nprometheus.tcp.ip = ::", "10.0.0.1", { ws: "127.0.0.1", metrics: "::" }],
  ["web_stomp.tcp.port = 15674\nprometheus.tcp.port = 15692", "::", { stomp: "127.0.0.1" }],
  ["", "127.0.0.2", {}],
] as const)("with %j, --bind %s leaves out %j", async ([text, bind, addresses]) => {
  expect((await read(text, { flags: { "--bind": bind } })).settings.addresses).toEqual(addresses);
});

test.for(["rabbitmq.conf", ".", "conf.d"])("--config %s reads the main file and then conf.d", async (name) => {
  const folder = await temporaryFolder();
  const files = { "conf.d/10-user.conf": "default_user = app\nheartbeat = 2" };
  const flags = { "--config": join(folder, name) };
  const { settings } = await read("heartbeat = 1\nchannel_max = 7", { folder, files, flags });
  expect(settings).toMatchObject({ defaultUser: "app", heartbeat: 2, channelMax: 7 });
});

test("reads the first user from the files that variables name", async () => {
  const folder = await temporaryFolder();
  const files = { user: "app\n", pass: "\uFEFFa sécret\r\n", empty: "\n", wide: Buffer.from("pw", "utf16le") };
  const readWith = (name: string) => {
    const environment = {
      RABBITMQ_DEFAULT_USER_FILE: join(folder, "user"),
      RABBITMQ_DEFAULT_PASS_FILE: join(folder, name),
    };
    return read("", { folder, files, environment });
  };
  expect((await readWith("pass")).settings).toMatchObject({ defaultUser: "app", defaultPassword: "a sécret" });
  for (const name of ["empty", "wide"]) await expect(readWith(name)).rejects.toThrow(/_PASS_FILE is wrong: .*one line/);
  await expect(readWith("absent")).rejects.toThrow(/absent \(ENOENT\)/);
});

test.for([{ RABBITMQ_DEFAULT_USER: "admin" }, { RABBITMQ_DEFAULT_PASS: "" }, { RABBITMQ_DEFAULT_PASS_FILE: "" }])(
  "%j creates no user, and does not stop a broker that has users",
  async (environment) => {
    const { defaultUser, defaultPassword } = (await read("", { environment })).settings;
    const first = { dataDir: await temporaryFolder(), defaultUser, defaultPassword };
    await expect(startOperated(first)).rejects.toThrow(/password of the first user, "\w+", is missing or empty/);
    await (await startBroker({ ...first, defaultPassword: "secret" })).close();
    const { connect } = await startOperated(first);
    await connect(defaultUser, { password: "secret" });
    await expect(connect(defaultUser, { password: "guest" })).rejects.toThrow(/403/);
  },
);

test.for([
  [{ "d/a.json": " \n" }, /a\.json is empty/],
  [{ "d/a.json": '{"queues": []}', "d/b.json": '{"error": "not_authorised"}' }, /b\.json: this is an error/],
  [{ "d/a.txt": '{"queues": []}' }, /holds no definitions/],
] as const)("refuses the definitions %j", async ([files, message]) => {
  await expect(read("load_definitions = d", { files })).rejects.toThrow(message);
});

test("reads folders of settings and of definitions, in the order of their names", async () => {
  const folder = await temporaryFolder();
  const files = {
    "20-late.conf": "heartbeat = 2",
    "10-early.conf": "heartbeat = 1",
    "definitions/b.json": '{"vhosts": [{"name": "b"}]}',
    "definitions/a.json": '\uFEFF{"vhosts": [{"name": "a"}]}',
  };
  const { settings } = await read("load_definitions = definitions", { folder, files, flags: { "--config": folder } });
  expect(settings).toMatchObject({ heartbeat: 2, definitions: { vhosts: [{ name: "a" }, { name: "b" }] } });
});

test.for(['"hunter2",,}]}', '"hunter2"}{]}', "hunter2}]}"])(
  "names the line of broken JSON, and no password: %s",
  async (end) => {
    const files = { "broken.json": `{\n"users": [\n{"name": "app", "password": ${end}\n\n` };
    const error = await read("load_definitions = broken.json", { files }).catch((thrown) => thrown);
    expect(error.message).toMatch(/broken\.json:3: this is not JSON/);
    expect(error.message).not.toContain("hunter");
  },
);

test("TLS keys give a listener that demands a certificate and a version", async () => {
  const folder = await temporaryFolder();
  const { ca, issue } = createAuthority(folder);
  issue("server");
  const text = `
    listeners.ssl.default = 0
    ssl_options.cacertfile = authority.pem
    ssl_options.certfile = server.pem
    ssl_options.keyfile = server.key
    ssl_options.verify = verify_peer
    ssl_options.fail_if_no_peer_cert = true
    ssl_options.versions.1 = tlsv1.3
    ssl_cert_login_from = common_name
    auth_mechanisms.1 = EXTERNAL`;
  const { tls, authMechanisms, certificateLogin } = (await read(text, { folder })).settings;
  const { ports } = await startOperated({ tls, authMechanisms, certificateLogin });
  const dial = (options) => amqplib.connect(`amqps://127.0.0.1:${ports.get("amqps")}`, { ca, ...options });
  const guest = { ...issue("guest"), credentials: amqplib.credentials.external() };
  await (await dial(guest)).close();
  await expect(dial({ ...guest, maxVersion: "TLSv1.2" })).rejects.toThrow(/protocol version/);
  await expect(dial({ ...guest, credentials: undefined })).rejects.toThrow(/PLAIN is not provided/);
  await expect(dial({})).rejects.toThrow(/certificate required|closed|ECONNRESET/);
});
