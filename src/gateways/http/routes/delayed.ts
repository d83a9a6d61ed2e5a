import * as v from "valibot";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import { badRequest, found } from "../errors.ts";
import { type ApiCall, route } from "../route.ts";
import {
  choosesSome,
  deleteSchema,
  jobRoutes,
  PAGE_PARAMETERS,
  readingRoutes,
  showPage,
  startJob,
} from "./browsing.ts";
import { exchangeName, findExchange } from "./exchanges.ts";

const BASE = "exchanges/:vhost/:name";

export const DELAYED_ROUTES = [
  route({
    method: "GET",
    paths: [`${BASE}/messages`],
    role: "management",
    summary: "Look at the messages that wait in a delayed exchange",
    parameters: {
      state: "`delayed` (the default), or `held` for those that are due and not passed on",
      ...PAGE_PARAMETERS,
    },
    handle: (call) => showPage(call, hiddenQueueOf(call), "delayed"),
  }),
  route({
    method: "POST",
    paths: [`${BASE}/messages/delete`],
    role: "management",
    summary: "Cancel chosen messages of a delayed exchange",
    body: v.strictObject({ ...deleteSchema.entries, state: v.optional(v.picklist(["delayed", "held"]), "delayed") }),
    handle: (call) => startJob(call, hiddenQueueOf(call), chosen(call.body)),
  }),
  route({
    method: "POST",
    paths: [`${BASE}/messages/release`],
    role: "management",
    summary: "Route chosen messages of a delayed exchange now",
    body: v.omit(deleteSchema, ["state"]),
    handle(call) {
      const access = call.requester.enter(call.vhost);
      access.check("write", "exchange", exchangeName(call));
      access.checkEveryTopic("write", findExchange(call));
      return startJob(call, hiddenQueueOf(call), { ...chosen(call.body), state: "delayed", isRelease: true });
    },
  }),
  ...readingRoutes(BASE, hiddenQueueOf, "delayed"),
  ...jobRoutes(BASE, hiddenQueueOf),
];

/**
 * Takes read permission on the exchange and all its topics, since such a user could bind to it and get the messages.
 */
function hiddenQueueOf(call: ApiCall): HostedQueue {
  const access = call.requester.enter(call.vhost);
  access.check("read", "exchange", exchangeName(call));
  const exchange = findExchange(call);
  access.checkEveryTopic("read", exchange);
  if (!exchange.hiddenQueue) throw badRequest(`exchange '${exchange.name}' is not of type 'x-delayed-message'`);
  return found(call.vhost.queueById(exchange.hiddenQueue.definition.id));
}

function chosen<Body extends Parameters<typeof choosesSome>[0]>(body: Body): Body {
  if (choosesSome(body)) return body;
  throw badRequest("choose the messages with 'ids' or 'filter'. A filter on the header 'x-delay' matches all of them");
}
