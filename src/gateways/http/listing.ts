import type { Patterns } from "../../catalog/pattern.ts";
import { stringifyExactly } from "../../protocols/amqp091/exact-json.ts";
import { sendJson } from "./app.ts";
import { badRequest, HttpError } from "./errors.ts";
import type { ApiCall } from "./route.ts";
import { mapInSlices, SLICE_ITEMS, sortInSlices, streamInSlices } from "./slices.ts";

export const MAX_PAGE_SIZE = 500;
const MAX_COLUMNS = 200;
const MAX_DEPTH = 8;
const MAX_FILTER_LENGTH = 1000;

export const LIST_PARAMETERS = {
  name: "Only items whose name contains this, in any case",
  use_regex: "With `true`, `name` is a regular expression",
  sort: "The field to sort by. Dots lead into objects",
  sort_reverse: "With `true`, the order is reversed",
  page: "From 1. The answer is then an object with `items` and counts",
  page_size: `100 unless given, and at most ${MAX_PAGE_SIZE}`,
};

/** An item of a long list is a function that makes it, so that only a slice of them is ever in memory. */
export type Item = object | (() => object);

/** A list whose figures are costly to gather. It is filtered and paged by name first, and `show` gets only the rest. */
export class LazyList<Thing extends Item = Item> {
  readonly things: readonly Thing[];
  readonly show: (chosen: readonly Thing[]) => Promise<readonly Item[]>;

  constructor(things: readonly Thing[], show: LazyList<Thing>["show"]) {
    this.things = things;
    this.show = show;
  }
}

type Path = readonly string[];
/** The `columns` parameter as a tree: each field maps to its wanted subfields, or to undefined if all are wanted. */
type Columns = Map<string, Columns | undefined>;

export function send(call: ApiCall, answer: object): Promise<Response> | Response {
  if (answer instanceof LazyList) return sendList(call, answer);
  if (Array.isArray(answer)) return sendList(call, new LazyList(answer, unchanged));
  const shown = columnCutter(call.query)(answer);
  const isLong = Object.values(shown).some((value) => Array.isArray(value) && value.length > SLICE_ITEMS);
  return isLong ? streamJson(call, serialiseFields(shown)) : sendJson(call.response, shown);
}

const unchanged = (items: readonly Item[]): Promise<readonly Item[]> => Promise.resolve(items);

/** Filters, sorts, pages and sends a list, none of which holds up other clients for long. */
async function sendList(call: ApiCall, { things, show }: LazyList): Promise<Response> {
  const { query } = call;
  const cutColumns = columnCutter(query);
  const cut = (item: Item): object => cutColumns(materialise(item));
  const matching = await filter(call, things);
  const sortsByFigure = (query.get("sort") ?? "name") !== "name";
  const items = await sort(call, sortsByFigure ? await show(matching) : matching);
  const complete = sortsByFigure ? unchanged : show;
  if (!query.has("page")) {
    const all = await complete(items);
    return all.length > SLICE_ITEMS ? streamJson(call, serialise(all, cut)) : sendJson(call.response, all.map(cut));
  }

  const page = Number(query.get("page"));
  const size = Number(query.get("page_size") ?? 100);
  if (![page, size].every((number) => Number.isInteger(number) && number > 0) || size > MAX_PAGE_SIZE) {
    const reason = `page must be a whole number from 1, and page_size one from 1 to ${MAX_PAGE_SIZE}`;
    throw new HttpError(400, "invalid_pagination_parameters", reason);
  }
  const pageCount = Math.ceil(items.length / size);
  if (page > Math.max(pageCount, 1)) throw new HttpError(400, "page_out_of_range", `the last page is ${pageCount}`);
  const shown = (await complete(items.slice((page - 1) * size, page * size))).map(cut);
  return sendJson(call.response, {
    items: shown,
    page,
    page_size: size,
    page_count: pageCount,
    item_count: shown.length,
    filtered_count: items.length,
    total_count: things.length,
  });
}

function columnCutter(query: URLSearchParams): (item: object) => object {
  const columns = query.get("columns")?.split(",");
  if (!columns?.[0]) return (item) => item;
  if (columns.length > MAX_COLUMNS) throw badRequest(`at most ${MAX_COLUMNS} columns can be named`);
  const tree = columnsOf(columns.map((column) => column.trim().split(".", MAX_DEPTH)));
  return (item) => pick(item, tree) as object;
}

