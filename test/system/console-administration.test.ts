import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect } from "vitest";
import { answer, fill, follow, open, PATIENCE, press, shows } from "../support/console.ts";
import { scratchFolder } from "../support/data-folder.ts";
import { apiAt, connect, FULL_RIGHTS, test } from "../support/http.ts";
import { mqttClient, persistent } from "../support/mqtt.ts";
import { webProxy } from "../support/web-proxy.ts";

const row = (page: Page, text: string) => page.getByRole("row").filter({ hasText: text });
const lengthOf = async (api, queue: string) => (await api(`GET queues/%2F/${queue}`)).body.messages;

async function isRefused(page: Page, verb: string, reason: string) {
  const dialog = page.getByRole("dialog");
  await press(dialog, verb);
  await shows(dialog, reason);
  await press(dialog, "Cancel");
}

test("a policy's preview tells who moves and what is lost, and a loss needs consent", async ({
  broker,
  api,
  client,
}) => {
  await api("PUT policies/%2F/tiny", { pattern: "^q", definition: { "max-length": 1 } });
  await api("PUT policies/%2F/roomy", { pattern: "^q", priority: 5, definition: { "max-length": 100 } });
  await api("PUT queues/%2F/q1", {});
  await Promise.all(Array.from({ length: 21 }, () => client.publish("", "q1", "order")));
  const page = await open(broker, "policies");
  const preview = page.getByRole("group", { name: "Preview" });

  await press(row(page, "roomy"), "Delete");
  await shows(preview, "q1 moves to tiny");
  await press(page, "Cancel");
  await press(row(page, "tiny"), "Change");
  await shows(preview, "q1 is not governed: it stays under roomy");
  await fill(page, { Pattern: "(" });
  await shows(preview, "is never closed");
  await press(page, "Cancel");

  await press(row(page, "roomy"), "Change");
  await shows(preview, "It will govern 1");
  // The form is sent before its preview can follow.
  await page.getByLabel("Priority", { exact: true }).evaluate((input: HTMLInputElement) => {
    input.value = "-1";
    input.dispatchEvent(new Event("input", { bubbles: true }));
    input.form!.requestSubmit();
  });
  await shows(page.getByRole("dialog"), "Nothing was changed, because messages would be lost");
  for (const text of ["max-length: 100 → 1", "the new limit drops 20 messages"]) await shows(preview, text);
  expect(await lengthOf(api, "q1")).toBe(21);
  await page.getByLabel("Go ahead, although 1 queue will lose 20 messages").check();
  await answer(page, "Save");
  await expect.poll(() => lengthOf(api, "q1"), PATIENCE).toBe(1);
});

test("a form changes only what it was opened on, and only what it says", async ({ broker, api }) => {
  const limit = { exchange: "amq.topic", write: "^own", read: "^own" };
  await api("PUT vhosts/shop", {});
  await api("PUT users/bob", { password: "secret", tags: [] });
  await api("PUT topic-permissions/%2F/bob", limit);
  await api("PUT policies/%2F/cap", { pattern: "q", definition: { "max-length": 9 } });
  const page = await open(broker, "permissions?search=bob");
  await press(page, "Limit topics");
  await page.getByRole("option", { name: "bob" }).waitFor({ state: "attached" });
  await fill(page, { "Topic exchange": "amq.topic", "May read": "^news" });
  await isRefused(page, "Save", "it exists already");
  expect((await api("GET topic-permissions")).body).toMatchObject([limit]);

  await follow(page, "Vhosts");
  await press(row(page, "shop"), "Change");
  await answer(page, "Save", { Description: "Orders" });
  expect((await api("GET vhosts/shop")).body).toMatchObject({ description: "Orders", default_queue_type: "undefined" });

  await follow(page, "Policies");
  await press(row(page, "cap"), "Change");
  await api("PUT policies/%2F/cap", { pattern: "q", definition: { "max-length": 500 } });
  await isRefused(page, "Save", "it has been changed meanwhile");

  await follow(page, "Users");
  await press(row(page, "bob"), "Change");
  await api("DELETE users/bob");
  await fill(page, { Password: "another" });
  await isRefused(page, "Save", "it has been deleted meanwhile");
  await press(page, "New user");
  for (const [Name, problem] of Object.entries({ " ": "blank", "ann ": "a space", "svc:api": "cannot log in" })) {
    await fill(page, { Name, Password: "secret" });
    await press(page, "Save");
    await shows(page.getByRole("alert"), problem);
  }
  expect((await api("GET users?columns=name")).body).toEqual([{ name: "guest" }]);
});

