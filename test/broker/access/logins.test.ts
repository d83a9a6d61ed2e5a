import { createHash } from "node:crypto";
import { once } from "node:events";
import { connect as connectTls } from "node:tls";
import amqplib from "amqplib";
import { describe, expect, test } from "vitest";
import { isLocalClient } from "../../../src/sockets/locality.ts";
import { createAuthority } from "../../support/authority.ts";
import { eventually } from "../../support/client.ts";
import { startOperated, temporaryFolder } from "../../support/operated.ts";

const vhostLimits = (value) => ({ parameters: [{ vhost: "/", component: "vhost-limits", name: "limits", value }] });

describe("passwords", () => {
  test.for(["sha256", "sha512", "md5"])("are checked against a salted %s hash", async (algorithm) => {
    const { define, grant, connect } = await startOperated();
    const salt = Buffer.of(0xca, 0xfe, 0, 1);
    const hash = Buffer.concat([salt, createHash(algorithm).update(salt).update("letmein").digest()]).toString(
      "base64",
    );
    await grant("app");
    await define({
      users: [{ name: "app", password_hash: hash, hashing_algorithm: `rabbit_password_hashing_${algorithm}` }],
    });
    await connect("app", { password: "letmein" });
    await expect(connect("app")).rejects.toThrow(/403/);
  });

  test.for([{ password_hash: "" }, { password: "" }, { tags: [] }])(
    "an import of %j lets no password in",
    async (entry) => {
      const { define, grant, connect } = await startOperated();
      await grant("app");
      await define({ users: [{ name: "app", ...entry }] });
      for (const password of ["", "app-secret"]) await expect(connect("app", { password })).rejects.toThrow(/403/);
    },
  );
});

test("guest, and whoever has that password, may log in only from a loopback address", async () => {
  const { broker, define, grant } = await startOperated();
  await grant("app");
  await define({ users: [{ name: "admin", password: "guest" }] });
  const addresses = [
    "127.0.0.1",
    "127.8.0.1",
    "::1",
    "::ffff:127.0.0.1",
    "192.0.2.1",
    "::ffff:192.0.2.1",
    "2001:db8::1",
  ];
  const admitted = async (userName, password) => {
    const attempts = addresses.map(async (address) =>
      broker.logins.attempt({ userName, password, address, isLocal: isLocalClient(address) }),
    );
    const results = await Promise.all(attempts);
    return addresses.filter((_, index) => typeof results[index] !== "string");
  };
  expect(await admitted("guest", "guest")).toEqual(addresses.slice(0, 4));
  expect(await admitted("admin", "guest")).toEqual(addresses.slice(0, 4));
  expect(await admitted("app", "app-secret")).toEqual(addresses);
});

describe("limits", () => {
  test.for([
    ["a vhost's", vhostLimits({ "max-connections": 1 })],
    ["a user's", { users: [{ name: "guest", limits: { "max-connections": 1 } }] }],
  ])("%s connection limit holds until a connection closes", async ([, definitions]) => {
    const { define, connect } = await startOperated();
    await define(definitions);
    const first = await connect();
    await expect(connect()).rejects.toThrow(/ConnectionClose|530/);
    await first.close();
    await eventually(connect);
  });

  test("a user's channel limit counts all connections", async () => {
    const { define, connect } = await startOperated();
    await define({ users: [{ name: "guest", limits: { "max-channels": 2 } }] });
    const [, second] = [await connect(), await connect()];
    const refused = new Promise((resolve) => second.connection.once("error", resolve));
    second.openChannel().catch(() => {});
    expect(await refused).toMatchObject({ code: 530, message: expect.stringContaining("user limit of (2)") });
  });

  test("a vhost's queue limit holds when declares race, and a negative one lifts it", async () => {
    const { define, connect } = await startOperated();
    await define(vhostLimits({ "max-queues": 2 }));
    const client = await connect();
    const declare = (name) => client.refusal((channel) => channel.assertQueue(name));
    const outcomes = await Promise.all(["a", "b", "c", "d", "e"].map(declare));
    expect(outcomes.filter((outcome) => outcome === "accepted")).toHaveLength(2);
    expect(outcomes.filter((outcome) => /^channel 406 .* \(2\) is reached/.test(outcome))).toHaveLength(3);
    await define(vhostLimits({ "max-queues": -1 }));
    expect(await declare("f")).toBe("accepted");
  });
});

