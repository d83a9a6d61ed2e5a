import type { PublishedJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { exchangeLabel, exchangePart } from "../format.ts";
import type { Question } from "../parts/dialog.tsx";
import { Check, Field, Pairs } from "../parts/fields.tsx";
import { readControls, time } from "../parts/setting-controls.tsx";

const DELAY = time("x-delay", "Delay");

export function publishing(vhost: string, exchange: string, { routingKey = "", isDelayed = false } = {}): Question {
  return {
    title: `Publish to exchange ${exchangeLabel(exchange)}`,
    verb: "Publish",
    body: (
      <>
        <div class="row">
          <Field label="Routing key" name="key" initial={routingKey} />
          <Field label="Content type" name="type" suggestions={["application/json", "text/plain"]} />
        </div>
        <label>
          Body
          <textarea name="body" rows={6} />
        </label>
        <Check label="The body is written in base64" name="base64" />
        <Check label="Persistent" name="persistent" initial />
        {isDelayed && DELAY.show({})}
        <Pairs label="Headers" />
      </>
    ),
    async run(entries) {
      const { routed, duplicate } = await request<PublishedJson>(
        "POST",
        path`exchanges/${vhost}/${exchangePart(exchange)}/publish`,
        {
          routing_key: entries.text("key"),
          payload: entries.text("body"),
          payload_encoding: entries.has("base64") ? "base64" : "string",
          properties: {
            content_type: entries.text("type") || undefined,
            delivery_mode: entries.has("persistent") ? 2 : 1,
            headers: readControls(entries, isDelayed ? [DELAY] : []),
          },
        },
      );
      if (!routed) throw new Error("No queue took the message. Trace its key under Topology to see why.");
      if (!duplicate) return "Published.";
      const places = duplicate.dropped_by.map(({ kind, name }) => `${kind} ${name}`).join(", ");
      if (duplicate.kept_elsewhere) return `Published, but dropped as a duplicate by ${places}.`;
      throw new Error(`It was dropped as a duplicate by ${places}. Give it another x-deduplication-header.`);
    },
  };
}