test("the only administrator cannot lock themselves out", async ({ broker, api }) => {
  const page = await open(broker, "users");
  const consent = page.getByLabel("This is my own user");
  await press(row(page, "guest"), "Change");
  await page.getByLabel("administrator: may do").uncheck();
  await consent.check();
  await isRefused(page, "Save", "you are the only administrator");
  await press(row(page, "guest"), "Delete");
  await consent.check();
  await press(page.getByRole("dialog"), "Delete");
  await shows(page.getByRole("dialog"), "you are the only administrator");
  await api("PUT users/ann", { password: "secret", tags: ["administrator"] });
  await press(page.getByRole("dialog"), "Delete");
  await page.getByRole("button", { name: "Log in" }).waitFor();
  expect((await apiAt(broker.httpUrl!, "ann:secret")("GET users?columns=name")).body).toEqual([{ name: "ann" }]);
});

test("an import keeps its vhosts apart, reads a corrected file, and warns of harm", async ({ broker, api }) => {
  const file = join(await scratchFolder(), "all.json");
  const queues = ["/", "shop"].map((vhost) => ({ vhost, name: `in ${vhost}` }));
  const users = [{ name: "guest", password: "other", tags: ["administrator"] }];
  const page = await open(broker, "definitions?vhost=/");
  const choose = async (json: object) => {
    await writeFile(file, JSON.stringify(json));
    await page.locator("[type=file]").setInputFiles(file);
  };
  await choose({ queues });
  await shows(page.locator("main"), "there is no vhost 'shop'");
  expect(await page.locator("[type=file]").inputValue()).toBe("");
  await choose({ users, vhosts: [{ name: "shop" }], queues });
  await shows(page.getByRole("table"), "queue 'in shop' in vhost 'shop'");
  await page.getByLabel("Import into").selectOption("/");
  await shows(page.locator("main"), "it merges the 2 vhosts of the file into vhost '/'");
  await page.getByLabel("Import into").selectOption("");
  await shows(page.locator("main"), "it replaces the password of 'guest'");
  await press(page, "Import");
  await press(page.getByRole("dialog"), "Import");
  expect((await api("GET queues")).body).toEqual([]);
  await page.getByLabel("Go ahead").check();
  await answer(page, "Import");
  expect((await apiAt(broker.httpUrl!, "guest:other")("GET queues?columns=vhost,name")).body).toEqual(queues);
});

test("limits are set, shown against their use, and lifted", async ({ broker, api, client }) => {
  await api("PUT queues/%2F/orders", {});
  await client.publish("", "orders", "order");
  const page = await open(broker, "limits");
  await press(row(page, "vhost"), "Change");
  await answer(page, "Save", { "Most queues": "1" });
  await shows(row(page, "vhost"), "full1 of 1");
  await press(row(page, "guest"), "Change");
  await answer(page, "Save", { "Most connections": "10" });
  await shows(row(page, "guest"), "1 of 10");
  await press(row(page, "vhost"), "Change");
  await answer(page, "Save", { "Most queues": "" });
  expect((await api("GET vhost-limits")).body).toEqual([]);
  expect((await api("GET user-limits")).body).toEqual([{ user: "guest", value: { "max-connections": 10 } }]);
});

