import { type Signal, signal } from "@preact/signals";
import { useState } from "preact/hooks";
import type { JsonTable, QueueChangeJson, QueueJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { sentence } from "../format.ts";
import { Consent } from "../parts/consent.tsx";
import type { Question } from "../parts/dialog.tsx";
import { Choice } from "../parts/fields.tsx";
import { QueueSettings, readQueueSettings, type SettingsUse } from "../parts/queue-settings.tsx";

const CONVERTIBLE_TYPES = ["classic", "quorum"];

/** A change that the broker has warned of. Agreeing to it does not cover another. */
type Warned = Signal<{ change: string; warnings: readonly string[] } | undefined>;

export function changingQueue({ vhost, name, type, arguments: table }: QueueJson): Question {
  const { "x-queue-type": _, ...before } = table;
  const warned: Warned = signal(undefined);
  return {
    title: `Change queue ${name}`,
    verb: "Change",
    body: <ChangeFields type={type} before={before} warned={warned} />,
    async run(entries) {
      const newType = entries.text("type") || type;
      const edits = difference(before, readQueueSettings(entries, newType as SettingsUse));
      if (newType === type && Object.keys(edits).length === 0) throw new Error("Nothing is different.");
      const body = { type: newType === type ? undefined : newType, arguments: edits };
      const patch = (query: string) => request<QueueChangeJson>("PATCH", path`queues/${vhost}/${name}` + query, body);
      const change = JSON.stringify(body);
      const isAgreed = entries.text("consent") === change;
      const { warnings } = await patch("?dry_run=true");
      warned.value = warnings.length > 0 ? { change, warnings } : undefined;
      if (warnings.length > 0 && !isAgreed) throw new Error("Nothing has been changed yet.");
      const { notes, converting } = await patch(`?confirm=${isAgreed}`);
      const conversion = converting ? ["its copies are still being converted"] : [];
      return [`Changed queue ${name}.`, ...[...conversion, ...notes].map(sentence)].join("\n");
    },
  };
}

function ChangeFields({ type, before, warned }: { type: string; before: JsonTable; warned: Warned }) {
  const [use, setUse] = useState(type);
  return (
    <>
      <p class="quiet">Its messages and consumers stay. Clients that declare it as it was are still accepted.</p>
      <fieldset class="spaced" onInput={() => (warned.value = undefined)}>
        {CONVERTIBLE_TYPES.includes(type) && (
          <Choice label="Type" name="type" options={CONVERTIBLE_TYPES} initial={type} onChoose={setUse} />
        )}
        <QueueSettings use={use as SettingsUse} initial={before} />
      </fieldset>
      {warned.value && (
        <div class="warnings" role="group" aria-label="Warnings">
          {warned.value.warnings.map((warning) => (
            <p>{sentence(warning)}</p>
          ))}
          <Consent to={warned.value.change}>Change it all the same</Consent>
        </div>
      )}
    </>
  );
}

/** Only what was edited is sent, so that somebody else's change meanwhile stays. `null` removes an argument. */
function difference(before: JsonTable, after: JsonTable): JsonTable {
  const names = Object.keys({ ...before, ...after });
  const edited = names.filter((name) => JSON.stringify(before[name]) !== JSON.stringify(after[name]));
  return Object.fromEntries(edited.map((name) => [name, after[name] ?? null]));
}
