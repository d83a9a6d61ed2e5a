import { readFile } from "node:fs/promises";
import { expect } from "vitest";
import { createAuthority } from "../support/authority.ts";
import { answer, fill, follow, newPage, open, PATIENCE, press, publish, shows } from "../support/console.ts";
import { scratchFolder } from "../support/data-folder.ts";
import { apiAt, FULL_RIGHTS, test } from "../support/http.ts";

test("a poison message is found, explained and redriven, and others are moved and deleted", async ({ broker, api }) => {
  const toDead = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.dead" };
  await api("PUT queues/%2F/orders", { arguments: toDead });
  for (const name of ["orders.dead", "parked"]) await api(`PUT queues/%2F/${name}`, {});
  const poison = '{"id":9007199254740993,"total":"oops"}';
  for (const body of ["sound", poison]) await publish(api, "amq.default", "orders", body);
  await publish(api, "amq.default", "orders", "/wBB", { payload_encoding: "base64" });
  await api("POST queues/%2F/orders/get", { count: 3, ackmode: "reject_requeue_false" });
  const bodiesIn = async (queue: string) =>
    (await api(`GET queues/%2F/${queue}/messages`)).body.items.map(({ payload }) => payload);

  const page = await open(broker, "queues");
  await follow(page, "orders.dead");
  await follow(page, "Messages");
  await page.getByText("binary").click();
  await shows(page.locator("pre"), "ff 00 41");
  await fill(page, { "Body contains": "oops" });
  await press(page, "Find");
  await shows(page.locator("main"), "1 shown, of 1 matching among 3 ready");
  await page.locator("summary").click();
  await shows(page.locator("pre"), '{\n  "id": 9007199254740993,\n  "total": "oops"\n}');
  await shows(
    page.locator("ol"),
    "It came to orders from the exchange (default) with the key orders. A consumer rejected it",
  );
  await page.getByLabel("Select message 1").check();
  await press(page, "Redrive");
  await answer(page, "Redrive");
  await expect.poll(() => bodiesIn("orders"), PATIENCE).toEqual([poison]);

  await fill(page, { "Body contains": "" });
  await press(page, "Find");
  await shows(page.locator("main"), "2 shown, of 2 ready");
  await page.getByLabel("Select message 1").check();
  await press(page, "Move");
  await answer(page, "Move", { Name: "parked" });
  await shows(page.locator("main"), "1 shown, of 1 ready");
  await page.getByLabel("Select all shown").check();
  await press(page, "Delete");
  await answer(page, "Delete");
  await shows(page.locator("main"), "There are no ready messages");
  expect([await bodiesIn("parked"), await bodiesIn("orders")]).toEqual([["sound"], [poison]]);
});

test("an alarm and held dead letters are told, and a job that waits for the alarm is stopped", async ({ start }) => {
  const dataDir = await scratchFolder();
  const before = await start({ dataDir });
  const api = apiAt(before.httpUrl!);
  await api("PUT queues/%2F/orders", { durable: true, arguments: { "x-dead-letter-exchange": "missing" } });
  await publish(api, "amq.default", "orders", "poison", { properties: { delivery_mode: 2 } });
  await api("POST queues/%2F/orders/get", { count: 1, ackmode: "reject_requeue_false" });
  await before.close();

  const page = await open(await start({ dataDir, memoryLimit: { bytes: 1 }, diskFreeLimit: 2 ** 52 }));
  const concerns = page.getByRole("region", { name: "Needs attention" });
  for (const text of ["short of memory", "short of disk space", "orders holds 1 dead letter"])
    await shows(concerns, text);
  await shows(page.locator(".nodes"), "alarm");
  await follow(page, "orders");
  await follow(page, "Messages");
  await page.getByLabel("State").selectOption("held");
  await press(page, "Redrive all");
  await answer(page, "Redrive");
  const jobs = page.getByRole("region", { name: "Jobs", exact: true });
  await shows(jobs, "Redrove 0 messages so far");
  await press(jobs, "Stop");
  await answer(page, "Stop");
  await shows(jobs, "Redrove 0 messages, then was stopped");
  await shows(page.locator("main"), "1 shown, of 1 held");
  await press(page, "Purge");
  await shows(page.getByRole("dialog"), "It will lose 1 held dead letter.");
});

