import amqplib from "amqplib";
import mqtt from "mqtt";
import type { Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { Peer } from "../support/amqp10.ts";
import { embeddedCluster } from "../support/cluster.ts";
import { answer, fill, follow, logIn, open, PATIENCE, press, publish, shows } from "../support/console.ts";
import { scratchFolder } from "../support/data-folder.ts";
import { ownEtcd } from "../support/etcd.ts";
import { apiAt, FULL_RIGHTS, test } from "../support/http.ts";
import { RawStomp } from "../support/raw-stomp.ts";
import { serve } from "../support/serve.ts";

const bannerOf = (page: Page) => page.getByRole("group", { name: "Broker status" });
const concernsOf = (page: Page) => page.getByRole("region", { name: "Needs attention" });
const cardOf = (page: Page, node: string) => page.getByRole("group", { name: `Node ${node}` });
const rowOf = (page: Page, text: string) => page.getByRole("row").filter({ hasText: text });

/** Lets the page's own timers pass, until it shows the text. The page needs `clock.install`. */
async function showsInTime(page: Page, place, text: string) {
  await expect
    .poll(
      () =>
        page.clock
          .runFor(2000)
          .then(() => place.allInnerTexts())
          .then(String),
      PATIENCE,
    )
    .toContain(text);
}

test("a freeze is told in view, and a session and its half-filled form outlast a kill", async () => {
  const dataDir = await scratchFolder();
  let node = await serve(dataDir);
  onTestFinished(() => node.stop("SIGKILL").then(() => {}));
  const port = String(node.ready.http);
  const page = await open({ httpUrl: `http://127.0.0.1:${port}` });
  await page.clock.install();
  await page.setViewportSize({ width: 1280, height: 400 });
  await shows(concernsOf(page), "Nothing needs attention");
  await shows(page.locator(".nodes"), "running");

  node.child.kill("SIGSTOP");
  await showsInTime(page, bannerOf(page), "The broker is not answering");
  expect(await page.locator("main").innerText()).not.toMatch(/Nothing needs attention|running/);
  await page.locator(".nodes").scrollIntoViewIfNeeded();
  expect([await page.evaluate("scrollY > 0"), (await bannerOf(page).boundingBox())!.y]).toEqual([true, 0]);
  node.child.kill("SIGCONT");
  await shows(concernsOf(page), "Nothing needs attention");

  await follow(page, "Queues");
  await press(page, "New queue");
  await fill(page.getByRole("dialog"), { Name: "orders" });
  await node.stop("SIGKILL");
  await showsInTime(page, page.locator(".banner"), "The broker is not answering");
  node = await serve(dataDir, { env: { LEVERET_HTTP_PORT: port } });
  await answer(page, "Create");
  await shows(page.getByRole("table"), "orders");
  expect(await bannerOf(page).count()).toBe(0);
});

test("a page that is opened while a proxy cannot reach the broker waits, and keeps its session", async ({ broker }) => {
  const page = await open(broker, "queues");
  await page.clock.install();
  await page.route("**/api/**", (route) => route.fulfill({ status: 502, body: "<h1>Bad Gateway</h1>" }));
  await page.reload();
  await shows(page.locator("body"), "The broker is not answering");
  await page.unrouteAll();
  await showsInTime(page, page.locator("h1"), "Queues");
});

test("a cluster is drained, rebalanced and watched through a failover and the loss of etcd", async () => {
  const etcd = await ownEtcd();
  const { nodes } = await embeddedCluster(etcd, 3, { httpPort: 0 });
  const api = apiAt(nodes.a.httpUrl!);
  const table = { "x-queue-type": "quorum", "x-queue-leader-locator": "client-local" };
  for (const name of ["orders", "mail", "bills"])
    await api(`PUT queues/%2F/${name}`, { durable: true, arguments: table });
  await api("PUT queues/%2F/local", { durable: true });
  const page = await open(nodes.b, "cluster");
  await page.clock.install();
  for (const name of ["orders", "mail", "bills"]) await showsInTime(page, rowOf(page, name), "c: follower");

  await press(cardOf(page, "a"), "Drain");
  await answer(page, "Drain");
  await shows(page.locator(".outcome"), "Moved 3 leaders.\nNot moved, as it is not replicated: local in /.");
  await shows(bannerOf(page), "Node a is drained");
  await shows(cardOf(page, "a"), "drained");
  await press(cardOf(page, "a"), "Revive");
  await answer(page, "Revive");
  await shows(cardOf(page, "a"), "running");
  await showsInTime(page, rowOf(page, "orders"), "a: follower");
  await press(rowOf(page, "orders"), "Move leader");
  await page.getByLabel("New leader").selectOption("a");
  await answer(page, "Move");
  await shows(rowOf(page, "orders"), "a: leader");
  await press(page, "Rebalance");
  await answer(page, "Rebalance");
  await shows(page.locator(".outcome"), "Moved");

  await api("PUT queues/%2F/mirrored", { durable: true });
  await publish(api, "amq.default", "mirrored", "old", { properties: { delivery_mode: 2 } });
  await api("PUT policies/%2F/ha", {
    pattern: "^mirrored",
    definition: { "ha-mode": "all", "ha-sync-mode": "manual" },
  });
  await showsInTime(page, rowOf(page, "mirrored"), "c: unsynced");
  await press(rowOf(page, "mirrored"), "Sync");
  await answer(page, "Sync");
  for (const copy of ["b: follower", "c: follower"]) await showsInTime(page, rowOf(page, "mirrored"), copy);

  await nodes.a.close();
  await showsInTime(page, bannerOf(page), "Node a cannot be reached");
  await showsInTime(page, page.getByRole("log"), "Node a is down");
  await showsInTime(page, page.getByRole("log"), "Queue local in / has no leader");
  await showsInTime(page, rowOf(page, "orders"), "a: down");
  await expect.poll(() => rowOf(page, "orders").innerText(), PATIENCE).toMatch(/[bc]: leader/);
  await follow(page, "Topology");
  await fill(page, { "Routing key": "local" });
  await shows(page.getByRole("group", { name: "Trace" }), "local has no leader");

  await follow(page, "Overview");
  await showsInTime(page, concernsOf(page), "queues have a copy on a node that is down");
  await follow(page, "Cluster");
  await press(cardOf(page, "a"), "Forget");
  await shows(page.getByRole("dialog"), "Deleted with all their messages: local in /.");
  await answer(page, "Forget");
  await shows(page.locator(".outcome"), "Forgot node a, and deleted 1 queue.");
  for (const gone of [cardOf(page, "a"), rowOf(page, "local"), bannerOf(page)]) await gone.waitFor({ state: "hidden" });

  await follow(page, "Overview");
  await etcd.stop();
  await showsInTime(page, concernsOf(page), "Each of the nodes b, c cannot reach etcd");
  await shows(cardOf(page, "b"), "no etcd");
});

test("an alarm is told on every page, and in a trace", async ({ start }) => {
  const page = await open(await start({ memoryLimit: { bytes: 1 } }), "topology?key=any");
  await shows(bannerOf(page), "is short of memory");
  await shows(page.getByRole("group", { name: "Trace" }), "a publisher would have to wait");
});

test("a trace tells of full queues and keeps its exchange, and a slow queue is seen to grow", async ({
  broker,
  api,
}) => {
  await api("PUT exchanges/%2F/shop", { type: "fanout" });
  const limits = {
    open: {},
    trims: { "x-max-length": 1 },
    refuses: { "x-max-length": 1, "x-overflow": "reject-publish" },
  };
  for (const [name, table] of Object.entries(limits)) {
    await api(`PUT queues/%2F/${name}`, { arguments: table });
    await api(`POST bindings/%2F/e/shop/q/${name}`, {});
  }
  await publish(api, "shop", "", "one");
  const page = await open(broker);
  await page.clock.install();
  await shows(concernsOf(page), "open has 1 message and no consumer. It grew by 1 in");
  expect(await page.locator(".figures").innerText()).toMatch(/Published\/s\s+0\.\d[1-9]|Published\/s\s+0\.[1-9]/);

  await follow(page, "Topology");
  await shows(page.getByLabel("Exchange", { exact: false }).first(), "shop");
  await api("POST bindings/%2F/e/amq.direct/q/open", { routing_key: "new-binding" });
  await showsInTime(page, page.locator(".picture"), "new-binding");
  await fill(page, { "Routing key": "any" });
  const trace = page.getByRole("group", { name: "Trace" });
  for (const line of ["arrives shop → open", "full shop → trims takes it", "full shop → refuses refuses it"])
    await shows(trace, line);
  expect(page.url()).toContain("exchange=shop");
});

test("the next user gets nothing of the last one's, and the same user goes on where they were", async ({
  broker,
  api,
}) => {
  for (const name of ["ann", "bob"]) {
    await api(`PUT users/${name}`, { password: "one", tags: ["administrator"] });
    await api(`PUT permissions/%2F/${name}`, FULL_RIGHTS);
  }
  const address = "queues?vhost=%2F&search=secret";
  const page = await open(broker, address, "ann", "one");
  await page.clock.install();
  const endSession = async (password: string) => {
    await api("PUT users/ann", { password, tags: ["administrator"] });
    await showsInTime(page, page.locator("body"), "Your session has ended");
  };
  await endSession("two");
  await logIn(page, "ann", "two");
  expect(page.url()).toContain(address);
  await press(page, "New queue");
  await answer(page, "Create", { Name: "secret" });
  await endSession("three");
  await logIn(page, "bob", "one");
  expect(page.url()).toBe(`${broker.httpUrl}/`);
  expect(await page.locator(".outcome").count()).toBe(0);

  await follow(page, "Events");
  await shows(rowOf(page, "queue.created"), "secret\t/\tann");
  await press(page, "Log out");
  await page.getByRole("button", { name: "Log in" }).waitFor();
  expect(page.url()).toBe(`${broker.httpUrl}/`);
});

test("clients of each protocol are shown by name, with their user and what they have not acked", async ({ start }) => {
  const broker = await start({ mqttPort: 0, stompPort: 0 });
  const api = apiAt(broker.httpUrl!);
  const worker = await amqplib.connect(broker.amqpUrl, { clientProperties: { connection_name: "billing" } });
  worker.on("error", () => {});
  const channel = await worker.createChannel();
  await channel.assertQueue("bills");
  await channel.consume("bills", () => {});
  const sensor = await mqtt.connectAsync(broker.mqttUrl!, { clientId: "sensor-7", reconnectPeriod: 0 });
  onTestFinished(() => void sensor.end(true));
  await sensor.subscribeAsync("heat", { qos: 1 });
  sensor.handleMessage = () => {};
  sensor.publish("heat", "21", { qos: 1 });
  for (const body of ["one", "two"]) await publish(api, "amq.default", "bills", body);
  for (const name of ["mail", "chat"]) {
    await api(`PUT queues/%2F/${name}`, { durable: true });
    await publish(api, "amq.default", name, "one");
  }
  await (await Peer.connect(broker.amqpUrl, { container_id: "mailer" })).receiver("/queues/mail");
  (await RawStomp.logIn(broker.stompUrl!)).send("SUBSCRIBE|id:1|destination:/amq/queue/chat|ack:client");

  const page = await open(broker, "connections");
  await shows(rowOf(page, "billing"), "running\t1\t2\t");
  for (const client of ["sensor-7", "mailer", "STOMP"]) await shows(rowOf(page, client), "running\t1\t1\t");
  await follow(page, "Channels");
  await follow(page, "billing (1)");
  await shows(page.getByRole("region", { name: "Consumers" }), "billing (1)\tguest");
});

test("a list shows the ends of long names, its buttons and the focus, and is sorted from the top", async ({
  broker,
  api,
}) => {
  const stem = "com.example.fulfilment.europe-west.warehouse.order-events.dead-letters.retry";
  const queues = Array.from({ length: 150 }, (_, index) => ({ name: `${stem}.${index}`, durable: false }));
  const bindings = [{ source: "amq.topic", destination: `${stem}.7`, destination_type: "queue", routing_key: stem }];
  await api("POST definitions/%2F", { queues, bindings });
  const page = await open(broker, "queues?search=retry");
  const rightOf = async (place) => place.boundingBox().then(({ x, width }) => x + width);
  const cell = page.locator("td.wide").first();
  expect(await rightOf(cell.locator("span").last())).toBeLessThanOrEqual(await rightOf(cell));

  await page.locator(".table").evaluate((table) => table.scrollTo(0, 3000));
  await press(page, "Name");
  await expect.poll(() => page.locator(".table").evaluate((table) => table.scrollTop), PATIENCE).toBe(0);
  await follow(page, "Queues");
  await expect.poll(() => page.getByRole("searchbox").inputValue(), PATIENCE).toBe("");
  await page.getByRole("searchbox").press("Shift+Tab");
  const outline =
    "((style) => [style.outlineStyle, style.outlineOffset])(getComputedStyle(document.querySelector('.primary:focus')))";
  expect(await page.evaluate(outline)).toEqual(["solid", "2px"]);

  await page.setViewportSize({ width: 390, height: 800 });
  await press(page, "Menu");
  await follow(page, "Bindings");
  for (const width of [390, 1280]) {
    await page.setViewportSize({ width, height: 800 });
    expect(await rightOf(page.getByRole("button", { name: "Delete" }))).toBeLessThan(width);
    const buttonsAt = await page.locator("td.buttons").boundingBox();
    for (const each of await page.locator("td:not(.buttons)").all())
      expect(await rightOf(each)).toBeLessThan(width === 390 ? width : buttonsAt!.x + 1);
    expect(await page.evaluate("document.documentElement.scrollWidth")).toBe(width);
  }
});