test("shovels and federation are run, and no password comes back", async ({ broker, api, start }) => {
  const other = await start();
  const otherApi = apiAt(other.httpUrl!);
  const password = "hunter@2/x";
  await otherApi("PUT queues/%2F/orders", { durable: true });
  await (await connect(other.amqpUrl)).publish("", "orders", "order");
  const address = `amqp://${new URL(other.amqpUrl).host}`;
  const page = await open(broker, "shovels");
  const answers: Promise<string>[] = [];
  page.on("response", (response) => answers.push(response.text().catch(() => "")));

  await press(page, "New shovel");
  await page.getByLabel("Source is in").selectOption("away");
  await fill(page, { Name: "drain", "Source queue": "orders", "Destination queue": "arrived" });
  await answer(page, "Create", { "Source address": address, "Source user": "ann", "Source password": password });
  await shows(page.getByRole("list", { name: "Reasons" }), 'login refused for "ann"');
  await follow(page, "Overview");
  await shows(page.getByRole("region", { name: "Needs attention" }), "Shovel drain moves nothing");
  await follow(page, "Shovel drain");
  await otherApi("PUT users/ann", { password, tags: [] });
  await otherApi("PUT permissions/%2F/ann", FULL_RIGHTS);
  await press(row(page, "drain"), "Restart");
  await answer(page, "Restart");
  await expect.poll(() => lengthOf(api, "arrived"), PATIENCE).toBe(1);
  await press(row(page, "drain"), "Delete");
  await answer(page, "Delete");
  await shows(page.locator("main"), "There are no shovels");

  await follow(page, "Federation");
  await press(page, "New upstream");
  await fill(page, { Name: "london", "Upstream address": address, "Upstream user": "ann" });
  await answer(page, "Create", { "Upstream password": password });
  await press(page, "Federate");
  await answer(page, "Save", { Name: "news", Pattern: "^amq\\.topic$" });
  await shows(row(page, "amq.topic"), "running");
  await press(page, "Restart");
  await answer(page, "Restart");
  await press(page, "Delete");
  await shows(page.getByRole("dialog"), "This stops 1 link");
  await answer(page, "Delete");
  await shows(page.locator("main"), "Nothing is federated");
  const received = (await Promise.all(answers)).join();
  expect([received.includes(address), received.includes("hunter")]).toEqual([true, false]);
});

test("MQTT's sessions are seen and ended, and retained messages read and deleted", async ({ start }) => {
  const broker = await start({ mqttPort: 0 });
  const away = await mqttClient(broker.mqttUrl, persistent("meter"));
  await away.subscribeAsync("orders/#", { qos: 1 });
  await away.endAsync();
  const sensor = await mqttClient(broker.mqttUrl, { clientId: "sensor" });
  await sensor.subscribeAsync("commands/+");
  for (const topic of ["orders/1", "heat/hall", "heat/roof"])
    await sensor.publishAsync(topic, `{"at":"${topic}"}`, { qos: 1, retain: true });

  const page = await open(broker, "mqtt");
  await shows(row(page, "sensor"), "commands/+");
  await shows(row(page, "meter"), "away for");
  await press(row(page, "meter"), "End");
  await shows(page.getByRole("dialog"), "1 message waiting");
  await answer(page, "End");
  await shows(page.locator("main"), "1 session");
  await follow(page, "Retained messages");
  await follow(page, "heat/hall");
  await shows(page.locator("pre"), '"at": "heat/hall"');
  await fill(page, { "Topic filter": "heat/#" });
  await shows(page.locator("main"), "2 messages");
  await press(page, "Delete all matches");
  await shows(page.getByRole("dialog"), "2 messages in vhost / will be lost");
  await answer(page, "Delete");
  expect((await apiAt(broker.httpUrl!)("GET mqtt/retained/%2F")).body).toMatchObject([{ topic: "orders/1" }]);
});

test.for([
  { proxy: "passes the prefix on", outer: "/mq", inner: "/mq" },
  { proxy: "strips a prefix", outer: "/tools/mq", inner: "" },
  { proxy: "adds the prefix", outer: "", inner: "/mq" },
])("the console works over HTTPS, behind a proxy that $proxy", async ({ outer, inner }, { start }) => {
  const broker = await start({ httpOptions: { pathPrefix: inner } });
  const api = apiAt(broker.httpUrl!);
  await api(`PUT ${inner}/api/users/ann`, { password: "secret", tags: ["administrator"] });
  const httpUrl = await webProxy(broker.httpUrl!, { outer, inner });
  const page = await open({ httpUrl }, "", "ann", "secret");
  await follow(page, "Vhosts");
  await page.reload();
  await press(row(page, "/"), "Change");
  await answer(page, "Save", { Description: "Main" });
  expect((await api(`GET ${inner}/api/vhosts`)).body).toMatchObject([{ description: "Main" }]);
  expect(page.url()).toBe(`${httpUrl}/console/vhosts`);
  expect(await page.context().cookies()).toMatchObject([{ secure: true, path: `${outer}/api` }]);
});
