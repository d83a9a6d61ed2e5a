import type { Actor } from "../../catalog/attribution.ts";
import { type Definition, keyOf, type QueueDefinition } from "../../catalog/definitions.ts";
import { hiddenQueueFor } from "../../catalog/hidden-queue.ts";
import type { AppliedPolicies } from "../../catalog/policies.ts";
import { MAX_OPERATIONS } from "../../catalog/store.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { yieldTurn } from "../../runtime/clock.ts";
import type { Broker } from "../../session/broker.ts";
import { isObject, isOfOneVhost, whyNotDefinitions } from "./document.ts";
import { Draft, missing, type Review } from "./draft.ts";
import { previewPolicies } from "./policy-preview.ts";
import { shorten } from "./schemas.ts";
import { noteUnknown, type Section, SECTIONS } from "./sections.ts";
import { defaultsFor } from "./vhost-defaults.ts";

/** A step reads up to three definitions besides its vhost, and etcd limits reads as it does writes. */
const BATCH_SIZE = MAX_OPERATIONS / 3 - 2;

export interface ImportOptions {
  /** Puts the parameters, policies, exchanges, queues and bindings in this vhost, whichever one they name. */
  readonly vhost?: string | undefined;
  readonly actor?: Actor | undefined;
  /** Changes nothing. */
  readonly dryRun?: boolean | undefined;
  /** Leaves out the entries that are refused, and imports the rest. */
  readonly skipsUnsupported?: boolean | undefined;
  readonly listsPolicies?: boolean | undefined;
  /** Called while the import is checked, and again inside each change that stores a part of it. */
  readonly review?: Review | undefined;
}

export interface ImportResult {
  /** `subject` reads like `queue 'orders' in vhost '/'`. */
  readonly changes: { readonly action: "create" | "update"; readonly subject: string }[];
  /** What the definitions hold that Leveret does not act on. */
  readonly notices: string[];
  /** The entries that were left out, by their place in their section. Each has a notice too. */
  readonly skipped: { readonly section: string; readonly index: number; readonly problem: string }[];
  /** With `listsPolicies`: for each queue, in the order of the file, what its policies will set. */
  policies?: AppliedPolicies["settings"][];
}

/** Checking stops here, so that a wrong file is refused quickly whatever its size. */
const MAX_PROBLEMS = 100;

/** Definitions that are wrong, or that conflict with what the broker has. */
export class DefinitionsError extends BrokerError {
  readonly problems: readonly string[];

  constructor(problems: readonly string[]) {
    super("precondition-failed", problems.join("\n"));
    this.problems = problems;
  }
}

interface Step {
  readonly section: Section;
  readonly place: { readonly section: string; readonly index: number };
  readonly entry: Readonly<Record<string, unknown>>;
  /** How much it adds to a catalog change. Set by `planSteps`. */
  readonly bytes?: number;
}

/** The top-level keys with which an export describes itself. They are ignored without a notice. */
// oxfmt-ignore
const HEADINGS = [
  "rabbit_version", "rabbitmq_version", "product_name", "product_version", "rabbitmq_definition_format",
  "original_cluster_name", "original_vhost_name", "explanation", "description", "metadata", "limits",
  "default_queue_type",
];

/**
 * Merges definitions in RabbitMQ's format into the broker's. Throws `DefinitionsError`, having changed nothing, if any
 * entry is wrong. An import that is interrupted, by a crash or by a client's conflicting declare, can be repeated.
 */
export async function importDefinitions(
  broker: Broker,
  json: unknown,
  { vhost, dryRun, skipsUnsupported = false, listsPolicies, actor, review }: ImportOptions = {},
): Promise<ImportResult> {
  if (vhost !== undefined && !broker.findVhost(vhost)) throw new BrokerError("not-found", `no vhost '${vhost}'`);
  const mistake = whyNotDefinitions(json);
  if (mistake) throw new DefinitionsError([mistake]);
  if (vhost === undefined && !skipsUnsupported && isOfOneVhost(json as Step["entry"]))
    throw new DefinitionsError(["the file names no vhost, as in an export of one vhost: say which to import it into"]);
  const result: ImportResult = { changes: [], notices: [], skipped: [] };
  const problems: string[] = [];
  const pending = new Map<string, Definition>();
  const asked = stepsOf(json as Step["entry"], vhost, result.notices, problems);
  const steps = await planSteps(broker, withVhostDefaults(broker, asked), {
    result,
    problems,
    pending,
    skipsUnsupported,
    review,
  });
  if (problems.length > 0) throw new DefinitionsError(problems);
  if (listsPolicies) {
    const { queues = [] } = json as { queues?: Step["entry"][] };
    const named = queues.map((queue) => ({ vhost: String(vhost ?? queue.vhost), name: String(queue.name) }));
    result.policies = await previewPolicies(broker.context, pending, named);
  }
  // A shovel starts at once, and would declare a queue that is not there yet as a classic one.
  const isShovel = ({ entry }: Step): number => Number(entry.component === "shovel");
  if (!dryRun)
    await apply(
      broker,
      steps.toSorted((left, right) => isShovel(left) - isShovel(right)),
      { actor, review },
    );
  return result;
}

