import type { HttpBindings } from "@hono/node-server";
import type { Hono } from "hono";
import type { Broker } from "../../session/broker.ts";
import { FENCED_REASON } from "../../vhost/fence.ts";

/** For load balancers and orchestrators, which cannot log in: whether the node runs, and whether to send it clients. */
export function addProbes(app: Hono<{ Bindings: HttpBindings }>, { context }: Broker): void {
  app.get("/healthz", () => Response.json({ status: "ok" }));
  app.get("/readyz", () =>
    context.fence.isRaised
      ? Response.json({ status: "failed", reason: FENCED_REASON }, { status: 503 })
      : Response.json({ status: "ok" }),
  );
}
