import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { count, counted } from "../format.ts";
import type { Live } from "../live.ts";
import { Name, useQuery } from "./links.tsx";
import { Loaded } from "./page.tsx";

/** The style sheet gives every row this height. */
const ROW_PIXELS = 34;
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

interface TableProps<Row> {
  rows: readonly Row[];
  columns: readonly Column<Row>[];
  empty: string;
  /** The title of a column, after a minus if it descends. */
  order?: string | undefined;
  onOrder?: (order: string) => void;
}

/** Draws only the rows near the view, so that a long list costs no more than a short one. */
export function Table<Row>({ rows, columns, empty, order, onOrder }: TableProps<Row>) {
  const [step, setStep] = useState(0);
  const element = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    element.current?.scrollTo({ top: 0 });
    setStep(0);
  }, [order]);
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  const first = Math.max(0, Math.min((step - 2) * ROWS_PER_STEP, rows.length - ROWS_DRAWN));
  const drawn = rows.slice(first, first + ROWS_DRAWN);
  const spacer = (length: number) =>
    length > 0 && <tr aria-hidden="true" style={{ height: `${length * ROW_PIXELS}px` }} />;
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
      class="table"
      ref={element}
      onScroll={({ currentTarget }) => setStep(Math.floor(currentTarget.scrollTop / ROW_PIXELS / ROWS_PER_STEP))}
    >
      <table aria-rowcount={rows.length + 1}>
        <thead>
          <tr>{columns.map(heading)}</tr>
        </thead>
        <tbody>
          {spacer(first)}
          {drawn.map((row, index) => (
            <tr key={first + index} aria-rowindex={first + index + 2}>
              {columns.map(({ kind, show, value }) => (
                <td class={kind} title={show ? undefined : String(value?.(row) ?? "")}>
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

interface ListProps<Row> {
  live: Live<readonly Row[]>;
  columns: readonly Column<Row>[];
  noun: string;
  empty: string;
}

/** A page's main table, whose search and order are in the address. */
export function List<Row>({ live, columns, noun, empty }: ListProps<Row>) {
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