function* stepsOf(
  json: Step["entry"],
  vhost: string | undefined,
  notices: string[],
  problems: string[],
): Generator<Step> {
  const notice = (text: string): void => void notices.push(text);
  noteUnknown("section", Object.keys(json), [...Object.keys(SECTIONS), ...HEADINGS], { notice });
  for (const [name, section] of Object.entries(SECTIONS)) {
    const entries = json[name] ?? [];
    if (!Array.isArray(entries) || !entries.every(isObject)) problems.push(`'${name}' must be a list of objects`);
    else if (vhost === undefined || section.isInVhost) {
      for (const [index, entry] of entries.entries())
        yield {
          section,
          place: { section: name, index },
          entry: vhost === undefined ? entry : Object.assign({}, entry, { vhost }),
        };
    } else if (entries.length > 0) notice(`'${name}' is left out of an import into one vhost`);
  }
}

/** Follows each new vhost with what the configuration gives it. The file's own entries come later, and so prevail. */
function* withVhostDefaults({ context }: Broker, steps: Iterable<Step>): Generator<Step> {
  const users = new Set<unknown>();
  const userExists = (name: string): boolean => users.has(name) || context.catalog.get("user", name) !== undefined;
  for (const step of steps) {
    const { name, limits } = step.entry;
    if (step.section === SECTIONS.users) users.add(name);
    yield step;
    if (step.section !== SECTIONS.vhosts || typeof name !== "string" || context.catalog.get("vhost", name)) continue;
    for (const [section, entry] of defaultsFor(context, name, userExists)) {
      if (section === "users") users.add(entry.name);
      const isOverridden = entry.component === "vhost-limits" && Object.keys(limits ?? {}).length > 0;
      if (!isOverridden) yield { section: SECTIONS[section], place: step.place, entry };
    }
  }
}

interface Planning {
  readonly result: ImportResult;
  readonly problems: string[];
  /** The definitions that the import will store, by key. */
  readonly pending: Map<string, Definition>;
  readonly skipsUnsupported: boolean;
  readonly review: Review | undefined;
}

/** Plays every step against a draft of the catalog. Returns those that change something. */
async function planSteps(
  broker: Broker,
  steps: Iterable<Step>,
  { result, problems, pending, skipsUnsupported, review }: Planning,
): Promise<Step[]> {
  const { context } = broker;
  const { catalog } = context;
  const queueCounts = new Map<string, number>();
  const checkQueueLimit = (draft: Draft, vhostName: string): void => {
    const { maxQueues = Infinity } = draft.require("vhost", vhostName);
    const count = (queueCounts.get(vhostName) ?? broker.findVhost(vhostName)?.queues.size ?? 0) + 1;
    queueCounts.set(vhostName, count);
    if (count > maxQueues) throw new BrokerError("precondition-failed", `the vhost's limit is ${maxQueues} queues`);
  };

  const needed: Step[] = [];
  for await (const batch of inBatches(broker, steps)) {
    // This change writes nothing, so it cannot conflict and be run twice.
    await catalog.change((change) => {
      const draft = new Draft(change, pending, context.settings, review);
      for (const step of batch) {
        const notice = (text: string): void => void result.notices.push(`${describe(step)}: ${text}`);
        const skip = (reason: string): void => {
          notice(`left out: ${reason}`);
          result.skipped.push({ ...step.place, problem: `${describe(step)}: ${reason}` });
        };
        let definition: Definition | undefined;
        try {
          definition = step.section.plan(step.entry, { draft, context, notice, skip });
          const action = definition && draft.put(definition);
          if (!definition || !action) continue;
          if (definition.kind === "queue") checkQueueLimit(draft, step.entry.vhost as string);
          needed.push({ ...step, bytes: measure(definition, catalog.maxChangeBytes) });
          result.changes.push({ action, subject: describe(step) });
        } catch (error) {
          // A user without a topic permission may use every routing key, so leaving one out would widen access.
          const widensAccess =
            step.section === SECTIONS.topic_permissions && (error as BrokerError).kind !== "not-found";
          if (skipsUnsupported && error instanceof BrokerError && !widensAccess) {
            if (definition) pending.delete(keyOf(definition));
            skip(error.message);
            continue;
          }
          if (problems.push(problemOf(step, error)) < MAX_PROBLEMS) continue;
          throw new DefinitionsError([...problems, `checking stopped after ${problems.length} problems`]);
        }
      }
    });
  }
  return needed;
}

