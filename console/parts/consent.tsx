import type { ComponentChildren } from "preact";

/** A box that must be ticked before its form can be sent. It is cleared whenever `to` changes. */
export function Consent({ to = "", children }: { to?: string; children: ComponentChildren }) {
  return (
    <label class="check consent">
      <input key={to} type="checkbox" name="consent" value={to} required />
      {children}
    </label>
  );
}
