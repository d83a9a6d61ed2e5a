import { randomBytes } from "node:crypto";
import { readFile } from "node:fs/promises";
import type { Page } from "playwright-core";
import { expect } from "vitest";
import { answer, fill, follow, open, PATIENCE, press, publish, shows } from "../support/console.ts";
import { scratchFolder } from "../support/data-folder.ts";
import { apiAt, test } from "../support/http.ts";
import { streamClient } from "../support/streams.ts";

const queuePage = (name: string, more = "") => `queue?vhost=/&name=${name}${more}`;
const choose = (page: Page, label: string, option: string) =>
  page.getByLabel(label, { exact: true }).selectOption({ label: option });
const unfold = (page: Page, title: string) => page.locator("summary", { hasText: title }).click();
const bodiesIn = async (api, queue: string) =>
  (await api(`GET queues/%2F/${queue}/messages?limit=1000`)).body.items.map(({ payload }) => payload);

test("a queue is declared with units and choices, and what has no effect is told", async ({ broker, api }) => {
  const page = await open(broker, "queues");
  const dialog = page.getByRole("dialog");
  await press(page, "New queue");
  await fill(dialog, { Name: "orders " });
  await shows(dialog, "A name cannot begin or end with a space");
  await press(dialog, "Create");
  for (const title of ["Dead letters", "Expiry", "Limits", "Others"]) await unfold(page, title);
  await choose(page, "Send dead letters to", "A queue");
  await choose(page, "Messages expire after: unit", "minutes");
  await fill(dialog, { Name: "orders", "Dead-letter queue": "dead", "Messages expire after": "soon" });
  await press(dialog, "Create");
  await shows(dialog, "“Messages expire after” must be a number");
  await fill(dialog, { "Key 1": "x-mesage-ttl", "Value 1": "5" });
  await fill(dialog, { "Key 2": "x-delivery-limit", "Value 2": "few" });
  await fill(dialog, { "Key 3": "max-length", "Value 3": "1" });
  await answer(page, "Create", { "Messages expire after": "1.1", "Greatest size": "2" });
  expect((await api("GET queues")).body).toMatchObject([
    {
      name: "orders",
      arguments: {
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "dead",
        "x-message-ttl": 66_000,
        "x-max-length-bytes": 2 * 2 ** 20,
      },
    },
  ]);

  await api("PUT queues/%2F/mail", { durable: true });
  await press(page, "New queue");
  await fill(dialog, { Name: "mail" });
  await press(dialog, "Create");
  await shows(dialog, "The queue mail exists already");
  await press(dialog, "Cancel");

  await press(page, "New queue");
  await choose(page, "Type", "stream");
  await unfold(page, "Retention");
  await answer(page, "Create", { Name: "log", "Keep a stream's messages for": "7" });
  expect((await api("GET queues/%2F/log")).body).toMatchObject({ type: "stream", arguments: { "x-max-age": "7D" } });

  await shows(page.locator("main"), "3 queues");
  await follow(page, "orders");
  const settings = page.getByRole("region", { name: "Effective settings" });
  await shows(settings, "'x-mesage-ttl' has no effect; the nearest known one is 'x-message-ttl'");
  await shows(settings, "'max-length' has no effect");
  await shows(settings, "'x-delivery-limit' has no effect");
  expect(await settings.getByRole("table").innerText()).not.toMatch(/mesage|delivery-limit|max-length\t/);
});

test("a change keeps what was not edited, and drops messages only once that is agreed", async ({
  broker,
  api,
  client,
}) => {
  const kept = { "x-message-ttl": 5_400_001, owner: "shop", "x-dead-letter-exchange": "" };
  await api("PUT queues/%2F/orders", { durable: true, arguments: { ...kept, "x-expires": 3_600_000 } });
  await client.send("orders", ["1", "2", "3"]);
  const page = await open(broker, queuePage("orders"));
  const dialog = page.getByRole("dialog");
  await press(page, "Change");
  await unfold(page, "Limits");
  await fill(dialog, { "Delete the queue if unused for": "", "Most messages": "2" });
  await press(dialog, "Change");
  await shows(dialog, "The new limit dead-letters 1 message");
  await page.getByLabel("Change it all the same").check();
  await fill(dialog, { "Most messages": "1" });
  await press(dialog, "Change");
  await shows(dialog, "The new limit dead-letters 2 messages");
  expect(await bodiesIn(api, "orders")).toEqual(["1", "2", "3"]);
  await page.getByLabel("Change it all the same").check();
  await answer(page, "Change");
  expect((await api("GET queues/%2F/orders")).body.arguments).toEqual({ ...kept, "x-max-length": 1 });
  await shows(page.getByRole("region", { name: "Former declarations" }), "x-expires: 3600000");
});