function columnsOf(paths: readonly Path[]): Columns | undefined {
  if (paths.some((path) => path.length === 0)) return undefined;
  const within = (field: string): Path[] => paths.filter(([first]) => first === field).map((path) => path.slice(1));
  return new Map([...new Set(paths.map(([field]) => field!))].map((field) => [field, columnsOf(within(field))]));
}

function materialise(item: Item): object {
  return typeof item === "function" ? (item as () => object)() : item;
}

function pick(value: unknown, columns: Columns | undefined): unknown {
  if (typeof value !== "object" || value === null || !columns) return value;
  if (Array.isArray(value)) return value.map((item) => pick(item, columns));
  const fields: [string, unknown][] = [];
  for (const [field, within] of columns) {
    if (Object.hasOwn(value, field)) fields.push([field, pick(value[field as keyof object], within)]);
  }
  return Object.fromEntries(fields);
}

function lookUp(item: unknown, path: Path): unknown {
  return path.reduce((value, field) => (value as Record<string, unknown> | undefined)?.[field], item);
}

async function filter({ broker, query, clock }: ApiCall, items: readonly Item[]): Promise<readonly Item[]> {
  const wanted = query.get("name");
  if (!wanted) return items;
  const matches = nameMatcher(broker.context.patterns, wanted, query.get("use_regex") === "true");
  return mapInSlices(clock, items, (item) => {
    const name = lookUp(materialise(item), ["name"]);
    return typeof name === "string" && matches(name) ? item : undefined;
  });
}

function nameMatcher(patterns: Patterns, wanted: string, isRegex: boolean): (name: string) => boolean {
  if (wanted.length > MAX_FILTER_LENGTH) throw badRequest(`name may have at most ${MAX_FILTER_LENGTH} characters`);
  if (!isRegex) return (name) => name.toLowerCase().includes(wanted.toLowerCase());
  return patterns.filter(wanted);
}

async function sort({ query, clock }: ApiCall, items: readonly Item[]): Promise<readonly Item[]> {
  const path = query.get("sort")?.split(".", MAX_DEPTH);
  const keyed = path && (await mapInSlices(clock, items, (item) => ({ item, key: lookUp(materialise(item), path) })));
  const ordered = keyed && (await sortInSlices(clock, keyed, (left, right) => compare(left.key, right.key)));
  const sorted = ordered?.map(({ item }) => item) ?? items;
  return query.get("sort_reverse") === "true" ? sorted.toReversed() : sorted;
}

/** Orders values of any type. Missing values and objects come first, then booleans, numbers and strings. */
function compare(left: unknown, right: unknown): number {
  if (rank(left) !== rank(right) || rank(left) < 0) return rank(left) - rank(right);
  return (left as string) < (right as string) ? -1 : Number(left !== right);
}

function rank(value: unknown): number {
  return typeof value === "string" ? 2 : typeof value === "number" ? 1 : typeof value === "boolean" ? 0 : -1;
}

function streamJson({ clock }: ApiCall, pieces: Iterator<string>): Response {
  return new Response(streamInSlices(clock, pieces), { headers: { "content-type": "application/json" } });
}

/** Serialises an object in pieces. It needs at least one defined field, since the opening brace goes with the first. */
function* serialiseFields(fields: object): Generator<string> {
  let separator = "{";
  for (const [name, value] of Object.entries(fields).filter((field) => field[1] !== undefined)) {
    yield `${separator}${JSON.stringify(name)}:`;
    yield* Array.isArray(value) ? serialise(value, (item) => item) : [stringifyExactly(value)];
    separator = ",";
  }
  yield "}";
}

function* serialise(items: readonly Item[], cut: (item: Item) => object): Generator<string> {
  for (let start = 0; start < items.length; start += SLICE_ITEMS) {
    yield (start === 0 ? "[" : ",") + stringifyExactly(items.slice(start, start + SLICE_ITEMS).map(cut)).slice(1, -1);
  }
  yield items.length === 0 ? "[]" : "]";
}
