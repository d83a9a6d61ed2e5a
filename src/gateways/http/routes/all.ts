import { PROVIDER_LOGIN_ROUTES } from "../provider-login.ts";
import type { Route } from "../route.ts";
import { BACKUP_ROUTES } from "./backup.ts";
import { BINDING_ROUTES } from "./bindings.ts";
import { BRIDGE_ROUTES } from "./bridges.ts";
import { BROWSING_ROUTES } from "./browsing.ts";
import { CLUSTER_ROUTES } from "./cluster.ts";
import { CONNECTION_ROUTES } from "./connections.ts";
import { DEFINITION_ROUTES } from "./definitions.ts";
import { DELAYED_ROUTES } from "./delayed.ts";
import { EVENT_ROUTES } from "./events.ts";
import { EXCHANGE_ROUTES } from "./exchanges.ts";
import { FEATURE_ROUTES } from "./features.ts";
import { FIND_ROUTES } from "./find.ts";
import { HEALTH_ROUTES } from "./health.ts";
import { LIMIT_ROUTES } from "./limits.ts";
import { MESSAGE_ROUTES } from "./messages.ts";
import { MQTT_ROUTES } from "./mqtt.ts";
import { MQTT_SESSION_ROUTES } from "./mqtt-sessions.ts";
import { OVERVIEW_ROUTES } from "./overview.ts";
import { PARAMETER_ROUTES } from "./parameters.ts";
import { PERMISSION_ROUTES } from "./permissions.ts";
import { POLICY_ROUTES } from "./policies.ts";
import { QUEUE_CHANGE_ROUTES } from "./queue-changes.ts";
import { QUEUE_ROUTES } from "./queues.ts";
import { QUORUM_ROUTES } from "./quorum.ts";
import { STREAM_IMPORT_ROUTES } from "./stream-imports.ts";
import { STREAM_ROUTES } from "./streams.ts";
import { TAIL_ROUTES } from "./tail.ts";
import { TRACING_ROUTES } from "./tracing.ts";
import { USER_ROUTES } from "./users.ts";
import { VHOST_ROUTES } from "./vhosts.ts";

export function allRoutes(version: string, loginRoutes: readonly Route[]): readonly Route[] {
  const routes: readonly Route[] = [
    ...OVERVIEW_ROUTES,
    ...CONNECTION_ROUTES,
    ...EXCHANGE_ROUTES,
    ...QUEUE_ROUTES,
    ...QUEUE_CHANGE_ROUTES,
    ...BINDING_ROUTES,
    ...MESSAGE_ROUTES,
    ...BROWSING_ROUTES,
    ...DELAYED_ROUTES,
    ...MQTT_ROUTES,
    ...STREAM_ROUTES,
    ...STREAM_IMPORT_ROUTES,
    ...MQTT_SESSION_ROUTES,
    ...TRACING_ROUTES,
    ...FIND_ROUTES,
    ...TAIL_ROUTES,
    ...EVENT_ROUTES,
    ...VHOST_ROUTES,
    ...USER_ROUTES,
    ...loginRoutes,
    ...PERMISSION_ROUTES,
    ...LIMIT_ROUTES,
    ...POLICY_ROUTES,
    ...PARAMETER_ROUTES,
    ...BRIDGE_ROUTES,
    ...DEFINITION_ROUTES,
    ...BACKUP_ROUTES,
    ...CLUSTER_ROUTES,
    ...QUORUM_ROUTES,
    ...FEATURE_ROUTES,
    ...HEALTH_ROUTES,
    {
      method: "GET",
      paths: ["openapi.json"],
      role: "management",
      summary: "This description",
      handle: async () => (await import("../openapi.ts")).describeApi([...routes, ...PROVIDER_LOGIN_ROUTES], version),
    },
  ];
  return routes;
}
