import { newId } from "../../../catalog/definitions.ts";
import { MqttService } from "../../mqtt/service.ts";
import { endSession, listSessions } from "../../mqtt/session-list.ts";
import type { MqttSessionJson, MqttSessionListJson } from "../answers.ts";
import { found } from "../errors.ts";
import { MAX_PAGE_SIZE } from "../listing.ts";
import { sumOf } from "../observation/cluster-observer.ts";
import { type ApiCall, audit, done, route } from "../route.ts";
import { mapInSlices } from "../slices.ts";

const FILTERS_SHOWN = 100;

export const MQTT_SESSION_ROUTES = [
  route({
    method: "GET",
    paths: ["mqtt/sessions/:vhost"],
    role: "management",
    summary: `List up to ${MAX_PAGE_SIZE} sessions of MQTT. Without the monitoring tag, only one's own`,
    parameters: { client_id: "Only those whose client id contains this" },
    async handle(call): Promise<MqttSessionListJson> {
      const { vhost, requester, query, clusterObserver, clock } = call;
      const hub = await hubOf(call);
      const user = requester.is("monitoring") ? undefined : requester.user.name;
      const contains = query.get("client_id") ?? "";
      const { items, total } = await listSessions(hub, { contains, user, limit: MAX_PAGE_SIZE });
      const names = items.flatMap(({ clientId }) => hub.queues.ofSession(clientId).map(({ name }) => name));
      const observationsOf = await clusterObserver.observeByName("queue", {
        vhost: vhost.name,
        names: [...new Set(names)],
      });
      const countsOf = (name: string) => observationsOf(vhost.name, name).find(({ details }) => details)?.details;
      const shown = await mapInSlices(clock, items, (session): MqttSessionJson => {
        const { clientId, isPersistent } = session;
        const queues = isPersistent ? hub.queues.ofSession(clientId).map(({ name }) => name) : [];
        const bound = isPersistent ? hub.queues.subscriptionsOf(clientId).map(({ text }) => text) : [];
        const filters = [...new Set([...bound, ...session.filters])];
        const counts = queues.map(countsOf);
        const isCounted = isPersistent && counts.every(Boolean);
        return {
          client_id: clientId,
          user: session.user,
          persistent: isPersistent,
          node: session.node ?? null,
          disconnected_at: session.disconnectedAt ?? null,
          expires_at: session.expiresAt ?? null,
          subscriptions: filters.slice(0, FILTERS_SHOWN),
          subscription_count: filters.length,
          queues,
          messages: isCounted ? sumOf(counts, (each) => each!.ready + each!.unacked) : null,
        };
      });
      return { items: shown, filtered_count: total };
    },
  }),
  route({
    method: "DELETE",
    paths: ["mqtt/sessions/:vhost/:client_id"],
    role: "management",
    summary: "End one's own session of MQTT, or any as an administrator, with its subscriptions and messages",
    async handle(call) {
      const { vhost, requester } = call;
      const clientId = call.part("client_id");
      const hub = await hubOf(call);
      const user = requester.is("administrator") ? undefined : requester.user.name;
      found((await listSessions(hub, { contains: clientId, isExact: true, user, limit: 1 })).items[0]);
      for (const { name } of hub.queues.ofSession(clientId)) requester.enter(vhost).check("configure", "queue", name);
      await endSession(hub, clientId, newId(), requester.user.name);
      audit(call, "mqtt.session.ended", { vhost: vhost.name, client_id: clientId });
      return done();
    },
  }),
];

export async function hubOf({ broker, vhost }: ApiCall) {
  return (await found(MqttService.of(broker)).hub()).of(vhost);
}
