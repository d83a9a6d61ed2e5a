import type { IncomingMessage, ServerResponse } from "node:http";
import type * as v from "valibot";
import type { Bridges } from "../../bridges/bridges.ts";
import type { Catalog, Change } from "../../catalog/catalog.ts";
import type { Definition } from "../../catalog/definitions.ts";
import type { Administration } from "../../management/administration.ts";
import type { Backups } from "../../management/backup/backups.ts";
import type { Browser } from "../../management/browsing/browser.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { Broker } from "../../session/broker.ts";
import type { EventFields } from "../../vhost/events.ts";
import { Topology } from "../../vhost/topology.ts";
import type { VirtualHost } from "../../vhost/virtual-host.ts";
import { found } from "./errors.ts";
import type { ClusterObserver } from "./observation/cluster-observer.ts";
import type { RequestInput } from "./request-input.ts";
import type { HttpOptions } from "./options.ts";
import { checkPreconditions } from "./preconditions.ts";
import type { Requester, Role } from "./requester.ts";

/** One request, after its user has been authorised and its body checked. */
export interface ApiCall<Body = unknown> {
  readonly broker: Broker;
  readonly browser: Browser;
  readonly bridges: Bridges;
  readonly backups: Backups;
  readonly catalog: Catalog;
  readonly clock: Clock;
  readonly options: HttpOptions;
  readonly clusterObserver: ClusterObserver;
  /** Set in a cluster. */
  readonly administration: Administration | undefined;
  readonly requester: Requester;
  readonly request: IncomingMessage;
  /** For a route whose body is not JSON. */
  readonly input: RequestInput;
  readonly response: ServerResponse;
  readonly query: URLSearchParams;
  readonly body: Body;
  /** The vhost in the path, which the user may access. Set only for a path that has one. */
  readonly vhost: VirtualHost;
  /** The vhost in the path, or else all that the user may access, sorted by name. */
  readonly vhosts: readonly VirtualHost[];
  /** Whether a query parameter is `true`. */
  readonly flag: (name: string) => boolean;
  /** A part of the path. */
  readonly part: (name: string) => string;
  /** For a part that only some of the route's paths have. */
  readonly optionalPart: (name: string) => string | undefined;
}

/** A `Response` is sent as it is. An array or `LazyList` is sorted and paged, and `columns` trims it or an object. */
export type Answer = Response | object;

export interface Route<Body = unknown> {
  readonly method: "GET" | "PUT" | "POST" | "PATCH" | "DELETE";
  /** Under `/api/`. A part named `:vhost` is looked up, and checked against the user's rights. */
  readonly paths: readonly string[];
  readonly role: Role;
  readonly summary: string;
  readonly body?: v.GenericSchema<unknown, Body>;
  readonly maxBodyBytes?: number;
  /** Whether an empty body is an error. By default it counts as an empty object. */
  readonly refusesEmptyBody?: boolean;
  /** Whether the body may also come as the field `file` of a form, as `curl -F` sends it. */
  readonly takesUpload?: boolean;
  /** Query parameters of its own, with what they mean. */
  readonly parameters?: Readonly<Record<string, string>>;
  /** The refusal for a vhost that does not exist, if it is not 404. */
  readonly missingVhost?: () => Error;
  /**
   * The audit log's name for a successful request, which it records with the parts of the path. A change of definitions
   * needs none, if it is made with `Catalog.changeAs`.
   */
  readonly event?: string;
  readonly isList?: boolean;
  /** The status of success, unless that is the method's usual one. */
  readonly status?: number;
  handle(call: ApiCall<Body>): Answer | Promise<Answer>;
}

/** What the OpenAPI description tells of a route. One without a role needs no login. */
export type RouteDescription = Omit<Route, "role" | "handle"> & { readonly role?: Role };

/** Does nothing at run time. It makes the compiler infer the type of the handler's body from the schema. */
export function route<Body>(definition: Route<Body>): Route {
  return definition;
}

export function done(status: 201 | 204 = 204, headers: Record<string, string> = {}): Response {
  return new Response(null, { status, headers });
}

export function stored(isNew: boolean): Response {
  return done(isNew ? 201 : 204);
}

export async function remove(
  { catalog, requester, request }: ApiCall,
  find: (change: Change) => Definition | undefined,
): Promise<Response> {
  await catalog.changeAs(requester.actor, (change) => {
    const current = found(find(change));
    checkPreconditions(request, current);
    change.remove(current);
  });
  return done();
}

export function topologyOf({ requester, vhost }: ApiCall): Topology {
  return new Topology(vhost, requester.enter(vhost), requester);
}

export function audit({ broker, requester }: ApiCall, event: string, fields: EventFields): void {
  broker.context.events.record(event, fields, requester.actor);
}

export function byName<Item extends { readonly name: string }>(items: Iterable<Item>): Item[] {
  return [...items].sort(compareNames);
}

export function compareNames(left: { readonly name: string }, right: { readonly name: string }): number {
  return left.name < right.name ? -1 : Number(left.name > right.name);
}
