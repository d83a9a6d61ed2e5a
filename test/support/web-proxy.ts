import { once } from "node:events";
import { request } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { onTestFinished } from "vitest";
import { createAuthority } from "./authority.ts";
import { scratchFolder } from "./data-folder.ts";

/** A reverse proxy that ends TLS, and serves at `outer` what the target has at `inner`. It changes no answer. */
export async function webProxy(target: string, { outer = "", inner = "" } = {}) {
  const { key, cert } = createAuthority(await scratchFolder()).issue("proxy");
  const { hostname, port, host } = new URL(target);
  const server = createServer({ key, cert }, (incoming, outgoing) => {
    if (!incoming.url!.startsWith(outer)) return void outgoing.writeHead(404).end();
    const headers = { ...incoming.headers, host, "x-forwarded-for": "192.0.2.1", "x-forwarded-proto": "https" };
    const path = inner + incoming.url!.slice(outer.length);
    const passed = request({ hostname, port, method: incoming.method, path, headers }, (answer) =>
      answer.pipe(outgoing.writeHead(answer.statusCode!, answer.headers)),
    );
    incoming.pipe(passed.on("error", () => outgoing.destroy()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `https://127.0.0.1:${(server.address() as AddressInfo).port}${outer}`;
}
