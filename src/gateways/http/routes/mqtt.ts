import { isUtf8 } from "node:buffer";
import { isTopicFilter } from "../../../protocols/mqtt/topics.ts";
import type { RetainedJson, RetainedPayloadJson } from "../answers.ts";
import { badRequest, found } from "../errors.ts";
import { LazyList } from "../listing.ts";
import { type ApiCall, audit, route } from "../route.ts";
import { hubOf } from "./mqtt-sessions.ts";

const SLICE_TOPICS = 2000;
const PAYLOAD_BYTES = 50_000;
const PARAMETERS = { filter: "An MQTT topic filter, such as `sensors/%23`" };

export const MQTT_ROUTES = [
  route({
    method: "GET",
    paths: ["mqtt/retained/:vhost"],
    role: "management",
    summary: "List the retained messages of MQTT",
    parameters: PARAMETERS,
    isList: true,
    async handle(call) {
      const { store, topics: all } = await findRetained(call, call.query.get("filter") ?? "#", "read");
      const things = all.map((name) => ({ name }));
      return new LazyList(things, async (chosen): Promise<RetainedJson[]> => {
        const summaries = [];
        for (const topics of slicesOf(chosen.map(({ name }) => name)))
          summaries.push(...(await store.ask("describe", { topics })));
        return summaries.map(({ topic, qos, bytes, storedAt, expiresAt = null }) => {
          return { topic, qos, bytes, stored_at: storedAt, expires_at: expiresAt };
        });
      });
    },
  }),
  route({
    method: "GET",
    paths: ["mqtt/retained/:vhost/payload"],
    role: "management",
    summary: `Show the first ${PAYLOAD_BYTES} bytes of a retained message of MQTT`,
    parameters: { topic: "Its topic" },
    async handle(call): Promise<RetainedPayloadJson> {
      const wanted = call.query.get("topic") ?? "";
      const { store, topics } = await findRetained(call, wanted, "read");
      const { messages } = await store.ask("read", { topics: [found(topics.find((topic) => topic === wanted))] });
      const payload = Buffer.from(found(messages[0]).payload, "base64");
      const isText = isUtf8(payload);
      return {
        payload: payload.toString(isText ? "utf8" : "base64", 0, PAYLOAD_BYTES),
        payload_encoding: isText ? "string" : "base64",
        payload_bytes: payload.length,
      };
    },
  }),
  route({
    method: "DELETE",
    paths: ["mqtt/retained/:vhost"],
    role: "management",
    summary: "Delete the retained messages of MQTT that match a filter",
    parameters: PARAMETERS,
    status: 200,
    async handle(call) {
      const filter = call.query.get("filter") ?? "";
      const { store, topics: all } = await findRetained(call, filter, "write");
      const empty = { qos: 0, retain: true, properties: "", payload: "" } as const;
      for (const topics of slicesOf(all))
        await Promise.all(topics.map((topic) => store.ask("retain", { message: { ...empty, topic } })));
      const deleted = all.length;
      audit(call, "mqtt.retained.deleted", { vhost: call.vhost.name, filter, messages: deleted });
      return { deleted };
    },
  }),
];

/** The topics that match, and that the user could read or write as an MQTT client. */
async function findRetained(call: ApiCall, filter: string, right: "read" | "write") {
  const { requester, vhost } = call;
  if (!isTopicFilter(filter)) throw badRequest("'filter' must be an MQTT topic filter, such as sensors/%23");
  const { store, keys, options } = await hubOf(call);
  const access = requester.enter(vhost);
  const exchange = vhost.requireExchange(options.exchange);
  access.check(right, "exchange", exchange.name);
  const all = store.exists ? await store.ask("match", { filter }) : [];
  const topics = all.filter((topic) => access.allowsTopic(right, exchange, keys.wholeKeyOf(topic)));
  return { store, topics };
}

function slicesOf(topics: readonly string[]): string[][] {
  return Array.from({ length: Math.ceil(topics.length / SLICE_TOPICS) }, (_, index) =>
    topics.slice(index * SLICE_TOPICS, (index + 1) * SLICE_TOPICS),
  );
}