/** Throws `BrokerError` if the definition is too large even for a change of its own. */
function measure(definition: Definition, maxBytes: number): number {
  // The key is sent twice: in a condition, and with the value.
  const bytes = 2 * Buffer.byteLength(keyOf(definition)) + Buffer.byteLength(JSON.stringify(definition));
  if (bytes <= maxBytes) return bytes;
  throw new BrokerError(
    "precondition-failed",
    `it takes ${bytes} bytes, and etcd has room for ${maxBytes} in one change`,
  );
}

/** Each step is planned afresh, since clients carry on meanwhile. */
async function apply(broker: Broker, steps: readonly Step[], { actor, review }: ImportOptions): Promise<void> {
  const { context } = broker;
  const { catalog } = context;
  for await (const batch of inBatches(broker, steps)) {
    await catalog.changeAs(actor, (change) => {
      const pending = new Map<string, Definition>();
      const draft = new Draft(change, pending, context.settings, review);
      const placed: string[] = [];
      for (const step of batch) {
        try {
          const definition = step.section.plan(step.entry, { draft, context, notice: () => {}, skip: () => {} });
          if (definition) draft.put(definition.kind === "queue" ? place(broker, step, definition, placed) : definition);
          const hiddenQueue = definition?.kind === "exchange" ? hiddenQueueFor(definition) : undefined;
          if (hiddenQueue) draft.put(place(broker, step, hiddenQueue, placed));
        } catch (error) {
          const cause = "the import stopped part of the way, and can be repeated";
          throw new DefinitionsError([cause, problemOf(step, error)]);
        }
      }
      for (const definition of pending.values()) change.put(definition);
    });
  }
  await Promise.all(broker.vhosts.map((vhost) => vhost.policiesApplied));
}

function place(broker: Broker, { entry }: Step, definition: QueueDefinition, placed: string[]): QueueDefinition {
  const vhost = broker.findVhost(entry.vhost as string) ?? missing("vhost", entry.vhost as string);
  const queue = vhost.place(definition, placed);
  if (queue.node !== undefined) placed.push(queue.node);
  return queue;
}

/**
 * Splits the steps into batches, and yields to other clients between them. Exchanges and queues each begin a new batch,
 * because choosing a queue's node needs its vhost and policies to be committed.
 */
async function* inBatches(broker: Broker, steps: Iterable<Step>): AsyncGenerator<Step[]> {
  const batch: Step[] = [];
  // The other half is for the keys that the steps read, and for what placing adds.
  const maxBytes = broker.context.catalog.maxChangeBytes / 2;
  for (const step of steps) {
    const isPlaced = step.section === SECTIONS.queues || step.section === SECTIONS.exchanges;
    if (isPlaced && batch.length > 0 && batch.at(-1)!.section !== step.section) yield batch.splice(0);
    const bytes = batch.reduce((sum, each) => sum + (each.bytes ?? 0), step.bytes ?? 0);
    if (batch.length > 0 && bytes > maxBytes) yield batch.splice(0);
    if (batch.push(step) < BATCH_SIZE) continue;
    yield batch.splice(0);
    await yieldTurn(broker.context.turn.clock);
  }
  yield batch;
}

function problemOf(step: Step, error: unknown): string {
  if (!(error instanceof BrokerError)) throw error;
  return `${describe(step)}: ${error.message}`;
}

/** The entry may not have been validated yet. */
function describe({ section, entry }: Step): string {
  const part = (prefix: string, key: string): string =>
    typeof entry[key] === "string" ? ` ${prefix}'${shorten(entry[key])}'` : "";
  const noun = typeof entry.component === "string" ? `${shorten(entry.component)} ${section.noun}` : section.noun;
  const ends = `${part("from ", "source")}${part("to ", "destination")}${part("with key ", "routing_key")}`;
  return `${noun}${part("", "name")}${part("of ", "user")}${part("on ", "exchange")}${ends}${part("in vhost ", "vhost")}`;
}
