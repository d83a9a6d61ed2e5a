import type {
  BindingJson,
  ExchangeJson,
  ExplanationJson,
  PolicyJson,
  QueueJson,
} from "../src/gateways/http/answers.ts";
import { asText, exchangeLabel, pairs } from "./format.ts";

export interface Box {
  readonly id: string;
  readonly kind: "exchange" | "queue";
  readonly name: string;
  /** Unset for an exchange that something names but nobody has declared. */
  readonly thing?: ExchangeJson | QueueJson;
}

export interface Arrow {
  readonly id: string;
  readonly kind: "binding" | "alternate" | "dead-letter";
  readonly from: string;
  readonly to: string;
  readonly labels: string[];
}

export interface Graph {
  readonly boxes: readonly Box[];
  readonly arrows: readonly Arrow[];
}

export interface Topology {
  readonly exchanges: readonly ExchangeJson[];
  readonly queues: readonly QueueJson[];
  readonly bindings: readonly BindingJson[];
  readonly policies: readonly PolicyJson[];
}

const boxId = (kind: Box["kind"], name: string): string => `${kind} ${name}`;
const arrowId = (kind: Arrow["kind"], from: string, to: string): string => JSON.stringify([kind, from, to]);

/** The ids of the boxes and arrows that a traced message passes. */
export function tracedIds({ queues, unmatched }: ExplanationJson): Set<string> {
  const passed = queues
    .flatMap(({ path }) => path)
    .flatMap((hop) => {
      const [from, to] = [boxId("exchange", hop.source), boxId(hop.destination_type, hop.destination)];
      return [from, to, arrowId(hop.via === "alternate-exchange" ? "alternate" : "binding", from, to)];
    });
  return new Set([...passed, ...unmatched.map(({ exchange }) => boxId("exchange", exchange))]);
}

/** Leaves out unused built-in exchanges and the default exchange's bindings, unless the traced message passes them. */
export function buildGraph({ exchanges, queues, bindings, policies }: Topology, traced: ReadonlySet<string>): Graph {
  const boxes = new Map<string, Box>();
  const arrows = new Map<string, Arrow>();
  const box = (kind: Box["kind"], name: string, thing?: Box["thing"]): string => {
    const id = boxId(kind, name);
    if (!boxes.has(id)) boxes.set(id, { id, kind, name, thing });
    return id;
  };
  const arrow = (kind: Arrow["kind"], from: string, to: string, label: string): void => {
    const id = arrowId(kind, from, to);
    if (!arrows.has(id)) arrows.set(id, { id, kind, from, to, labels: [] });
    if (label) arrows.get(id)!.labels.push(label);
  };
  for (const exchange of exchanges) box("exchange", exchange.name, exchange);
  for (const queue of queues) box("queue", queue.name, queue);

  for (const binding of bindings) {
    const [from, to] = [box("exchange", binding.source), box(binding.destination_type, binding.destination)];
    const isShown = binding.source !== "" || traced.has(arrowId("binding", from, to));
    if (isShown) arrow("binding", from, to, binding.routing_key || pairs(binding.arguments));
  }
  for (const { name, policy, arguments: table } of exchanges) {
    const alternate =
      table["alternate-exchange"] ?? policies.find((each) => each.name === policy)?.definition["alternate-exchange"];
    if (alternate !== undefined)
      arrow("alternate", box("exchange", name), box("exchange", asText(alternate)), "unmatched");
  }
  for (const queue of queues) {
    const exchange = queue.effective_settings["dead-letter-exchange"]?.value;
    const key = queue.effective_settings["dead-letter-routing-key"]?.value;
    if (typeof exchange !== "string") continue;
    const isStraight = exchange === "" && typeof key === "string";
    arrow(
      "dead-letter",
      box("queue", queue.name),
      isStraight ? box("queue", key) : box("exchange", exchange),
      "dead letters",
    );
  }

  const used = new Set([...traced, ...[...arrows.values()].flatMap(({ from, to }) => [from, to])]);
  const isShown = ({ id, kind, name }: Box): boolean => used.has(id) || kind === "queue" || !/^(?:amq\.|$)/.test(name);
  return { boxes: [...boxes.values()].filter(isShown), arrows: [...arrows.values()] };
}

/** Keeps up to `limit` boxes: first the traced ones, then those with `search` in their name, then their neighbours. */
export function narrow(
  { boxes, arrows }: Graph,
  search: string,
  traced: ReadonlySet<string>,
  limit: number,
): Graph & { hidden: number } {
  const matches = ({ name }: Box): boolean => exchangeLabel(name).toLowerCase().includes(search.toLowerCase());
  const found = new Set(boxes.filter(matches).map(({ id }) => id));
  const near = arrows.filter(({ from, to }) => found.has(from) || found.has(to)).flatMap(({ from, to }) => [from, to]);
  const tracedBoxIds = boxes.map(({ id }) => id).filter((id) => traced.has(id));
  // Without a search every box matches, so connected ones go first: they say more than queues that stand alone.
  const wanted = [...new Set([...tracedBoxIds, ...(search ? [...found, ...near] : [...near, ...found])])];
  const kept = new Set(wanted.slice(0, limit));
  return {
    boxes: boxes.filter(({ id }) => kept.has(id)),
    arrows: arrows.filter(({ from, to }) => kept.has(from) && kept.has(to)),
    hidden: wanted.length - kept.size,
  };
}
