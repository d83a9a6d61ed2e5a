import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../../support/client.ts";
import { startOperated } from "../../support/operated.ts";

/** How Linux numbers the timer that is running on a socket. */
const KEEPALIVE_TIMER = "02";

/** The kernel's timer on the broker's end of a connection, and the seconds until it fires. */
async function timerOf(brokerPort: number, clientPort: number) {
  const portOf = (address = "") => Number.parseInt(address.split(":")[1], 16);
  const rows = (await readFile("/proc/net/tcp", "utf8")).split("\n").map((line) => line.trim().split(/\s+/));
  const row = rows.find(([, local, remote]) => portOf(local) === brokerPort && portOf(remote) === clientPort)!;
  const [kind, hundredths] = row[5].split(":");
  return { kind, seconds: Number.parseInt(hundredths, 16) / 100 };
}

test("the kernel probes a silent peer within a minute, on every kind of port", async () => {
  // The timer is set before the TLS handshake, so no certificate is needed.
  const tls = { port: 0 };
  const plain = { httpPort: 0, stompPort: 0, wsPort: 0 };
  const { ports } = await startOperated({ ...plain, tls, stompTls: tls, wsTls: tls, httpTls: tls } as never);
  expect(ports.size).toBe(8);
  for (const [protocol, port] of ports) {
    const socket = connect(port, "127.0.0.1").on("error", () => {});
    onTestFinished(() => void socket.destroy());
    await once(socket, "connect");
    await eventually(async () => {
      const { kind, seconds } = await timerOf(port, socket.localPort!);
      expect({ protocol, kind }).toEqual({ protocol, kind: KEEPALIVE_TIMER });
      expect(seconds).toBeLessThanOrEqual(60);
    });
  }
});
