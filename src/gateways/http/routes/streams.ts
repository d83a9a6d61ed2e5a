import * as v from "valibot";
import { BrokerError } from "../../../runtime/broker-error.ts";
import { lagOf } from "../../../stream/requests.ts";
import type { HostedQueue } from "../../../vhost/hosted-queue.ts";
import { argumentsOf, findStream } from "../../stream/streams.ts";
import {
  checkPartitionCount,
  createSuperStream,
  deleteSuperStream,
  isSuperStream,
  partitionsOf,
} from "../../stream/super-streams.ts";
import type { StreamConsumerJson, SuperStreamJson } from "../answers.ts";
import { badRequest, found } from "../errors.ts";
import { historyParameters, wantedHistory } from "../figures.ts";
import type { StreamLinksDetails } from "../observation/stream-links.ts";
import { type ApiCall, byName, done, route, topologyOf } from "../route.ts";
import { findOwn, observeOwn, show, showAll } from "./connections.ts";

/** How long a list waits for a stream's leader. */
const REPORT_MILLISECONDS = 2000;

export const STREAM_ROUTES = [
  route({
    method: "GET",
    paths: ["stream/connections", "stream/connections/:vhost"],
    role: "management",
    summary: "List the connections of the stream protocol. Without the monitoring tag, only one's own",
    isList: true,
    handle: async (call) =>
      showAll((await observeOwn(call, "connection")).filter(({ details }) => details.protocol === "stream")),
  }),
  route({
    method: "GET",
    paths: ["stream/connections/:vhost/:name"],
    role: "management",
    summary: "Show a connection of the stream protocol",
    parameters: historyParameters("data_rates"),
    async handle(call) {
      const history = wantedHistory(call);
      return show(await findConnection(call, history), history);
    },
  }),
  route({
    method: "GET",
    paths: [
      "stream/publishers",
      "stream/publishers/:vhost",
      "stream/publishers/:vhost/:stream",
      "stream/connections/:vhost/:name/publishers",
    ],
    role: "management",
    summary: "List the publishers of the stream protocol",
    isList: true,
    async handle(call) {
      const name = call.optionalPart("stream");
      if (name !== undefined) found(findStream(call.vhost, name));
      const publishers = (await observeLinks(call)).flatMap((links) => links.publishers);
      return publishers.filter(({ queue }) => (name ?? queue.name) === queue.name);
    },
  }),
  route({
    method: "GET",
    paths: ["stream/consumers", "stream/consumers/:vhost", "stream/connections/:vhost/:name/consumers"],
    role: "management",
    summary: "List the consumers of the stream protocol, with their offsets and lag",
    isList: true,
    handle: async (call) =>
      addLag(
        call,
        (await observeLinks(call)).flatMap((links) => links.consumers),
      ),
  }),
  route({
    method: "GET",
    paths: ["stream/:vhost/:name/tracking"],
    role: "management",
    summary: "Show a stream's stored offsets, and the last publishing id of each named publisher",
    async handle({ vhost, part }) {
      const { offsets, sequences } = await found(findStream(vhost, part("name"))).handle.ask({ kind: "tracking" });
      // Written by hand, since the numbers have 64 bits.
      const toJson = (numbers: Record<string, string>): string =>
        `{${Object.entries(numbers)
          .map(([name, digits]) => `${JSON.stringify(name)}:${digits}`)
          .join()}}`;
      const headers = { "content-type": "application/json" };
      return new Response(`{"offsets":${toJson(offsets)},"writers":${toJson(sequences)}}`, { headers });
    },
  }),
  route({
    method: "GET",
    paths: ["stream/super-streams", "stream/super-streams/:vhost"],
    role: "management",
    summary: "List super streams, with their partitions",
    isList: true,
    handle: ({ vhosts }): SuperStreamJson[] =>
      vhosts.flatMap((vhost) =>
        byName([...vhost.exchanges.values()].filter(isSuperStream)).map(({ name }) => ({
          vhost: vhost.name,
          name,
          partitions: partitionsOf(vhost, name).map(({ stream }) => stream),
        })),
      ),
  }),
  route({
    method: "DELETE",
    paths: ["stream/super-streams/:vhost/:name"],
    role: "management",
    summary: "Delete a super stream, with its partitions and their messages",
    async handle(call) {
      const { vhost, requester } = call;
      const exchange = found(vhost.exchanges.get(call.part("name")));
      if (!isSuperStream(exchange))
        throw badRequest(`${vhost.describe("exchange", exchange.name)} is not a super stream`);
      await deleteSuperStream({ vhost, access: requester.enter(vhost), topology: topologyOf(call) }, exchange.name);
      return done();
    },
  }),
  route({
    method: "PUT",
    paths: ["stream/super-streams/:vhost/:name"],
    role: "management",
    summary: "Make a super stream, with a number of partitions or with binding keys that commas separate",
    body: v.object({
      partitions: v.optional(v.pipe(v.union([v.number(), v.string()]), v.transform(Number), v.integer())),
      "binding-keys": v.optional(v.string()),
      arguments: v.optional(v.record(v.string(), v.union([v.string(), v.number()])), {}),
    }),
    async handle(call) {
      const { vhost, requester, body } = call;
      const name = call.part("name");
      if ((body.partitions === undefined) === (body["binding-keys"] === undefined))
        throw badRequest("give either 'partitions' or 'binding-keys'");
      checkPartitionCount(vhost, body.partitions ?? 1);
      const keys =
        body["binding-keys"]?.split(",").map((key) => key.trim()) ??
        Array.from({ length: body.partitions! }, (_, index) => String(index));
      const partitions = keys.map((bindingKey) => ({ stream: `${name}-${bindingKey}`, bindingKey }));
      const properties = new Map([["queue-leader-locator", "balanced"]]);
      for (const [key, value] of Object.entries(body.arguments)) properties.set(key.replace(/^x-/, ""), String(value));
      const user = { vhost, access: requester.enter(vhost), topology: topologyOf(call) };
      if (await createSuperStream(user, name, partitions, argumentsOf(properties))) return done();
      throw badRequest(`${vhost.describe("exchange", name)} exists already`);
    },
  }),
];

