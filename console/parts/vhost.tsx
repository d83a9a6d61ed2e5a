import { signal } from "@preact/signals";
import { path } from "../api.ts";
import { Choice } from "./fields.tsx";
import { useQuery } from "./links.tsx";
import type { Column } from "./table.tsx";

/** The vhosts that the user sees. */
export const vhostNames = signal<readonly string[]>([]);

export const VHOST_COLUMN: Column<{ vhost: string }> = { title: "Vhost", value: ({ vhost }) => vhost };

/** The end of a list's path: the vhost that is chosen, if one is. */
export function useScope(): string {
  const [{ vhost }] = useQuery();
  return vhost === undefined ? "" : path`/${vhost}`;
}

export function VhostField({ initial }: { initial?: string | undefined }) {
  const [{ vhost }] = useQuery();
  return <Choice label="Vhost" name="vhost" options={vhostNames.value} initial={initial ?? vhost} />;
}

export function VhostPicker({ only }: { only?: string }) {
  const [{ vhost }, change] = useQuery();
  return (
    <select
      aria-label="Vhost shown"
      value={only ?? vhost ?? ""}
      onInput={({ currentTarget }) => change({ vhost: currentTarget.value || undefined })}
    >
      {only === undefined && <option value="">All vhosts</option>}
      {vhostNames.value.map((name) => (
        <option key={name} value={name}>
          Vhost {name}
        </option>
      ))}
    </select>
  );
}