describe("TLS", () => {
  async function start(options = {}) {
    const folder = await temporaryFolder();
    const { ca, issue } = createAuthority(folder);
    const { key, cert } = issue("server");
    const operated = await startOperated({ tls: { port: 0, key, cert, ca, ...options } });
    const stranger = createAuthority(folder, "other").issue("stranger", "/CN=app");
    const dial = async (socketOptions = {}) => {
      const url = `amqps://127.0.0.1:${operated.ports.get("amqps")}`;
      return (await amqplib.connect(url, { ca, ...socketOptions })).on("error", () => {});
    };
    const userNames = () => Array.from(operated.broker.clients, ({ access }) => access.userName);
    return { ...operated, issue, stranger, dial, userNames };
  }
  const external = ({ key, cert }) => ({ key, cert, credentials: amqplib.credentials.external() });

  test("carries a large message both ways", async () => {
    const channel = await (await (await start()).dial()).createConfirmChannel();
    const body = Buffer.alloc(5_000_000, "0123456");
    await channel.assertQueue("work");
    channel.sendToQueue("work", body);
    await channel.waitForConfirms();
    expect((await channel.get("work")).content.equals(body)).toBe(true);
  });

  test("can require a certificate from the right authority", async () => {
    const { dial, issue, stranger, userNames } = await start({ requestCert: true });
    await expect(dial()).rejects.toThrow(/certificate required|closed|ECONNRESET/);
    await expect(dial(stranger)).rejects.toThrow(/unknown ca|closed|ECONNRESET/);
    await dial(issue("app"));
    expect(userNames()).toEqual(["guest"]);
  });

  test.for([
    { loginFrom: undefined, user: "CN=app,O=Shop" },
    { loginFrom: "common_name", user: "app" },
  ])("EXTERNAL logs in as $user", async ({ loginFrom, user }) => {
    const { dial, issue, grant, userNames } = await start({ requestCert: true, loginFrom });
    const credentials = external(issue("app", "/O=Shop/CN=app"));
    await expect(dial(credentials)).rejects.toThrow(/403/);
    await grant(user);
    await dial(credentials);
    expect(userNames()).toEqual([user]);
  });

  test.for([
    ["amqps", "AMQP\0\0\x09\x01"],
    ["stomp+ssl", "CONNECT\n\n\0"],
    ["wss", "GET / HTTP/1.0\r\n\r\n"],
    ["https", "GET /api/whoami HTTP/1.0\r\n\r\n"],
  ])("where a certificate is optional, %s refuses one that is not trusted", async ([protocol, greeting]) => {
    const folder = await temporaryFolder();
    const { ca, issue } = createAuthority(folder);
    const tls = { ...issue("server"), ca, port: 0, requestCert: true, rejectUnauthorized: false };
    const { ports } = await startOperated({ tls, stompTls: tls, wsTls: tls, httpTls: tls });
    const isAnswered = async (options) => {
      const socket = connectTls({ host: "127.0.0.1", port: ports.get(protocol), ca, ...options });
      socket.write(greeting);
      await Promise.race([once(socket, "data"), once(socket, "close")]).catch(() => {});
      const hasData = socket.bytesRead > 0;
      socket.destroy();
      return hasData;
    };
    const stranger = createAuthority(folder, "other").issue("stranger");
    for (const maxVersion of ["TLSv1.2", "TLSv1.3"]) {
      const answers = await Promise.all(
        [{}, issue("app"), stranger].map((each) => isAnswered({ ...each, maxVersion })),
      );
      expect(answers).toEqual([true, true, false]);
    }
  });
});