async function findConnection(call: ApiCall, history?: ReturnType<typeof wantedHistory>) {
  const connection = await findOwn(call, "connection", history);
  return found(
    connection.vhost === call.vhost.name && connection.details.protocol === "stream" ? connection : undefined,
  );
}

/** Those of the connection in the path, or else of all that the user may see. */
async function observeLinks(call: ApiCall): Promise<StreamLinksDetails[]> {
  const { clusterObserver, requester, optionalPart } = call;
  const names = optionalPart("name") === undefined ? undefined : [(await findConnection(call)).name];
  const all = await clusterObserver.observe("streamLinks", { vhost: optionalPart("vhost"), names });
  return all
    .map(({ details }) => details)
    .filter(({ user }) => requester.is("monitoring") || user === requester.user.name);
}

/** Each stream is asked once. */
function addLag(call: ApiCall, consumers: StreamLinksDetails["consumers"]): Promise<StreamConsumerJson[]> {
  const lags = new Map<HostedQueue, ReturnType<typeof lagsOf>>();
  return Promise.all(
    consumers.map(async ({ readerId, ...consumer }) => {
      const stream = call.broker.findVhost(consumer.queue.vhost)?.findQueue(consumer.queue.name);
      if (readerId === undefined || !stream) return { ...consumer, offset_lag: 0 };
      if (!lags.has(stream)) lags.set(stream, lagsOf(call, stream));
      return { ...consumer, offset_lag: (await lags.get(stream))?.get(readerId) ?? null };
    }),
  );
}

/** By reader. Resolves to nothing if the leader does not answer in time. */
function lagsOf({ clock }: ApiCall, stream: HostedQueue): Promise<Map<string, number> | undefined> {
  return new Promise((resolve, reject) => {
    const deadline = clock.after(REPORT_MILLISECONDS, () => resolve(undefined));
    void stream.handle
      .ask({ kind: "report" })
      .then(
        (report) => resolve(new Map(report.readers.map((reader) => [reader.id, lagOf(report, reader)]))),
        (error: unknown) => (error instanceof BrokerError ? resolve(undefined) : reject(error)),
      )
      .finally(() => deadline.cancel());
  });
}