test("messages are paged through, and a search starts again from the first", async ({ broker, api, client }) => {
  await api("PUT queues/%2F/orders", {});
  await Promise.all(Array.from({ length: 110 }, (_, index) => client.publish("", "orders", `order ${index}.`)));
  const page = await open(broker, "queues");
  await follow(page, "orders");
  await follow(page, "Messages");
  const first = page.locator("summary").first();
  await shows(first, "order 0.");
  await page.getByLabel("Select all shown").check();
  await press(page, "Next page");
  await shows(first, "order 50.");
  await shows(page.locator("main"), "50 shown, of 110 ready");
  await press(page, "Next page");
  await shows(page.locator("main"), "10 shown, of 110 ready");
  expect(await page.getByRole("button", { name: "Next page" }).count()).toBe(0);
  await fill(page, { "Body contains": "order 7" });
  await press(page, "Find");
  await shows(first, "order 7.");
  await fill(page, { "Body contains": "" });
  await press(page, "Find");
  await press(page, "Next page");
  await press(page, "First page");
  await shows(first, "order 0.");
});

test("a session over HTTPS outlasts a reload, and its cookie is for HTTPS alone", async ({ start }) => {
  const { key, cert } = createAuthority(await scratchFolder()).issue("broker");
  const broker = await start({ httpPort: false, httpTls: { key, cert } });
  const page = await open({ httpUrl: broker.httpsUrl }, "users");
  await page.reload();
  await shows(page.getByRole("table"), "guest");
  expect(await page.context().cookies()).toMatchObject([{ secure: true, httpOnly: true }]);
});

test("a new user gets permissions, sees only what their tag allows, and makes a policy", async ({ broker, api }) => {
  await api("PUT vhosts/secret", {});
  await api("PUT queues/secret/hidden", {});
  await api("PUT queues/%2F/orders", { arguments: { "x-max-length": 50, "x-message-ttl": 1000 } });
  await api("PUT queues/%2F/mail", {});
  const admin = await open(broker, "users");
  await press(admin, "New user");
  await admin.getByLabel("policymaker").check();
  await fill(admin, { Name: "guest", Password: "pässword" });
  await press(admin, "Save");
  await shows(admin.getByRole("alert"), "exists already");
  await answer(admin, "Save", { Name: "ann" });
  await follow(admin, "Grant permissions");
  await press(admin, "Grant");
  await admin.getByRole("option", { name: "ann" }).waitFor({ state: "attached" });
  await answer(admin, "Save");

  const page = await open(broker, "policies", "ann", "pässword");
  expect(await page.getByRole("navigation").innerText()).not.toMatch(/Users|Cluster/);
  await press(page, "New policy");
  for (const group of ["Limits", "Expiry"]) await page.locator("summary", { hasText: group }).click();
  await fill(page, { Name: "cap", Pattern: "^ord", "Most messages": "5" });
  await shows(page.getByRole("group", { name: "Preview" }), "It will govern 1");
  await answer(page, "Save", { "Messages expire after": "9" });
  await follow(page, "Queues");
  await shows(page.locator("main"), "2 queues");
  await follow(page, "orders");
  const settings = page.getByRole("region", { name: "Effective settings" });
  await shows(settings, "max-length\t5\tpolicy cap, over the argument");
  await shows(settings, "message-ttl\t1 second\targument, over policy cap");

  expect(JSON.stringify(await page.context().storageState())).not.toMatch(/ssword/);
  await page.reload();
  await settings.waitFor();
  await api("PUT users/ann", { password: "another" });
  await shows(page.locator("body"), "Your session has ended");
  await press(admin, "Log out");
  await admin.getByRole("button", { name: "Log in" }).waitFor();
  await expect.poll(() => admin.context().cookies(), PATIENCE).toEqual([]);
});

test("a routing key lights its path, or says why it has none", async ({ broker, api, client }) => {
  await api("PUT exchanges/%2F/events", { type: "topic" });
  for (const name of ["order", "mail"]) {
    await api(`PUT queues/%2F/${name}`, {});
    await api(`POST bindings/%2F/e/events/q/${name}`, { routing_key: `${name}.*` });
  }
  await client.publish("events", "ordre.created", "lost");
  const page = await open(broker);
  await shows(page.getByRole("region", { name: "Needs attention" }), "1 message with the key ordre.created");
  await follow(page, "events");
  const trace = page.getByRole("group", { name: "Trace" });
  await shows(trace, "no binding of exchange 'events' matches");
  await fill(page, { "Routing key": "order.created" });
  await shows(trace, "events (order.*) → order");
  expect(await page.locator(".lit title").allTextContents()).toEqual(["order.*", "exchange events", "queue order"]);
  expect(page.url()).toContain("key=order.created");
});

