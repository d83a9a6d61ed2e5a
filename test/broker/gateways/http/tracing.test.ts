import { expect } from "vitest";
import { eventually } from "../../../support/client.ts";
import { test } from "../../../support/http.ts";

test("explain gives the path that a publish then takes, and publishes nothing", async ({ api, client }) => {
  const { channel } = client;
  await channel.assertExchange("shop", "direct", { alternateExchange: "amq.fanout" });
  await channel.bindExchange("shop", "amq.topic", "order.*");
  await channel.bindExchange("amq.topic", "amq.fanout", "");
  await client.declareBound("refunds", "shop", "order.refund");
  await client.declareBound("rest", "amq.fanout");
  expect((await api("POST exchanges/%2F/amq.topic/explain", { routing_key: "order.new" })).body).toMatchObject({
    routed: true,
    reason: null,
    queues: [
      {
        name: "rest",
        path: [
          { via: "binding", source: "amq.topic", destination: "shop", routing_key: "order.*" },
          { via: "alternate-exchange", source: "shop", destination: "amq.fanout", routing_key: null },
          { via: "binding", source: "amq.fanout", destination: "rest", destination_type: "queue" },
        ],
      },
    ],
    unmatched: [{ exchange: "shop", binding_count: 1, bindings: [{ routing_key: "order.refund" }] }],
  });
  expect(await client.count("rest")).toBe(0);
  await client.publish("amq.topic", "order.new", "a");
  expect([await client.count("rest"), await client.count("refunds")]).toEqual([1, 0]);
});

test("explain reads headers, and says why nothing matched", async ({ api, client }) => {
  await client.declareBound("q", "amq.headers", "", { size: 3 });
  await client.channel.assertExchange("lonely", "topic", { alternateExchange: "none" });
  const verdict = async (exchange: string, request: object) => {
    const { queues, reason } = (await api(`POST exchanges/%2F/${exchange}/explain`, request)).body;
    return reason ?? queues.map(({ name, path }) => `${name} by ${path.map(({ via }) => via)}`).join();
  };
  expect(await verdict("amq.headers", { headers: { size: 3 } })).toBe("q by binding");
  expect(await verdict("amq.headers", { headers: { size: 4 } })).toContain("matches the headers");
  expect(await verdict("amq.default", { routing_key: "q" })).toBe("q by default");
  expect(await verdict("amq.default", { routing_key: "x", headers: { BCC: ["q"] } })).toBe("q by default");
  expect(await verdict("amq.default", { routing_key: "x" })).toBe("there is no queue named 'x'");
  expect(await verdict("lonely", {})).toBe(
    "exchange 'lonely' has no bindings, and its alternate exchange 'none' does not exist",
  );
  expect(await verdict("none", {})).toBe("no exchange 'none' in vhost '/'");
});

test("drops have their reason, exchange and key, and a returned message is none", async ({ api, client }) => {
  await client.declareBound("q", "amq.fanout");
  for (const key of ["typo", "other", "typo"]) await client.publish("amq.direct", key, "");
  await client.publish("amq.direct", "returned", "", { mandatory: true });
  for (const key of ["bad", "evil"]) await client.publish("amq.fanout", key, "");
  await client.take("q");
  client.channel.nack(await client.take("q"), true, false);
  await client.publish("amq.fanout", "late", "", { expiration: "0" });
  await eventually(async () => {
    const drops = (await api("GET drops/%2F?sort=routing_key")).body;
    expect(drops.map((drop) => [drop.reason, drop.queue, drop.exchange, drop.routing_key, drop.count])).toEqual([
      ["rejected", "q", "amq.fanout", "bad", 1],
      ["rejected", "q", "amq.fanout", "evil", 1],
      ["expired", "q", "amq.fanout", "late", 1],
      ["unroutable", null, "amq.direct", "other", 1],
      ["unroutable", null, "amq.direct", "typo", 2],
    ]);
  });
});

test("a flood of different keys leaves the list of drops short", async ({ api, client }) => {
  await Promise.all(Array.from({ length: 3000 }, (_, index) => client.publish("amq.direct", `key-${index}`, "")));
  const drops = (await api("GET drops")).body;
  expect(drops.length).toBeLessThanOrEqual(200);
  expect(drops).toContainEqual(expect.objectContaining({ exchange: "amq.direct", count: 1 }));
});
