import { signal } from "@preact/signals";
import { useLayoutEffect } from "preact/hooks";
import type { TroubleJson } from "../../src/gateways/http/answers.ts";
import { lostSince } from "../contact.ts";
import { timeOfDay } from "../format.ts";
import { type Live, useLive } from "../live.ts";
import { href } from "./links.tsx";

interface Wording {
  readonly tone: "bad" | "warning";
  readonly label: string;
  /** It follows the node's name. */
  readonly state: string;
  readonly advice: string;
}

// oxfmt-ignore
export const TROUBLES: Record<TroubleJson["kind"], Wording> = {
  down: { tone: "bad", label: "down", state: "cannot be reached", advice: "Its clients and its counts are left out. Check its process and its network." },
  memory: { tone: "bad", label: "memory alarm", state: "is short of memory", advice: "Publishers wait on every node until it has more." },
  disk: { tone: "bad", label: "disk alarm", state: "is short of disk space", advice: "Publishers wait on every node until it has more." },
  journal: { tone: "bad", label: "disk fault", state: "cannot write to its disk", advice: "Publishers wait on every node. Its log says why." },
  fenced: { tone: "bad", label: "fenced", state: "is out of touch with etcd", advice: "It may have missed a change, so it serves nobody." },
  no_etcd: { tone: "bad", label: "no etcd", state: "cannot reach etcd", advice: "Messages still flow, but nothing can be declared, changed or deleted." },
  unlinked: { tone: "warning", label: "unlinked", state: "cannot reach another running node", advice: "Check the network between them." },
  drained: { tone: "warning", label: "drained", state: "is drained", advice: "It is given no leaders, and is not ready for load balancers, until it is revived." },
};

/** The broker's latest word on its nodes. `Banner` keeps it up to date. */
export const troubles = signal<Live<readonly TroubleJson[]>>({});

export function describeTrouble({ kind, nodes }: TroubleJson): string {
  const { state } = TROUBLES[kind];
  return nodes.length === 1 ? `Node ${nodes[0]} ${state}.` : `Each of the nodes ${nodes.join(", ")} ${state}.`;
}

/** Says on every page, however far it is scrolled, what is wrong with the broker as a whole. */
export function Banner() {
  const live = useLive<TroubleJson[]>("health/troubles");
  useLayoutEffect(() => void (troubles.value = live), [live.data, live.error]);
  const { data = [], error } = live;
  const isGrave = lostSince.value !== undefined || error || data.some(({ kind }) => TROUBLES[kind].tone === "bad");
  return (
    <div class={`banner ${isGrave ? "bad" : "warning"}`} role="group" aria-label="Broker status" aria-live="polite">
      {lostSince.value !== undefined
        ? `The broker is not answering. What you see is from ${timeOfDay(lostSince.value)}; the console keeps trying.`
        : error
          ? `What you see may be out of date: ${error.message}`
          : data.length > 0 && (
              <>
                {data.map(describeTrouble).join(" ")} <a href={href("overview")}>What this means</a>
              </>
            )}
    </div>
  );
}
