import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { count, counted } from "../format.ts";
import type { Live } from "../live.ts";
import { Name, useQuery } from "./links.tsx";
import { Loaded } from "./page.tsx";

/** On a phone, the style sheet makes a card of each row of a table that has more columns than this. */
const NARROW_COLUMNS = 4;
const ROWS_DRAWN = 100;
const ROWS_PER_STEP = 10;
const COLLATOR = new Intl.Collator("en", { numeric: true });

export interface Column<Row> {
  readonly title: string;
  /** What is sorted and searched, and shown unless there is `show`. */
  readonly value?: (row: Row) => string | number | null | undefined;
  readonly show?: (row: Row) => ComponentChildren;
  readonly kind?: "number" | "wide" | "full" | "buttons";
}

export function figure<Row>(
  title: string,
  value: (row: Row) => number | null | undefined,
  format = count,
): Column<Row> {
  return { title, value, show: (row) => format(value(row)), kind: "number" };
}

export function buttons<Row>(show: (row: Row) => ComponentChildren): Column<Row> {
  return { title: "Actions", show, kind: "buttons" };
}

/** The `keyOf` of most rows. */
export const byName = ({ vhost, name }: { vhost?: string; name: string }): unknown => [vhost, name];

interface Layout<Row> {
  columns: readonly Column<Row>[];
  /** What tells a row from the others, so that the focus and a click stay with it when a refresh moves it. */
  keyOf: (row: Row) => unknown;
  empty: string;
}

interface TableProps<Row> extends Layout<Row> {
  rows: readonly Row[];
  /** The title of a column, after a minus if it descends. */
  order?: string | undefined;
  onOrder?: (order: string) => void;
}

/** Draws only the rows near the view, so that a long list costs no more than a short one. */
export function Table<Row>({ rows, columns, keyOf, empty, order, onOrder }: TableProps<Row>) {
  const [step, setStep] = useState(0);
  const [rowPixels, setRowPixels] = useState(0);
  const element = useRef<HTMLDivElement>(null);
  // The style sheet gives all rows of a table one height, which depends on the width of the window.
  const measure = (): number => {
    const pixels = element.current?.querySelector("[aria-rowindex]")?.getBoundingClientRect().height ?? 0;
    setRowPixels(pixels);
    return pixels;
  };
  useLayoutEffect(() => void measure(), [rows.length > ROWS_DRAWN]);
  useLayoutEffect(() => {
    element.current?.scrollTo({ top: 0 });
    setStep(0);
  }, [order]);
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  const first = Math.max(0, Math.min((step - 2) * ROWS_PER_STEP, rows.length - ROWS_DRAWN));
  const drawn = rows.slice(first, first + ROWS_DRAWN);
  const spacer = (length: number) =>
    length > 0 && <tr aria-hidden="true" style={{ height: `${length * rowPixels}px` }} />;
  const heading = ({ title, value, kind }: Column<Row>) => {
    const direction = order === title ? "ascending" : order === `-${title}` ? "descending" : undefined;
    const descends = direction ? direction === "ascending" : kind === "number";
    return (
      <th class={kind} aria-sort={direction}>
        {onOrder && value ? (
          <button onClick={() => onOrder(descends ? `-${title}` : title)}>{title}</button>
        ) : (
          <span>{title}</span>
        )}
      </th>
    );
  };
  return (
    <div
      class={columns.length > NARROW_COLUMNS ? "table cards" : "table"}
      ref={element}
      onScroll={({ currentTarget }) => setStep(Math.floor(currentTarget.scrollTop / measure() / ROWS_PER_STEP))}
    >
      <table aria-rowcount={rows.length + 1}>
        <thead>
          <tr>{columns.map(heading)}</tr>
        </thead>
        <tbody>
          {spacer(first)}
          {drawn.map((row, index) => (
            <tr key={JSON.stringify(keyOf(row))} aria-rowindex={first + index + 2}>
              {columns.map(({ title, kind, show, value }) => (
                <td class={kind} data-title={title} title={show ? undefined : String(value?.(row) ?? "")}>
                  {show ? show(row) : plain(value?.(row))}
                </td>
              ))}
            </tr>
          ))}
          {spacer(rows.length - first - drawn.length)}
        </tbody>
      </table>
    </div>
  );
}

/** Text without spaces is taken for a name. */
function plain(value: string | number | null | undefined): ComponentChildren {
  return typeof value === "string" && !value.includes(" ") ? <Name of={value} /> : value;
}

interface ListProps<Row> extends Layout<Row> {
  live: Live<readonly Row[]>;
  noun: string;
}

/** A page's main table, whose search and order are in the address. */
export function List<Row>({ live, columns, keyOf, noun, empty }: ListProps<Row>) {
  const [{ search = "", order }, change] = useQuery();
  const rows = useMemo(() => arrange(live.data ?? [], columns, search, order), [live.data, search, order]);
  return (
    <>
      <div class="toolbar">
        <input
          type="search"
          aria-label="Search"
          placeholder="Search (press /)"
          value={search}
          onInput={({ currentTarget }) => change({ search: currentTarget.value || undefined })}
        />
        {live.data && (
          <span class="quiet">
            {search && `${count(rows.length)} of `}
            {counted(live.data.length, noun)}
          </span>
        )}
      </div>
      <Loaded live={live}>
        {() => (
          <Table
            key={search}
            rows={rows}
            columns={columns}
            keyOf={keyOf}
            order={order}
            empty={search ? "Nothing matches. Try fewer words." : empty}
            onOrder={(next) => change({ order: next })}
          />
        )}
      </Loaded>
    </>
  );
}

function arrange<Row>(all: readonly Row[], columns: readonly Column<Row>[], search: string, order = ""): Row[] {
  const words = search.toLowerCase().split(" ").filter(Boolean);
  const searched = columns.filter(({ kind }) => kind !== "number");
  const textOf = (row: Row): string =>
    searched
      .map(({ value }) => value?.(row))
      .join(" ")
      .toLowerCase();
  const rows = all.filter((row) => words.every((word) => textOf(row).includes(word)));
  const { value, kind } = columns.find(({ title }) => title === order.replace(/^-/, "")) ?? {};
  if (!value) return rows;
  const compare = (left: Row, right: Row): number =>
    kind === "number"
      ? Number(value(left) ?? -1) - Number(value(right) ?? -1)
      : COLLATOR.compare(String(value(left) ?? ""), String(value(right) ?? ""));
  return rows.sort(order.startsWith("-") ? (left, right) => compare(right, left) : compare);
}
