import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { startBroker } from "leveret";

const broker = await startBroker({ wsPort: 0 });
const read = (path, base = import.meta.url) => readFile(new URL(path, base));

async function answer(path) {
  if (path === "/") return ["text/html", await read("index.html")];
  if (path === "/broker") return ["text/plain", broker.wsUrl];
  if (path === "/chat.js") return ["text/javascript", await read("chat.js")];
  if (/^\/stomp(\/[\w-]+)+\.js$/.test(path))
    return ["text/javascript", await read(`.${path}`, import.meta.resolve("leveret"))];
  throw new Error("not found");
}

const server = createServer((request, response) => {
  answer(request.url).then(
    ([type, body]) => response.writeHead(200, { "content-type": type }).end(body),
    () => response.writeHead(404).end(),
  );
});
await once(server.listen(0, "127.0.0.1"), "listening");
console.log(`Open http://127.0.0.1:${server.address().port}`);

await Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
server.close().closeAllConnections();
await broker.close();
