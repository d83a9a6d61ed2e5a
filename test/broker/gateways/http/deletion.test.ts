import { expect } from "vitest";
import { test } from "../../../support/http.ts";

test("a queue's deletion names the queues whose dead letters can reach it, and no others", async ({ api }) => {
  await api("PUT exchanges/%2F/dlx", { type: "direct" });
  await api("PUT exchanges/%2F/front", { type: "topic", arguments: { "alternate-exchange": "dlx" } });
  const sources = {
    dead: [],
    straight: ["", "dead"],
    astray: ["", "other"],
    keyed: ["dlx", "failed"],
    miskeyed: ["dlx", "other"],
    diverted: ["front", "failed"],
    failed: ["dlx"],
    unrelated: ["dlx"],
    anyKey: ["dlx"],
    byPolicy: [],
  };
  for (const [name, [exchange, key]] of Object.entries(sources)) {
    await api(`PUT queues/%2F/${name}`, {
      arguments: { "x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key },
    });
  }
  const definition = { "dead-letter-exchange": "dlx", "dead-letter-routing-key": "failed" };
  await api("PUT policies/%2F/p", { pattern: "^byPolicy$", definition });
  await api("POST bindings/%2F/e/dlx/q/dead", { routing_key: "failed" });
  await api("POST bindings/%2F/e/amq.topic/q/anyKey", { routing_key: "#" });

  expect((await api("GET queues/%2F/dead/deletion")).body).toMatchObject({
    bindings: 1,
    dead_lettering_queues: ["anyKey", "byPolicy", "diverted", "failed", "keyed", "straight"],
  });
  expect((await api("GET exchanges/%2F/dlx/deletion")).body).toEqual({
    removed: [{ kind: "exchange", name: "dlx" }],
    bindings: 1,
    dead_lettering_queues: ["anyKey", "byPolicy", "failed", "keyed", "miskeyed", "unrelated"],
    alternate_of: ["front"],
  });
});

test("a deletion names the auto-delete exchanges that go with it, and their waiting messages", async ({ api }) => {
  const delayed = { type: "x-delayed-message", arguments: { "x-delayed-type": "fanout" } };
  await api("PUT exchanges/%2F/later", { ...delayed, auto_delete: true });
  for (const name of ["near", "shared"]) await api(`PUT exchanges/%2F/${name}`, { auto_delete: true });
  for (const name of ["q", "other"]) await api(`PUT queues/%2F/${name}`, {});
  for (const pair of ["later/e/near", "near/q/q", "shared/q/q", "shared/q/other"])
    await api(`POST bindings/%2F/e/${pair}`, {});
  const properties = { headers: { "x-delay": 600_000 } };
  await api("POST exchanges/%2F/later/publish", { routing_key: "", payload: "", properties });

  const exchanges = [{ name: "near" }, { name: "later", messages: { delayed: 1 } }];
  expect((await api("GET bindings/%2F/e/near/q/q/~/deletion")).body).toMatchObject({ removed: exchanges, bindings: 2 });
  expect((await api("GET queues/%2F/q/deletion")).body).toMatchObject({
    removed: [{ name: "q" }, ...exchanges],
    bindings: 3,
  });
  await api("DELETE queues/%2F/q");
  const names = (await api("GET exchanges")).body.map(({ name }) => name);
  expect(names.filter((name) => /^[lns]/.test(name))).toEqual(["shared"]);
});