test("a 64-bit header is published, shown and found exactly, and a duplicate is told", async ({ broker, api }) => {
  await api("PUT queues/%2F/once", { arguments: { "x-message-deduplication": true } });
  const page = await open(broker, queuePage("once", "&tab=messages"));
  const header = (value: string) => ({ "Key 1": "x-deduplication-header", "Value 1": value });
  for (const value of ["1234567890123456789", "1234567890123456788"]) {
    await press(page, "Publish");
    await answer(page, "Publish", header(value));
  }
  await press(page, "Publish");
  await fill(page, header("1234567890123456789"));
  await press(page.getByRole("dialog"), "Publish");
  await shows(page.getByRole("dialog"), "dropped as a duplicate by queue once");
  await press(page, "Cancel");

  await fill(page, { "Header, as name=value": "x-deduplication-header=1234567890123456789" });
  await press(page, "Find");
  await shows(page.locator("main"), "1 matching among 2 ready");
  await page.locator("summary").click();
  await shows(page.locator("details"), "1234567890123456789");
  await follow(page, "Messages");
  await shows(page.locator("main"), "2 shown, of 2 ready");
  expect(await page.getByLabel("Header, as name=value").inputValue()).toBe("");
});

test("all matches are counted, and only they are moved or deleted", async ({ broker, api, client }) => {
  for (const name of ["orders", "parked"]) await api(`PUT queues/%2F/${name}`, {});
  await client.send(
    "orders",
    Array.from({ length: 180 }, (_, index) => JSON.stringify({ order: index % 3, index })),
  );
  const page = await open(broker, queuePage("orders", "&tab=messages"));
  const search = async (text: string, result: string) => {
    await fill(page, { "Body contains": text });
    await press(page, "Find");
    await shows(page.locator("main"), result);
  };
  await search('"order": 1', "50 shown, of 60 matching among 180 ready");
  await press(page, "Redrive all matches");
  await answer(page, "Redrive");
  await shows(page.getByRole("status"), "Left 60: it is not a dead letter");
  await press(page, "Move all matches");
  await shows(page.getByRole("dialog"), "Move all 60 matching messages");
  await answer(page, "Move", { Name: "parked" });
  await search('"order": 2', "60 matching among 120 ready");
  await press(page, "Delete all matches");
  await client.send("orders", ['{"order":2,"isLate":true}']);
  await answer(page, "Delete");
  const orders = async (queue: string) => (await bodiesIn(api, queue)).map((body) => JSON.parse(body).order).join("");
  await expect.poll(() => orders("orders"), PATIENCE).toBe(`${"0".repeat(60)}2`);
  expect(await orders("parked")).toBe("1".repeat(60));
});

test("a search goes on past the requests that find nothing", async ({ broker, api, client }) => {
  await api("PUT queues/%2F/long", {});
  const headers = { padding: "x".repeat(30_000) };
  await client.send("long", Array(50).fill("needle"));
  await Promise.all(Array.from({ length: 1200 }, () => client.publish("", "long", "hay", { headers })));
  await client.send("long", ["last straw"]);
  expect((await api("GET queues/%2F/long/messages?body=straw")).body).toMatchObject({
    items: [],
    next: expect.any(String),
  });
  const page = await open(broker, queuePage("long", "&tab=messages&body=straw"));
  await shows(page.locator("main"), "1 shown, of 1 matching among 1,251 ready");
  await fill(page, { "Body contains": "needle" });
  await press(page, "Find");
  await shows(page.locator("main"), "50 shown, of 50 matching");
  expect(await page.getByRole("button", { name: "Next page" }).count()).toBe(0);
});

test("large and binary bodies are read and downloaded", async ({ broker, api, client }) => {
  await api("PUT queues/%2F/files", {});
  const binary = randomBytes(200_000);
  await client.publish("", "files", `${"word ".repeat(20_000)}the end`);
  await publish(api, "amq.default", "files", binary.toString("base64"), { payload_encoding: "base64" });
  const page = await open(broker, queuePage("files", "&tab=messages"));
  const [text, bytes] = [page.locator("details").first(), page.locator("details").last()];
  await text.locator("summary").click();
  await shows(text, "the first 49 KiB of 98 KiB");
  await press(text, "Show all");
  await shows(text.locator("pre"), "word the end");
  await press(text, "As bytes");
  await shows(text.locator("pre"), "77 6f 72 64 20");
  await bytes.locator("summary").click();
  const [download] = await Promise.all([page.waitForEvent("download"), press(bytes, "Download")]);
  expect(binary.equals(await readFile(await download.path()))).toBe(true);
});

