import * as v from "valibot";
import { Access } from "../../../access/access.ts";
import { explain, type Hop } from "../../../management/browsing/explanation.ts";
import { exactTableSchema, shortText } from "../../../management/definitions/schemas.ts";
import { tableToExactJson } from "../../../protocols/amqp091/field-value.ts";
import { Message } from "../../../queue/message.ts";
import { checkPublish, takeExtraKeys } from "../../../session/publisher.ts";
import type { Binding } from "../../../vhost/exchange.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import type { Drop } from "../../../vhost/recent-drops.ts";
import type { ArrivalJson, DropJson, ExplanationJson, HopJson, StepJson } from "../answers.ts";
import { propertiesFromJson, propertiesSchema } from "../message-properties.ts";
import type { Observation } from "../observation/observer.ts";
import { route } from "../route.ts";
import { mapInSlices } from "../slices.ts";
import { exchangeName } from "./exchanges.ts";

const SHOWN_BINDINGS = 20;

export const TRACING_ROUTES = [
  route({
    method: "POST",
    paths: ["exchanges/:vhost/:name/explain"],
    role: "management",
    summary: "Say where a message would go, and why, without publishing it",
    body: v.strictObject({
      routing_key: v.optional(shortText, ""),
      headers: v.optional(exactTableSchema),
      properties: propertiesSchema,
    }),
    async handle(call): Promise<ExplanationJson> {
      const { vhost, requester, body, clock } = call;
      const message = new Message();
      const headers = { ...body.properties.headers, ...body.headers };
      message.setProperties(propertiesFromJson({ ...body.properties, headers }));
      takeExtraKeys(message);
      const keys = [body.routing_key, ...message.extraKeys()];
      const exchange = checkPublish(vhost, requester.enter(vhost), exchangeName(call), keys);
      const { queues, unmatched } = explain(vhost, exchange, keys, message);
      const names = queues.map(({ name }) => name);
      const observationsOf = await call.clusterObserver.observeByName("queue", { vhost: vhost.name, names });
      return {
        routed: queues.length > 0,
        blocked: vhost.context.flow.reason ?? null,
        queues: await mapInSlices(clock, queues, ({ name, path }) => ({
          name,
          outcome: arrivalAt(vhost.findQueue(name), observationsOf(vhost.name, name)),
          path: path.map(showHop),
        })),
        unmatched: await mapInSlices(clock, unmatched, ({ exchange: { name, definition, outgoing }, reason }) => ({
          exchange: name,
          type: definition.type,
          reason,
          binding_count: outgoing.size,
          bindings: firstOf(outgoing).map((binding) => showStep(binding.destination, binding)),
        })),
        reason: queues.length > 0 ? null : (unmatched.at(-1)?.reason ?? "the bindings that match lead to no queue"),
      };
    },
  }),
  route({
    method: "GET",
    paths: ["drops", "drops/:vhost"],
    role: "management",
    summary: "List the messages that were lately dropped, and why",
    isList: true,
    async handle({ browser, requester, vhosts }): Promise<DropJson[]> {
      const rights = new Map(vhosts.map((vhost) => [vhost.name, new Access(requester.user, vhost)]));
      return (await browser.listDrops([...rights.keys()]))
        .filter((drop) => maySeeDrop(rights.get(drop.vhost)!, drop))
        .sort((left, right) => right.lastAt - left.lastAt)
        .map(({ routingKey, firstAt, lastAt, messageIds, ...rest }) => ({
          ...rest,
          routing_key: routingKey,
          message_ids: messageIds,
          first_at: firstAt,
          last_at: lastAt,
        }));
    },
  }),
];

/** There is no `queue` for a target of another kind, such as an MQTT client. */
function arrivalAt(queue: HostedQueue | undefined, observations: readonly Observation<"queue">[]): ArrivalJson {
  if (!queue) return "arrives";
  const counts = observations.find(({ details }) => details !== null)?.details;
  if (!counts) return "down";
  const { maxLength, maxLengthBytes, overflow } = queue.settings;
  // A stream's limits say how much it retains, and it is never full.
  if (queue.isStream || (counts.ready < maxLength && counts.readyBytes < maxLengthBytes)) return "arrives";
  return overflow === "drop-head" ? "displaces" : "refused";
}

function maySeeDrop(access: Access, { queue, exchange }: Pick<Drop, "queue" | "exchange">): boolean {
  if (queue !== null) return access.allows("read", "queue", queue);
  if (exchange === null) return access.mayEnter;
  return (["read", "write"] as const).some((right) => access.allows(right, "exchange", exchange));
}

function firstOf(bindings: Iterable<Binding>): Binding[] {
  const first: Binding[] = [];
  for (const binding of bindings) if (first.push(binding) === SHOWN_BINDINGS) break;
  return first;
}

function showHop({ via, source, destination, binding }: Hop): HopJson {
  return { via, source: source.name, ...showStep(destination, binding) };
}

function showStep({ name, kind }: Hop["destination"], binding: Binding | undefined): StepJson {
  return {
    destination: name,
    destination_type: kind,
    routing_key: binding?.routingKey ?? null,
    arguments: binding ? tableToExactJson(binding.arguments) : {},
  };
}
