import { existsSync } from "node:fs";
import { cp, mkdir, mkdtemp, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { connect } from "../support/http.ts";
import { output } from "../support/programs.ts";
import { serve } from "../support/serve.ts";

const ROOT = join(import.meta.dirname, "../..");
const SOURCES = ["console", "scripts", "src", "package.json", "tsconfig.json", "tsconfig.build.json"];
const DOCUMENTS = ["README.md", "CHANGELOG.md", "LICENSE", "deploy", "docs", "examples"];

let folder: string;
let application: string;
let installed: string;
let manifest;

const tool = (name: string, ...words: string[]) =>
  output(join(ROOT, "node_modules/.bin", name), words, { cwd: application }).catch((error) =>
    Promise.reject(new Error(error.message + error.stdout)),
  );

async function link(name: string, into: string) {
  await mkdir(dirname(join(into, name)), { recursive: true });
  await symlink(join(ROOT, "node_modules", name), join(into, name));
}

// Packs a copy, since packing rebuilds dist/. The declared dependencies are linked, so that no network is needed.
beforeAll(async () => {
  folder = await mkdtemp(join(tmpdir(), "leveret-package-"));
  const source = join(folder, "source");
  for (const name of [...SOURCES, ...DOCUMENTS]) await cp(join(ROOT, name), join(source, name), { recursive: true });
  await link(".", join(source, "node_modules"));
  await mkdir(join(source, "dist"));
  await writeFile(join(source, "dist/stale.js"), "");
  const printed = await output("npm", ["pack", "--silent", "--ignore-scripts=false"], { cwd: source });

  application = join(folder, "application");
  installed = join(application, "node_modules/leveret");
  await mkdir(installed, { recursive: true });
  await output("tar", ["-xf", join(source, printed.trim()), "-C", installed, "--strip-components=1"]);
  manifest = JSON.parse(await readFile(join(installed, "package.json"), "utf8"));
  for (const name of Object.keys(manifest.dependencies)) await link(name, join(installed, "node_modules"));
  await writeFile(join(application, "package.json"), JSON.stringify({ type: "module" }));
});
afterAll(() => rm(folder, { recursive: true }));

test("the packed command serves messages and the console, and holds nothing from an earlier build", async () => {
  const mainFile = join(installed, manifest.bin.leveret);
  expect(await output(mainFile, ["--version"])).toBe(`${manifest.version}\n`);
  await expect(readFile(join(installed, "dist/stale.js"))).rejects.toThrow("ENOENT");

  const served = await serve(join(folder, "data"), { mainFile });
  onTestFinished(() => void served.child.kill("SIGKILL"));
  const origin = `http://127.0.0.1:${served.ready.http}`;
  const leveret = (...words: string[]) => output(process.execPath, [mainFile, ...words, "--url", origin]);
  await leveret("queues", "add", "orders");
  await (await connect(served.amqpUrl)).publish("", "orders", "two teas");
  expect(await leveret("get", "orders", "--raw")).toContain("two teas");
  const [, script] = /<script[^>]* src="(.+?)"/.exec(await (await fetch(origin)).text())!;
  expect(await (await fetch(new URL(script, origin))).text()).toContain("Needs attention");

  expect(await served.stop()).toEqual({ code: 0, signal: null });
  expect(served.logs.filter(({ level }) => level !== "info")).toEqual([]);
});

test("the README links only to files that the package has", async () => {
  const readme = await readFile(join(installed, "README.md"), "utf8");
  const paths = [...readme.matchAll(/\]\((?!https?:)([^)#]+)/g)].map(([, path]) => path);
  expect(paths).toContain("docs/guide/1-getting-started.md");
  expect(paths.filter((path) => !existsSync(join(installed, path)))).toEqual([]);
});

test("a page compiles and bundles the STOMP client, with nothing of Node's", async () => {
  const page = `import { connect } from "leveret/stomp";
    const client = await connect(location.href);
    // @ts-expect-error There is no destination.
    await client.send({}, "nowhere");`;
  await writeFile(join(application, "page.ts"), page);
  await writeFile(join(application, "index.html"), '<script type="module" src="page.ts"></script>');
  await tool("tsc", "--strict", "--noEmit", "--module", "preserve", "--lib", "es2022,dom", "page.ts");
  await tool("vite", "build", "--manifest");
  const { "index.html": entry } = JSON.parse(await readFile(join(application, "dist/.vite/manifest.json"), "utf8"));
  const bundle = await readFile(join(application, "dist", entry.file), "utf8");
  expect(bundle).toContain("v12.stomp");
  expect(bundle).not.toContain("stomp+ssl://, ws://");
});

test("a program compiles against both imports, and moves a message over TCP and WebSocket", async () => {
  const program = `import { startBroker } from "leveret";
    import { connect } from "leveret/stomp";
    const broker = await startBroker({ stompPort: 0, wsPort: 0 });
    const [sender, receiver] = [await connect(broker.stompUrl!), await connect(broker.wsUrl!)];
    await sender.send({ destination: "/queue/orders" }, "two teas");
    for await (const { content } of await receiver.subscribe({ destination: "/queue/orders" })) {
      console.log(content.text());
      break;
    }
    await Promise.all([sender.close(), receiver.close()]);
    await broker.close();
    // A declaration file must be able to name these types.
    export const { send } = sender;
    export { receiver };
    // @ts-expect-error A port is a number.
    export const wrong = () => startBroker({ amqpPort: "5672" });`;
  await writeFile(join(application, "program.ts"), program);
  await link("@types/node", join(application, "node_modules"));
  onTestFinished(() => rm(join(application, "node_modules/@types/node")));
  await tool("tsc", "--strict", "--noEmit", "--module", "preserve", "program.ts");
  await tool("tsc", "--strict", "--declaration", "--module", "nodenext", "program.ts");
  expect(await output(process.execPath, [join(application, "program.js")])).toBe("two teas\n");
});
