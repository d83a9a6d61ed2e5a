import type { Named } from "../answers.ts";
import { found, notAuthorised } from "../errors.ts";
import { historyParameters, showMeasures, wantedHistory } from "../figures.ts";
import type { Item } from "../listing.ts";
import type { Details, Observation, Query } from "../observation/observer.ts";
import { type ApiCall, audit, byName, done, route } from "../route.ts";

type Owned = "connection" | "channel";

export const CONNECTION_ROUTES = [
  route({
    method: "GET",
    paths: ["connections", "vhosts/:vhost/connections", "connections/username/:user"],
    role: "management",
    summary: "List connections. Without the monitoring tag, only one's own",
    isList: true,
    handle: async (call) => showAll(await observeOwn(call, "connection")),
  }),
  route({
    method: "GET",
    paths: ["connections/:name"],
    role: "management",
    summary: "Show a connection",
    parameters: historyParameters("data_rates"),
    async handle(call) {
      const history = wantedHistory(call);
      return show(await findOwn(call, "connection", history), history);
    },
  }),
  route({
    method: "DELETE",
    paths: ["connections/:name"],
    role: "management",
    summary: "Close one's own connection, or any as an administrator. The header X-Reason is passed on to it",
    handle: async (call) => close(call, [await findOwn(call, "connection")]),
  }),
  route({
    method: "DELETE",
    paths: ["connections/username/:user"],
    role: "management",
    summary: "Close all of a user's connections",
    handle: async (call) => close(call, await observeOwn(call, "connection")),
  }),
  route({
    method: "GET",
    paths: ["channels", "vhosts/:vhost/channels"],
    role: "management",
    summary: "List channels. Without the monitoring tag, only one's own",
    isList: true,
    handle: async (call) => showAll(await observeOwn(call, "channel")),
  }),
  route({
    method: "GET",
    paths: ["connections/:name/channels", "connections/:name/sessions"],
    role: "management",
    summary: "List a connection's channels, which in AMQP 1.0 are its sessions, with their links",
    isList: true,
    async handle(call) {
      const { vhost, name } = await findOwn(call, "connection");
      const channels = await call.clusterObserver.observe("channel", { vhost });
      return showAll(channels.filter(({ details }) => details.connection_details.name === name));
    },
  }),
  route({
    method: "GET",
    paths: ["channels/:name"],
    role: "management",
    summary: "Show a channel and its consumers",
    parameters: historyParameters("msg_rates"),
    async handle(call) {
      const history = wantedHistory(call);
      const channel = await findOwn(call, "channel", history);
      const consumers = (await call.clusterObserver.observe("consumer", { vhost: channel.vhost })).map(
        ({ details }) => details,
      );
      const own = consumers.filter((consumer) => consumer.channel_details.name === channel.name);
      return { ...show(channel, history), consumer_details: own };
    },
  }),
  route({
    method: "GET",
    paths: ["consumers", "consumers/:vhost"],
    role: "management",
    summary: "List consumers",
    isList: true,
    async handle({ clusterObserver, vhosts, optionalPart }) {
      const seen = new Set(vhosts.map(({ name }) => name));
      const consumers = await clusterObserver.observe("consumer", { vhost: optionalPart("vhost") });
      return consumers.filter(({ vhost }) => seen.has(vhost)).map(({ details }) => details);
    },
  }),
];

export async function observeOwn<Of extends Owned>(call: ApiCall, subject: Of): Promise<Observation<Of>[]> {
  const user = call.optionalPart("user");
  if (user !== undefined) requireOwn(call, user);
  const owner = call.requester.is("monitoring") ? user : call.requester.user.name;
  const all = await call.clusterObserver.observe(subject, { vhost: call.optionalPart("vhost") });
  return all.filter(({ details }) => (owner ?? details.user) === details.user);
}

export async function findOwn<Of extends Owned>(
  call: ApiCall,
  subject: Of,
  history?: Query["history"],
): Promise<Observation<Of>> {
  const thing = found((await call.clusterObserver.observe(subject, { names: [call.part("name")], history }))[0]);
  requireOwn(call, thing.details.user);
  return thing;
}

function requireOwn({ requester, request }: ApiCall, owner: string): void {
  const mayTouchAny = requester.is(request.method === "DELETE" ? "administrator" : "monitoring");
  if (owner !== requester.user.name && !mayTouchAny) throw notAuthorised("User not authorised to access object");
}

async function close(call: ApiCall, connections: readonly Observation<Owned>[]): Promise<Response> {
  const { clusterObserver, request } = call;
  const reason = String(request.headers["x-reason"] ?? "Closed via management plugin");
  for (const observer of clusterObserver.observers()) {
    const names = connections.filter(({ node }) => node === observer.nodeName).map(({ name }) => name);
    if (names.length > 0) await observer.closeConnections(names, reason);
  }
  for (const { vhost, name, details } of connections)
    audit(call, "connection.forced", { vhost, name, user: details.user, reason });
  return done();
}

export function show(
  { node, vhost, name, details, measures }: Observation<Owned>,
  history?: Query["history"],
): Named & { node: string } & Details[Owned] {
  return { name, vhost, node, ...details, ...showMeasures(measures, history) };
}

export function showAll(things: readonly Observation<Owned>[]): Item[] {
  return byName(things).map((thing) => () => show(thing));
}
