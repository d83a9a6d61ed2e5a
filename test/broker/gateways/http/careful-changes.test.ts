import { expect } from "vitest";
import { apiAt, FULL_RIGHTS, test } from "../../../support/http.ts";

const statuses = async (...replies) =>
  (await Promise.all(replies)).map(({ status }) => status).sort((left, right) => left - right);

test.for([
  ["users", "users/bob", { password: "x", tags: [] }, { password: "x", tags: ["management"] }],
  ["vhosts", "vhosts/shop", {}, { description: "changed" }],
  ["permissions", "permissions/%2F/ann", FULL_RIGHTS, { ...FULL_RIGHTS, read: "" }],
  [
    "topic-permissions",
    "topic-permissions/%2F/ann",
    { exchange: "e", write: "", read: "" },
    { exchange: "e", write: "a", read: "" },
  ],
  [
    "policies",
    "policies/%2F/cap",
    { pattern: "a", definition: { expires: 9 } },
    { pattern: "b", definition: { expires: 9 } },
  ],
  [
    "operator-policies",
    "operator-policies/%2F/cap",
    { pattern: "a", definition: { expires: 9 } },
    { pattern: "b", definition: { expires: 9 } },
  ],
] as const)("%s are overwritten only as the caller has seen them", async ([list, path, first, second], { api }) => {
  await api("PUT users/ann", { password: "x", tags: [] });
  const etags = async () => (await api(`GET ${list}?etags=true`)).body.map(({ etag }) => etag);
  const others = await etags();
  const create = () => api(`PUT ${path}`, first, { "if-none-match": "*" });
  expect(await statuses(create(), create())).toEqual([201, 412]);

  const seen = { "if-match": (await etags()).find((etag) => !others.includes(etag)) };
  expect(await statuses(api(`PUT ${path}`, second, seen), api(`PUT ${path}`, second, seen))).toEqual([204, 412]);
  expect((await api(`DELETE ${path}`, undefined, seen)).body.reason).toBe("it has been changed meanwhile");
  await api(`DELETE ${path}`);
  expect((await api(`PUT ${path}`, first, seen)).body.reason).toBe("it has been deleted meanwhile");
  expect((await api(`GET ${path}`)).status).toBe(404);
});

test("of two administrators who step down at once, one stays", async ({ broker, api }) => {
  await api("PUT users/ann", { password: "x", tags: ["administrator"] });
  await api("PUT users/no-password", { tags: ["administrator"] });
  const replies = [
    api("DELETE users/guest?careful=true"),
    apiAt(broker.httpUrl!, "ann:x")("PUT users/ann?careful=true", { password: "x", tags: [] }),
  ];
  expect(await statuses(...replies)).toEqual([204, 400]);
});

test("a preview changes nothing, and foretells what then happens", async ({ api, client }) => {
  const durable = (table: object) => ({ durable: true, arguments: table });
  await api("PUT queues/%2F/q.own", durable({ "x-overflow": "reject-publish" }));
  await api("PUT queues/%2F/q.quorum", durable({ "x-queue-type": "quorum" }));
  for (const name of ["q.plain", "q.taken", "other"]) await api(`PUT queues/%2F/${name}`, durable({}));
  await api("PUT exchanges/%2F/q.events", { type: "topic" });
  await api("PUT policies/%2F/first", { pattern: "taken", priority: 9, definition: { "max-length": 50 } });
  await api("PUT policies/%2F/cap", { pattern: "other", definition: { "max-length": 50 } });
  for (const name of ["q.own", "q.plain", "q.quorum"])
    await Promise.all(Array.from({ length: 5 }, () => client.publish("", name, "ten bytes.")));
  const queues = async () => (await api("GET queues?columns=name,policy,messages")).body;
  const before = await queues();

  const policy = { pattern: "^q", definition: { "max-length-bytes": 20, "queue-mode": "lazy" } };
  const { body } = await api("POST policies/%2F/preview", { name: "cap", policy });
  expect(body).toMatchObject({ governed_count: 3, endangered_count: 1, messages_dropped: 3 });
  expect(body.items).toMatchObject([
    { name: "q.plain", outcome: "joins", warnings: ["the new limit drops 3 messages"] },
    { name: "other", outcome: "leaves", settings: [{ key: "max-length", before: 50, after: null }] },
    { name: "q.events", outcome: "joins", settings: [] },
    { name: "q.own", outcome: "joins", messages_dropped: 0 },
    { name: "q.quorum", outcome: "passes_over" },
    { name: "q.taken", outcome: "outranked", policy_after: "first" },
  ]);
  const imported = await api("POST definitions/%2F?dry_run=true&warnings=true", {
    policies: [{ name: "cap", ...policy }],
  });
  expect(imported.body.warnings).toEqual(["queue 'q.plain' in vhost '/': the new limit drops 3 messages"]);
  expect(await queues()).toEqual(before);

  await api("PUT policies/%2F/cap", policy);
  const foretold = before.map(({ name, messages }) => {
    const effect = body.items.find((item) => item.name === name);
    return { name, policy: effect.policy_after, messages: messages - effect.messages_dropped };
  });
  await expect.poll(queues).toEqual(foretold);
});

test("an import warns of a lock-out, and asks where one vhost's export is to go", async ({ api }) => {
  const { body } = await api("POST definitions?dry_run=true&warnings=true", { users: [{ name: "guest", tags: [] }] });
  expect(body.warnings).toEqual([
    "it removes the password of 'guest', as whom you are logged in",
    "it takes away your tag administrator",
    "it leaves no administrator who can log in with a password",
  ]);
  await api("PUT queues/%2F/orders", {});
  expect((await api("POST definitions", (await api("GET definitions/%2F")).body)).body.problems).toEqual([
    expect.stringContaining("say which to import it into"),
  ]);
});

test("a preview counts what a lower age or size takes from a stream", async ({ api, client }) => {
  await api("PUT queues/%2F/log", { durable: true, arguments: { "x-queue-type": "stream" } });
  await Promise.all(Array.from({ length: 4 }, () => client.publish("", "log", "event")));
  const droppedBy = async (definition: object) =>
    (
      await api("POST policies/%2F/preview", {
        name: "age",
        policy: { pattern: "log", definition },
      })
    ).body.messages_dropped;
  await expect.poll(() => droppedBy({ "max-age": "1s" }), { timeout: 10_000 }).toBe(4);
  expect(await droppedBy({ "max-age": "1D" })).toBe(0);

  const half = { "max-length-bytes": (await api("GET queues/%2F/log")).body.message_bytes / 2 };
  expect(await droppedBy(half)).toBe(2);
  await api("PUT policies/%2F/size", { pattern: "log", definition: half });
  await expect.poll(async () => (await api("GET queues/%2F/log")).body.messages, { timeout: 10_000 }).toBe(2);
});
