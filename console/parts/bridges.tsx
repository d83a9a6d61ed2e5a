import { Field, type FormValues } from "./fields.tsx";
import { Badge } from "./page.tsx";

// What the pages of shovels and of federation share.

const TONES = { running: "good", starting: "warning", blocked: "warning", terminated: "bad", error: "bad" } as const;
const ADDRESS = /^(amqps?:\/\/)([^@\s]*)$/i;

type State = keyof typeof TONES;

export function BridgeState({ state }: { state: State }) {
  return <Badge tone={TONES[state]}>{TONES[state] === "bad" ? "failed" : state}</Badge>;
}

/** Why some do not run, which is too long for a cell. */
export function Reasons({ of }: { of: readonly { label: string; state: State; reason: string | undefined }[] }) {
  const troubled = of.filter(({ state, reason }) => state !== "running" && reason);
  if (troubled.length === 0) return null;
  return (
    <ul class="card lines" aria-label="Reasons">
      {troubled.map(({ label, state, reason }) => (
        <li>
          <BridgeState state={state} /> <b>{label}</b>: {reason}
        </li>
      ))}
    </ul>
  );
}

/** The parts of a URI. The password has a field of its own, so that it is never on the screen. */
export function BrokerFields({ name, label }: { name: string; label: string }) {
  return (
    <>
      <Field label={`${label} address`} name={name} placeholder="amqps://host:5671/vhost" required />
      <div class="row">
        <Field label={`${label} user`} name={`${name}-user`} />
        <Field label={`${label} password`} name={`${name}-password`} type="password" autocomplete="new-password" />
      </div>
    </>
  );
}

export function readUri(entries: FormValues, name: string): string {
  const [, scheme, rest] = ADDRESS.exec(entries.text(name).trim()) ?? [];
  if (!scheme)
    throw new Error("An address looks like amqp://host:5672/vhost. The user and password go in their fields.");
  const [user, password] = ["user", "password"].map((part) => encodeURIComponent(entries.text(`${name}-${part}`)));
  if (password && !user) throw new Error("A password needs a user.");
  return `${scheme}${user && `${user}:${password}@`}${rest}`;
}
