import { once } from "node:events";
import { createServer } from "node:net";

/** Below the range that the kernel hands out, so that nobody is given the port before its server starts, or while it is stopped. */
export async function freePort(): Promise<number> {
  const port = 10_000 + Math.floor(Math.random() * 20_000);
  const server = createServer().listen(port, "127.0.0.1");
  const isFree = await once(server, "listening").catch(() => false);
  await new Promise((resolve) => server.close(resolve));
  return isFree ? port : freePort();
}
