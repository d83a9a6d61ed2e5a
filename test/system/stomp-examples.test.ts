import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { launchBrowser } from "../support/browser.ts";
import { output } from "../support/programs.ts";

const pathOf = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

let browser;
let example;
let address;
beforeAll(async () => {
  example = spawn(process.execPath, [pathOf("examples/stomp-chat/main.js")], { stdio: ["ignore", "pipe", "inherit"] });
  address = /http\S+/.exec(String(await once(example.stdout, "data")))![0];
  browser = await launchBrowser("--host-resolver-rules=MAP other.example 127.0.0.1");
});
afterAll(async () => {
  example.kill();
  await Promise.all([once(example, "exit"), browser?.close()]);
});

async function open(url = address) {
  const page = await browser.newPage();
  onTestFinished(() => page.close());
  await page.goto(url);
  return page;
}

test("the chat example carries text from one tab to another", async () => {
  const [first, second] = [await open(), await open()];
  await second.locator("button:enabled").waitFor();
  await first.getByLabel("Message").fill("<b>héllo</b> 🐇");
  await first.getByRole("button").click();
  for (const page of [first, second]) expect(await page.locator("li").textContent()).toBe("<b>héllo</b> 🐇");
});

// These scripts are text because Vitest would rewrite their imports.
const OURS = `const { connect } = await import("leveret/stomp"), url = await (await fetch("/broker")).text();`;

test("stompjs and our client exchange text and bytes, with acks", async () => {
  const page = await open();
  await page.addScriptTag({ path: pathOf("node_modules/@stomp/stompjs/bundles/stomp.umd.js") });
  const seen = await page.evaluate(`(async () => {
    ${OURS}
    const ours = await connect(url);
    const theirs = new StompJs.Client({ brokerURL: url, connectHeaders: { login: "guest", passcode: "guest" } });
    await new Promise((resolve) => { theirs.onConnect = resolve; theirs.activate(); });
    theirs.subscribe("/queue/there", (message) => {
      const { binaryBody, body, headers: { note } } = message;
      theirs.publish({ destination: "/queue/back", headers: { note }, ...(note === "bytes" ? { binaryBody } : { body }) });
      message.ack();
    }, { ack: "client", "prefetch-count": "1" });
    await ours.send({ destination: "/queue/there", note: "a:b" }, "é");
    await ours.send({ destination: "/queue/there", note: "bytes" }, Uint8Array.of(0, 255, 10));
    const seen = [];
    for await (const { headers, content } of await ours.subscribe({ destination: "/queue/back" })) {
      if (seen.push([headers.note, [...content.bytes]]) === 2) break;
    }
    const refusal = new Promise((resolve) => (theirs.onStompError = resolve));
    theirs.subscribe("/exchange/none", () => {});
    return [...seen, (await refusal).headers.message];
  })()`);
  expect(seen).toEqual([["a:b", [0xc3, 0xa9]], ["bytes", [0, 255, 10]], "not_found"]);
});

test("a page from another site cannot log in as guest", async () => {
  const page = await open(address.replace("127.0.0.1", "other.example"));
  const outcomes = await page.evaluate(`(async () => {
    ${OURS}
    const attempt = (options) => connect(url, options).then(() => "connected", (error) => error.message);
    return [await attempt({ login: "guest", passcode: "guest" }), await attempt({})];
  })()`);
  expect(outcomes).toEqual([expect.stringContaining("Access refused"), expect.stringContaining("needs a login")]);
});

test("the security example enforces its levels on both sides", async () => {
  const printed = await output(process.execPath, [pathOf("examples/stomp-security/main.js")]);
  expect(printed.trimEnd().split("\n")).toEqual([
    "officer is cleared for secret",
    "visitor is cleared for public",
    "officer reads a secret plan: at dawn",
    'refused: SEND: header "security-level" is required',
    expect.stringMatching(/^refused: .*\/topic\/news cannot carry secret messages$/),
    expect.stringMatching(/^refused: .*visitor is not cleared for \/topic\/plans$/),
  ]);
});