test("markup in names, headers and bodies stays text", async ({ broker, api }) => {
  const markup = `<img src=x id=made>"'&amp;/?#%`;
  const part = encodeURIComponent(markup);
  await api(`PUT queues/%2F/${part}`, {});
  await api(`PUT exchanges/%2F/${part}`, { type: "fanout" });
  await api(`POST bindings/%2F/e/${part}/q/${part}`, { routing_key: markup });
  await api(`PUT policies/%2F/${part}`, { pattern: "x", definition: { "max-length": 9 } });
  await api(`PUT users/${part}`, { password: "x", tags: [] });
  await api(`PUT permissions/%2F/${part}`, FULL_RIGHTS);
  await publish(api, markup, markup, markup, { properties: { headers: { [markup]: markup, "x-death": [markup] } } });

  const page = await open(broker);
  const isText = async (place: string) => {
    await expect.poll(() => page.locator(place).textContent(), PATIENCE).toContain(markup);
    expect(await page.locator("#made").count()).toBe(0);
  };
  for (const name of ["Topology", "Exchanges", "Bindings", "Policies", "Users", "Permissions", "Queues"]) {
    await follow(page, name);
    await shows(page.locator("h1"), name);
    await isText("main");
  }
  await follow(page, markup);
  await follow(page, "Messages");
  await page.locator("summary").click();
  await isText("pre");
  await press(page, "Delete queue");
  await isText("dialog");
  await shows(page.locator("dialog"), "It will be lost with 1 ready message");
  await answer(page, "Delete");
  expect((await api("GET queues")).body).toEqual([]);
});

test("what is made by hand is exported, and imported elsewhere after a dry run", async ({ broker, start }) => {
  const page = await open(broker, "exchanges");
  await press(page, "New exchange");
  await answer(page, "Create", { Name: "events" });
  await follow(page, "Queues");
  await press(page, "New queue");
  await answer(page, "Create", { Name: "orders" });
  await follow(page, "orders");
  await press(page, "New binding");
  await answer(page, "Bind", { "From exchange": "events", "Routing key": "new" });
  await follow(page, "events");
  await shows(page.locator("h1"), "events");
  await press(page, "Publish");
  await answer(page, "Publish", { "Routing key": "new", Body: "hello" });
  await follow(page, "Definitions");
  await page.getByLabel("What to export").selectOption("/");
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
  const buffer = await readFile(await download.path());

  const other = await start();
  const queues = async () => (await apiAt(other.httpUrl!)("GET queues/%2F?columns=name")).body;
  const importer = await open(other, "definitions");
  await importer.getByLabel("Import into").selectOption("/");
  await importer.locator("[type=file]").setInputFiles({ name: "shop.json", mimeType: "application/json", buffer });
  await shows(importer.getByRole("table"), "queue 'orders'");
  expect(await queues()).toEqual([]);
  await press(importer, "Import");
  await answer(importer, "Import");
  expect(await queues()).toEqual([{ name: "orders" }]);
  await other.close();
  await shows(importer.locator("main"), "The broker is not answering");
});

