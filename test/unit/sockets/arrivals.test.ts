import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { systemClock } from "../../../src/runtime/clock.ts";
import { Arrivals } from "../../../src/sockets/arrivals.ts";

test("a busy broker accepts many connections between two slices of its work, and serves them all", async () => {
  const COUNT = 120;
  let served = 0;
  let slices = 0;
  const arrivals = new Arrivals(systemClock, (socket) => {
    served++;
    socket.destroy();
  });
  const server = createServer({ pauseOnConnect: true }, (socket) => arrivals.add(socket));
  onTestFinished(() => void server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  const closes = Array.from({ length: COUNT }, () => once(connect(port, "127.0.0.1").resume(), "close"));
  const work = () => served < COUNT && ++slices && systemClock.soon(work);
  systemClock.soon(work);
  await Promise.all(closes);
  expect(served).toBe(COUNT);
  expect(slices).toBeLessThan(COUNT / 2);
});