test("delayed messages are seen, released and cancelled, and a deletion says all that it destroys", async ({
  broker,
  api,
}) => {
  await api("PUT queues/%2F/mail", {});
  await api("PUT queues/%2F/orders", {
    arguments: { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "mail" },
  });
  const page = await open(broker, "exchanges");
  const dialog = page.getByRole("dialog");
  await press(page, "New exchange");
  await choose(page, "Type", "x-delayed-message");
  await choose(page, "When due, route as", "fanout");
  await answer(page, "Create", { Name: "later" });
  await api("POST bindings/%2F/e/later/q/mail", {});
  await follow(page, "later");
  await follow(page, "Messages");
  for (const body of ["now", "never"])
    await publish(api, "later", "", body, { properties: { headers: { "x-delay": 3_600_000 } } });
  await press(page, "Publish");
  await answer(page, "Publish", { Body: "waiting", Delay: "7230" });
  await shows(page.locator("summary").last(), "due in 2 h");
  await page.locator("li", { hasText: "now" }).getByRole("checkbox").check();
  await press(page, "Release");
  await answer(page, "Release");
  await expect.poll(() => bodiesIn(api, "mail"), PATIENCE).toEqual(["now"]);
  await page.locator("li", { hasText: "never" }).getByRole("checkbox").check();
  await press(page, "Cancel");
  await answer(page, "Delete");
  await press(page, "Delete exchange");
  await shows(dialog, "It will be lost with 1 waiting message");
  await press(dialog, "Cancel");
  await shows(page.locator("main"), "1 shown, of 1 delayed");
  await press(page, "Cancel all");
  await answer(page, "Delete");
  await shows(page.locator("main"), "There are no delayed messages");

  await follow(page, "Activity");
  await follow(page, "mail");
  await press(page, "Delete queue");
  await shows(dialog, "Delete queue mail in vhost /?");
  await shows(dialog, "Dead letters come this way from the queue orders");
  await publish(api, "amq.default", "mail", "meanwhile");
  await shows(dialog, "It will be lost with 2 ready messages");
});

test("a long job stays in view, and so does its end", async ({ start }) => {
  const dataDir = await scratchFolder();
  const before = await start({ dataDir });
  for (const name of ["orders", "parked"]) await apiAt(before.httpUrl!)(`PUT queues/%2F/${name}`, { durable: true });
  const persistent = { properties: { delivery_mode: 2 } };
  await Promise.all(
    Array.from({ length: 50 }, () => publish(apiAt(before.httpUrl!), "amq.default", "orders", "", persistent)),
  );
  await before.close();

  // A move waits during an alarm.
  const broker = await start({ dataDir, memoryLimit: { bytes: 1 } });
  const page = await open(broker, queuePage("orders", "&tab=messages"));
  await press(page, "Move all");
  await answer(page, "Move", { Name: "parked" });
  const jobs = page.getByRole("region", { name: "Jobs", exact: true });
  await shows(jobs, "Moved 0 messages so far");
  const isInView = async (name: string) => {
    await page.getByLabel("Select message 50").scrollIntoViewIfNeeded();
    return jobs.getByRole("button", { name }).evaluate((button) => {
      const { x, y } = button.getBoundingClientRect();
      return scrollY > 500 && document.elementFromPoint(x + 5, y + 5) === button;
    });
  };
  expect(await isInView("Stop")).toBe(true);
  await apiAt(broker.httpUrl!)("DELETE queues/%2F/parked");
  await shows(jobs, "then failed: no queue 'parked'");
  await shows(page.locator("main"), "Recent jobs");
  expect(await isInView("Dismiss")).toBe(true);
  await press(jobs, "Dismiss");
  await jobs.waitFor({ state: "detached" });

  await press(page, "Redrive all");
  await answer(page, "Redrive");
  await shows(jobs, "Redrove 0 messages so far");
  await broker.close();
  await start({ dataDir, httpPort: Number(new URL(broker.httpUrl!).port) });
  await shows(jobs, "its queue was restarted");
});