test("things are changed and deleted from their lists", async ({ broker, api }) => {
  await api("PUT vhosts/old", {});
  await api("PUT users/bob", { password: "kept", tags: [] });
  await api("PUT permissions/old/bob", FULL_RIGHTS);
  await api("PUT policies/old/cap", { pattern: "q", definition: { "dead-letter-exchange": "7", "delivery-limit": 3 } });
  await api("PUT queues/old/q", {});
  await api("POST bindings/old/e/amq.topic/q/q", { routing_key: "a b.#", arguments: { some: 1 } });
  const page = await open(broker);
  const act = async (list: string, row: string, verb: string, values?: Record<string, string>) => {
    await follow(page, list);
    await press(page.getByRole("row").filter({ hasText: row }), verb);
    await answer(page, verb === "Change" ? "Save" : verb, values);
  };
  const read = async (path: string) => (await api(`GET ${path}`)).body;

  await act("Policies", "cap", "Change", { Priority: "3" });
  await shows(page.locator("body"), "classic queues pass over this policy");
  expect(await read("policies")).toMatchObject([{ priority: 3, definition: { "dead-letter-exchange": "7" } }]);
  await act("Bindings", "a b.#", "Delete");
  expect(await read("exchanges/old/amq.topic/bindings/source")).toEqual([]);
  await act("Permissions", "bob", "Revoke");
  expect(await read("users/bob/permissions")).toEqual([]);
  const before = await read("users/bob");
  await act("Users", "bob", "Change");
  expect(await read("users/bob")).toEqual(before);
  await act("Vhosts", "old", "Delete");
  expect(await read("vhosts?columns=name")).toEqual([{ name: "/" }]);
});

test("a long list draws few rows, and can be scrolled, sorted and searched", async ({ broker, api }) => {
  const queues = Array.from({ length: 1000 }, (_, index) => ({ name: `q${index}`, durable: false }));
  await api("POST definitions/%2F", { queues });
  await publish(api, "amq.default", "q777", "one");
  const page = await open(broker, "queues?order=Name");
  const rows = page.locator("tbody tr:not([aria-hidden])");
  await shows(rows.first(), "q0");
  expect(await rows.count()).toBe(100);
  await press(page, "Ready");
  await shows(rows.first(), "q777");
  await press(page, "Name");
  await page.locator(".table").evaluate((table) => table.scrollTo(0, table.scrollHeight));
  await shows(rows.last(), "q999");
  // On a phone the rows are higher.
  await page.setViewportSize({ width: 390, height: 800 });
  const height = (await rows.first().boundingBox())!.height;
  const atTop = (table, top) => {
    table.scrollTo(0, top);
    const { x, y } = table.getBoundingClientRect();
    return document.elementFromPoint(x + 20, y + 20)?.closest("tr")?.innerText;
  };
  await expect.poll(() => page.locator(".table").evaluate(atTop, 505 * height), PATIENCE).toMatch(/^q50\d/);
  await page.keyboard.press("/");
  await page.keyboard.type("q42");
  await shows(page.locator("main"), "11 of 1,000 queues");
});

test("the focus stays with its row when a refresh moves that", async ({ broker, api }) => {
  await api("PUT users/mia", { password: "x", tags: [] });
  const page = await open(broker, "users?order=Name");
  await page.getByRole("row").filter({ hasText: "mia" }).getByRole("button", { name: "Delete" }).focus();
  await api("PUT users/max", { password: "x", tags: [] });
  await shows(page.getByRole("table"), "max");
  await page.keyboard.press("Enter");
  await shows(page.getByRole("dialog"), "Delete user mia?");
});

test("the console's files come under a strict policy, and no other file does", async ({ api }) => {
  const { headers } = await api("GET /");
  expect(headers["content-security-policy"]).toMatch(/^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
  for (const name of ["..%2F..%2Findex.js", "missing.js"]) {
    expect((await api(`GET /console/assets/${name}`)).status).toBe(404);
  }
});

test("the console works under a path prefix, and a listed site may call the API", async ({ start }) => {
  const site = await start();
  const broker = await start({ httpOptions: { pathPrefix: "/mq/one", corsOrigins: [site.httpUrl!] } });
  const page = await open({ httpUrl: `${broker.httpUrl}/mq/one` }, "queues");
  await follow(page, "Exchanges");
  await follow(page, "amq.topic");
  await follow(page, "Trace a key");
  await page.reload();
  await shows(page.locator("main"), "amq.topic");
  expect(page.url()).toContain("/mq/one/console/topology?");

  const other = await newPage();
  const createFrom = async (url: string) => {
    await other.goto(`${url}/healthz`);
    const init = { method: "PUT", headers: { authorization: `Basic ${btoa("guest:guest")}` } };
    const target = `${broker.httpUrl}/mq/one/api/vhosts/shop`;
    return other.evaluate(([...call]) => fetch(...call).then(({ status }) => status, String), [target, init]);
  };
  expect(await createFrom(site.metricsUrl!)).toMatch(/Failed to fetch/);
  expect(await createFrom(site.httpUrl!)).toBe(201);
});
