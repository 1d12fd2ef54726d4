/** A table that sorts by any column, and shows its rows a page at a time. */

import { useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { formatCount } from "../../controls/numbers.ts";
import type { ReportColumn, ReportTable } from "../../generated/wire.ts";
import { addBreakPoints } from "./findings.tsx";
import { ColorStrip } from "./unit_grid.tsx";

/** An unrolled recurrent model may have thousands of sites. */
const PAGE_SIZE = 200;

interface Sort {
  title: string;
  direction: "ascending" | "descending";
}

/** Returns the row indices in sorted order. Ties keep their order, and empty cells come last. */
function sortRows({ ranks }: ReportColumn, direction: Sort["direction"]): number[] {
  const sign = direction === "ascending" ? 1 : -1;
  const keys = ranks.map((rank) => rank === null ? ranks.length : sign * rank);
  return Array.from(keys.keys()).sort((a, b) => keys[a] - keys[b]);
}

/** Cycles a column through both directions and back to the original order. */
function getNextSort({ title, is_numeric }: ReportColumn, sort: Sort | null): Sort | null {
  const [first, second] = is_numeric
    ? ["descending", "ascending"] as const
    : ["ascending", "descending"] as const;
  if (sort?.title !== title) return { title, direction: first };
  return sort.direction === first ? { title, direction: second } : null;
}

interface SortableTableProps {
  title: string;
  table: ReportTable;
  /** Makes the rows selectable sites, each with a strip of its units' colors. */
  selection?: { index: number; onSelect(index: number): void; sortedColors: number[][] };
}

/** Shows `table`. A change of `selection` brings its row into view. */
export function SortableTable({ title, table, selection }: SortableTableProps) {
  const radioGroup = useId();
  const containerRef = useRef<HTMLDivElement>(null);
  const [sort, setSort] = useState<Sort | null>(null);
  const [requestedPage, setPage] = useState(0);
  const [nameColumn, ...columns] = table.columns;
  const sortColumn = table.columns.find((column) => column.title === sort?.title);
  const order = useMemo(
    () => sortColumn ? sortRows(sortColumn, sort!.direction) : Array.from(nameColumn.cells.keys()),
    [table, sort],
  );
  const pageCount = Math.ceil(order.length / PAGE_SIZE);
  const page = Math.min(requestedPage, pageCount - 1);
  const rows = order.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  useLayoutEffect(() => {
    if (selection) setPage(Math.floor(order.indexOf(selection.index) / PAGE_SIZE));
  }, [selection?.index]);
  useLayoutEffect(() => {
    // Only the table scrolls: `scrollIntoView` would move a whole notebook too.
    const container = containerRef.current!;
    const row = container.querySelector<HTMLElement>("tr.is-selected");
    if (!row) return;
    const top = row.offsetTop - container.scrollTop;
    if (top < row.offsetHeight || top + row.offsetHeight > container.clientHeight) {
      container.scrollTop = row.offsetTop - container.clientHeight / 2;
    }
  }, [selection?.index, page]);
  useLayoutEffect(() => {
    if (sort) containerRef.current!.scrollTop = 0;
  }, [sort]);
  const showPage = (nextPage: number) => {
    containerRef.current!.scrollTop = 0;
    setPage(nextPage);
  };
  const renderHeader = (column: ReportColumn) => (
    <th
      key={column.title}
      class={column === nameColumn ? "" : column.is_numeric ? "numeric" : "wide-only"}
      aria-sort={column === sortColumn ? sort!.direction : undefined}
    >
      <button
        type="button"
        title={column.description}
        onClick={() => {
          setSort(getNextSort(column, sort));
          showPage(0);
        }}
      >
        {column.title}
      </button>
    </th>
  );
  return (
    <section class="table-section">
      <div class="row wrap">
        <h2 class="section-title">{title}</h2>
        <span class="hint grow">
          {sortColumn ? `by ${sortColumn.title}, ${sort!.direction}` : table.order_description}
        </span>
        {pageCount > 1 && (
          <div class="row hint">
            <button type="button" class="chip" disabled={!page} onClick={() => showPage(page - 1)}>
              Earlier
            </button>
            {formatCount(page * PAGE_SIZE + 1)} to {formatCount(page * PAGE_SIZE + rows.length)} of
            {" "}
            {formatCount(order.length)}
            <button
              type="button"
              class="chip"
              disabled={page === pageCount - 1}
              onClick={() => showPage(page + 1)}
            >
              Later
            </button>
          </div>
        )}
      </div>
      <div class="site-table" ref={containerRef}>
        <table aria-label={title}>
          <thead>
            <tr>
              {renderHeader(nameColumn)}
              {selection && (
                <th class="wide-only" title="Its units, from the least active to the most">
                  Units, sorted
                </th>
              )}
              {columns.map(renderHeader)}
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr
                key={row}
                class={row === selection?.index ? "is-selected" : ""}
                onClick={() => selection?.onSelect(row)}
              >
                <th scope="row">
                  {selection && (
                    <input
                      type="radio"
                      class="visually-hidden"
                      name={radioGroup}
                      aria-label={`Site ${nameColumn.cells[row]}`}
                      checked={row === selection.index}
                    />
                  )}
                  <span class="path">{addBreakPoints(nameColumn.cells[row])}</span>
                </th>
                {selection && (
                  <td class="wide-only">
                    <ColorStrip codes={selection.sortedColors[row]} />
                  </td>
                )}
                {columns.map(({ title, cells, is_numeric }) => (
                  <td key={title} class={is_numeric ? "numeric" : "wide-only"}>{cells[row]}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </section>
  );
}
