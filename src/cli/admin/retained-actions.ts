import type { RetainedJson } from "../../gateways/http/answers.ts";
import { path } from "./api.ts";
import type { Action } from "./invocation.ts";
import { table } from "./tables.ts";

export const RETAINED_ACTIONS = {
  "retained list": async ({ api, vhost }, filter = "#") => {
    const json = await api.get<RetainedJson[]>(resourceOf(vhost, filter));
    const rows = json.map((each) => ({
      ...each,
      stored_at: new Date(each.stored_at).toISOString(),
      expires_at: each.expires_at === null ? undefined : new Date(each.expires_at).toISOString(),
    }));
    return { ...table(rows, ["topic", "qos", "bytes", "stored_at", "expires_at"]), json };
  },
  "retained delete": async ({ api, vhost }, filter) => {
    const json = await api.send<{ deleted: number }>("DELETE", resourceOf(vhost, filter));
    return { json, text: `deleted: ${json.deleted}\n` };
  },
} satisfies Record<string, Action>;

function resourceOf(vhost: string, filter: string): string {
  return `${path`mqtt/retained/${vhost}`}?filter=${encodeURIComponent(filter)}`;
}
