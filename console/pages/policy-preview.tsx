import type { PolicyEffectJson, PolicyJson, PolicyPreviewJson } from "../../src/gateways/http/answers.ts";
import { path, request } from "../api.ts";
import { asText, count, counted } from "../format.ts";
import { useLoaded } from "../live.ts";
import { Consent } from "../parts/consent.tsx";
import type { FormValues } from "../parts/fields.tsx";
import { Badge } from "../parts/page.tsx";

export type PolicyBase = "policies" | "operator-policies";

/** A policy as it is to be. Null stands for its deletion. */
export interface Proposal {
  readonly base: PolicyBase;
  readonly vhost: string;
  readonly name: string;
  readonly policy: Omit<PolicyJson, "vhost" | "name"> | null;
}

function preview({ base, vhost, name, policy }: Proposal): Promise<PolicyPreviewJson> {
  return request("POST", path`${base}/${vhost}/preview`, { name, policy });
}

/** What the user consents to: this proposal, and that these queues lose messages. Their counts may go on changing. */
function stakesOf(proposal: Proposal, { items, endangered_count: endangered }: PolicyPreviewJson): string {
  return JSON.stringify([proposal, endangered, items.slice(0, endangered).map(({ name }) => name)]);
}

/** Asks afresh, since the form can be sent before its preview has caught up. */
export async function requireConsent(proposal: Proposal, entries: FormValues): Promise<void> {
  const fresh = await preview(proposal);
  if (fresh.endangered_count > 0 && entries.text("consent") !== stakesOf(proposal, fresh))
    throw new Error("Nothing was changed, because messages would be lost. See which, and tick the box to go ahead.");
}

export function PolicyPreview({ proposal }: { proposal: Proposal }) {
  const { data, error } = useLoaded(JSON.stringify(proposal), () => preview(proposal), true);
  if (error) return <PreviewNote>{error.message}</PreviewNote>;
  if (!data) return <PreviewNote>Asking the broker…</PreviewNote>;
  const { items, total_count: total, governed_count: governed, endangered_count: endangered } = data;
  const kinds = new Set(items.map(({ kind }) => kind));
  const noun = kinds.size === 1 ? items[0]!.kind : "name";
  const isKnown = items.every(({ messages_dropped: dropped }) => dropped !== null);
  return (
    <div class="policy-preview">
      <div class="effects" role="group" aria-label="Preview" tabIndex={0}>
        <b>
          {proposal.policy ? `It will govern ${counted(governed, noun)}` : `It now governs ${counted(total, noun)}`}
        </b>
        {items.map((effect) => (
          <Effect key={`${effect.kind} ${effect.name}`} effect={effect} />
        ))}
        {total > items.length && <p class="quiet">And {count(total - items.length)} more.</p>}
      </div>
      {endangered > 0 && (
        <Consent to={stakesOf(proposal, data)}>
          Go ahead, although {counted(endangered, "queue")} {isKnown ? "will lose" : "may lose more than"}{" "}
          {counted(data.messages_dropped, "message")}
        </Consent>
      )}
    </div>
  );
}

export function PreviewNote({ children }: { children: string }) {
  return (
    <div class="policy-preview">
      <div class="effects quiet" role="group" aria-label="Preview">
        {children}
      </div>
    </div>
  );
}

function Effect({ effect }: { effect: PolicyEffectJson }) {
  const { kind, name, outcome, settings, warnings } = effect;
  const shown = (value: unknown): string => (value === null ? "none" : asText(value) || "(default)");
  return (
    <div class={outcome === "outranked" || outcome === "passes_over" ? "quiet" : undefined}>
      <p>
        {name} {kind === "exchange" && <Badge>exchange</Badge>}
        <span class={outcome === "leaves" ? "moves" : "quiet"}>{describeOutcome(effect)}</span>
      </p>
      {effect.messages_dropped === null && <small class="loss">it does not answer, and may lose messages</small>}
      {warnings.map((warning) => (
        <small class="loss">{warning}</small>
      ))}
      {settings.map(({ key, before, after }) => (
        <small class="quiet">{`${key}: ${shown(before)} → ${shown(after)}`}</small>
      ))}
    </div>
  );
}

function describeOutcome({ outcome, type, policy_before: before, policy_after: after }: PolicyEffectJson): string {
  switch (outcome) {
    case "joins":
      return before === null ? "" : `leaves ${before}`;
    case "stays":
      return "";
    case "leaves":
      return after === null ? "is left without a policy" : `moves to ${after}`;
    case "outranked":
      return `is not governed: it stays ${after === null ? "without a policy" : `under ${after}`}`;
    case "passes_over":
      return `is not governed: ${type === "stream" ? "a stream" : `a ${type} queue`} passes over a policy with a setting that it lacks`;
  }
}
