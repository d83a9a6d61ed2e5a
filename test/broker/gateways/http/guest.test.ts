import { getRequestListener } from "@hono/node-server";
import { expect, onTestFinished, test, vi } from "vitest";
import { startBroker } from "../../../../src/index.ts";
import { apiAt } from "../../../support/http.ts";

test("the API answers inside a program whose own Hono server has replaced the global Response", async () => {
  const original = Response;
  getRequestListener(() => new Response());
  expect(Response).not.toBe(original);
  const complaints = vi.spyOn(console, "error");
  const broker = await startBroker({ httpPort: 0 });
  onTestFinished(() => broker.close());
  const api = apiAt(broker.httpUrl!);
  expect((await api("GET whoami")).body).toMatchObject({ name: "guest" });
  expect((await api("HEAD whoami")).status).toBe(200);
  expect((await api("GET queues")).body).toEqual([]);
  expect(complaints).not.toHaveBeenCalled();
});
