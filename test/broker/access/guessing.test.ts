import amqplib from "amqplib";
import { expect, test } from "vitest";
import { apiAt } from "../../support/http.ts";
import { startOperated } from "../../support/operated.ts";
import { RawStomp } from "../../support/raw-stomp.ts";

async function start() {
  const { ports, warnings, define, grant } = await startOperated({ httpPort: 0, stompPort: 0, wsPort: 0 });
  await grant("app");
  await define({ users: [{ name: "app", password: "right", tags: "management" }] });
  const at = (scheme: string) => `127.0.0.1:${ports.get(scheme)}`;
  const stomp = (url: string) => async (password: string) => {
    const client = await RawStomp.dial(url);
    client.send(`CONNECT|login:app|passcode:${password}`);
    return (await client.next()).command === "CONNECTED";
  };
  const logIn = {
    amqp: (password: string) =>
      amqplib.connect(`amqp://app:${password}@${at("amqp")}`).then(
        (connection) => connection.close().then(() => true),
        (error) => (/403/.test(error.message) ? false : Promise.reject(error)),
      ),
    http: async (password: string) =>
      (await apiAt(`http://${at("http")}`, `app:${password}`)("GET whoami")).status === 200,
    stomp: stomp(`stomp://${at("stomp")}`),
    ws: stomp(`ws://${at("ws")}/ws`),
  };
  return { logIn, warnings, httpUrl: `http://${at("http")}` };
}

test("guesses over all protocols share one limit, which does not hold up a user who has got in", async () => {
  const { logIn, warnings } = await start();
  const ways = Object.values(logIn);
  expect(await logIn.amqp("right")).toBe(true);
  const guesses = Array.from({ length: 40 }, (_, index) => ways[index % ways.length](`wrong${index}`));
  await expect.poll(() => warnings.length).toBeGreaterThanOrEqual(5);
  expect(await Promise.all(ways.map((way) => way("right")))).toEqual([true, true, true, true]);
  expect(await Promise.all(guesses)).not.toContain(true);
  // Five at once, three that wait their turn, and one more for each second that a busy machine took to send them.
  expect(warnings.filter(({ reason }) => reason === "wrong password").length).toBeLessThan(15);
  expect(warnings.filter(({ reason }) => /too many failed logins/.test(reason)).length).toBeGreaterThan(25);
});

test.for(["amqp", "http", "stomp"])("after five mistakes, the right password waits its turn over %s", async (way) => {
  const { logIn } = await start();
  const began = Date.now();
  for (const password of "abcde") expect(await logIn[way](password)).toBe(false);
  expect(await logIn[way]("right")).toBe(true);
  expect(Date.now() - began).toBeGreaterThan(950);
});

test("a refused login ends its HTTP connection, and a missing right does not", async () => {
  const { httpUrl } = await start();
  const ask = async (auth: string) => {
    const { status, headers } = await apiAt(httpUrl, auth)("GET users", undefined, { connection: "keep-alive" });
    return [status, headers.connection];
  };
  expect(await ask("app:wrong")).toEqual([401, "close"]);
  expect(await ask("app:right")).toEqual([401, "keep-alive"]);
});
