import { execFile } from "node:child_process";
import { mkdir, mkdtemp, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { startScriptedServer } from "../support/scripted-stomp-server.ts";

const root = fileURLToPath(new URL("../..", import.meta.url));
const run = (program, ...rest) =>
  promisify(execFile)(program, rest, { cwd: root }).catch((error) =>
    Promise.reject(new Error(error.message + error.stdout)),
  );

/** Compiled, never run. */
const MISTAKES = `
import { startBroker } from "leveret";
import { secure as specification } from "./protocol.ts";
// @ts-expect-error A new command needs a handler.
await startBroker({ stomp: { specification } });
// @ts-expect-error No client sends this.
await startBroker({ stomp: { handlers: { MESSAGE() {} } } });
// @ts-expect-error There is no such level.
await startBroker({ stomp: { specification, handlers: { WHOAMI: (_, __, { send }) => send.CLEARANCE({ level: "top" }) } } });
`;

test("each example in the STOMP manual compiles against the built package, and prints what it says", async () => {
  const server = await startScriptedServer();
  server.script.SUBSCRIBE = (headers, peer) => {
    peer.answer(headers);
    const sent = server.seen("SEND").find((frame) => frame.headers.destination === headers.destination);
    peer.MESSAGE({ ...sent.headers, subscription: headers.id, "message-id": "1", ack: "1" }, sent.text);
  };

  const folder = await mkdtemp(join(tmpdir(), "leveret-manual-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  await mkdir(join(folder, "node_modules"));
  await symlink(root, join(folder, "node_modules/leveret"));
  await writeFile(join(folder, "package.json"), JSON.stringify({ type: "module" }));
  const compilerOptions = { noEmit: false, typeRoots: [join(root, "node_modules/@types")] };
  await writeFile(
    join(folder, "tsconfig.json"),
    JSON.stringify({ extends: join(root, "tsconfig.json"), compilerOptions, include: ["."] }),
  );

  const pages = ["docs/reference/stomp-client.md", "docs/reference/stomp.md"].map((page) =>
    readFile(join(root, page), "utf8"),
  );
  const manual = (await Promise.all(pages)).join("\n");
  const examples = [...manual.matchAll(/^```ts\n(.*?)^```/gms)].map(([, code], index) => ({
    path: join(folder, /^\/\/ (\w+)\.ts/.exec(code)?.[1] ?? `example-${index}`),
    code: code.replace("localhost:61613", new URL(server.url).host),
  }));
  expect(examples.length).toBeGreaterThan(5);
  for (const { path, code } of examples) await writeFile(`${path}.ts`, code);
  await writeFile(join(folder, "mistakes.ts"), MISTAKES);
  await run("npx", "tsc", "-p", folder);

  for (const { path, code } of examples) {
    const promised = [...code.matchAll(/console\.log.* \/\/ (.*\n)/g)].map(([, line]) => line).join("");
    expect(await run(process.execPath, `${path}.js`)).toEqual({ stdout: promised, stderr: "" });
  }
});