test("a message is tailed, found, and seen to block its key", async ({ broker, api, client }) => {
  await api("PUT queues/%2F/work", { arguments: { "x-order-by": "header:customer" } });
  const page = await open(broker, queuePage("work", "&tab=tail&header=customer=ann"));
  const tail = page.getByRole("region", { name: "Tail" });
  await shows(tail, "Watching:");
  for (const [index, customer] of ["ann", "bob", "ann"].entries())
    await client.publish("", "work", `step ${index}`, { headers: { customer }, messageId: `m${index}` });
  await shows(tail, "step 2");
  await shows(tail, "2 messages seen");
  await client.publish("amq.direct", "nowhere", "", { messageId: "m0" });
  await client.consume("work");

  await follow(page, "Activity");
  await shows(page.getByRole("region", { name: "Blocked keys" }), "ann\tis with a consumer");
  await follow(page, "is with a consumer");
  await shows(page.locator("summary"), "step 0");

  await follow(page, "Find");
  await shows(page.locator("h1"), "Find messages");
  await fill(page, { "Message id": "m0" });
  await press(page, "Find");
  await shows(page.locator(".messages > li").first(), "work\nunacked");
  await shows(page.locator(".messages > li").last(), "dropped: unroutable");

  await follow(page, "work");
  await follow(page, "Tail");
  await shows(tail, "Watching:");
  await broker.close();
  await shows(tail, "The tail has stopped");
});

test("a stream shows its consumers' lag, and its messages from an offset", async ({ broker, client }) => {
  await client.declare("events", { "x-queue-type": "stream" });
  await client.send("events", ["zero", "one", "two", "three"]);
  await client.channel.prefetch(1);
  await client.consume("events", { arguments: { "x-stream-offset": "first" } });
  const page = await open(broker, queuePage("events"));
  await expect.poll(() => page.locator("main").innerText(), PATIENCE).toMatch(/Greatest lag\s*3/);
  await shows(page.locator("main"), "No consumer has stored an offset");
  await follow(page, "Messages");
  await page.getByLabel(/^From/).fill("2");
  await press(page, "Find");
  await expect
    .poll(() => page.getByLabel("Messages").locator("li").allInnerTexts(), PATIENCE)
    .toEqual([expect.stringMatching(/^2.*two/s), expect.stringMatching(/^3.*three/s)]);
});

test("a super stream is made, seen with its publishers, and deleted with its partitions alone", async ({ start }) => {
  const broker = await start({ streamPort: 0 });
  const api = apiAt(broker.httpUrl!);
  await api("PUT queues/%2F/log", { durable: true, arguments: { "x-queue-type": "stream" } });
  await api("PUT exchanges/%2F/feeder", { type: "direct" });
  await api("POST bindings/%2F/e/feeder/q/log", {});
  expect((await api("DELETE stream/super-streams/%2F/feeder")).status).toBe(400);
  await api("PUT users/guest", { password: "guest", tags: ["management"] });
  const page = await open(broker, "streams");
  await press(page, "New super stream");
  await page.getByLabel("Partitions").selectOption("keys");
  await page.locator("summary", { hasText: "Retention" }).click();
  await answer(page, "Create", { Name: "sales", Keys: "east, west", "Segment size": "2" });
  expect((await api("GET queues/%2F/sales-west")).body.arguments["x-stream-max-segment-size-bytes"]).toBe(2 * 2 ** 20);

  const client = await streamClient(broker.streamUrl);
  const publisher = await client.declarePublisher({ stream: "sales-east", publisherRef: "till" });
  for (const body of ["one", "two", "three"]) await publisher.send(Buffer.from(body));
  await publish(api, "sales", "west", "four");
  await shows(page.getByRole("region", { name: "Super streams" }), "sales\t/\t2\t4\t");
  await shows(page.getByRole("region", { name: "Publishers" }), "guest\t3\t3\t0");
  await follow(page, "sales-east");
  await shows(page.locator("h1"), "sales-east");
  await shows(page.getByRole("region", { name: "Publishers", exact: true }), "till");

  await follow(page, "Overview");
  await shows(page.getByRole("region", { name: "Longest queues" }), "No messages are waiting");
  await shows(page.getByRole("region", { name: "Needs attention" }), "Nothing needs attention");
  await follow(page, "Streams");
  await press(page, "Delete");
  await shows(page.getByRole("dialog"), "the streams sales-east, sales-west, with 4 messages");
  await answer(page, "Delete");
  expect((await api("GET queues?columns=name")).body).toEqual([{ name: "log" }]);
});
