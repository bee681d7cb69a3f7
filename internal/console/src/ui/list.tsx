import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import { type Page, page, type Query } from "../lib/api";
import type { Json } from "../lib/json";
import { type Loaded, live, useLoad } from "../lib/load";
import { amend, route } from "../lib/route";
import { useStore } from "../lib/store";
import { type Parent, Progress } from "./parts";

interface PageOptions<T> {
  query?: Query;
  /** The parameter of the address that holds its place, where a page has two lists. */
  place?: string;
  parse?(item: Json): T;
  /** Makes it hold still, and load again only when this changes. */
  still?: unknown;
}

export interface Paged<T> extends Loaded<Page<T>> {
  place: string;
  /** Those of the pages up to this one, after the first. */
  cursors: string[];
}

/** Loads the page of a list that the address names. */
export function usePage<T>(path: string, { query, place = "after", parse, still }: PageOptions<T> = {}): Paged<T> {
  const cursors = useStore(route).query[place]?.split(" ") ?? [];
  const asked = { limit: "25", ...query, after: cursors.at(-1) };
  const load = (signal: AbortSignal) => page(path, { query: asked, signal }, parse);
  return { ...useLoad(load, [path, asked], still === undefined ? live : undefined, still), place, cursors };
}

interface ListProps<T> {
  of: Paged<T>;
  empty: ComponentChildren;
  /** Leaves the old items there, greyed, while others load, so that the page does not jump as one types. */
  steady?: boolean;
  children(items: T[]): ComponentChildren;
}

/** A page of a list, or why there is none, and the way to the others. */
export function List<T>({ of, empty, steady, children }: ListProps<T>) {
  const element = useRef<HTMLDivElement>(null);
  const { data, cursors } = of;
  const shown = data ?? (steady ? of.superseded : undefined);
  function turn(to: string[]) {
    amend({ [of.place]: to.join(" ") });
    element.current?.focus({ preventScroll: true });
    if ((element.current?.getBoundingClientRect().top ?? 0) < 0) element.current?.closest(".card")?.scrollIntoView();
  }
  return (
    <div class="list" ref={element} tabIndex={-1} aria-busy={!data && !of.error}>
      {(!shown || of.error) && <Progress of={of} />}
      {shown && shown.items.length > 0 && children(shown.items)}
      {shown?.items.length === 0 && (cursors.length ? <p class="loading">There are no more.</p> : empty)}
      {(cursors.length > 0 || shown?.next) && (
        <div class="pager row">
          <button type="button" class="small" disabled={!cursors.length} onClick={() => turn(cursors.slice(0, -1))}>
            Previous
          </button>
          <small>Page {cursors.length + 1}</small>
          <button
            type="button"
            class="small"
            disabled={!data?.next}
            onClick={() => turn([...cursors, data?.next ?? ""])}
          >
            Next
          </button>
        </div>
      )}
    </div>
  );
}

export type Column<T> = [title: string, cell: (row: T) => ComponentChildren, style?: string];

interface TableProps<T> {
  rows: T[];
  id(row: T): string;
  /** The first names the row. */
  columns: (Column<T> | false)[];
  class?: string;
}

/** On a phone each row becomes a block, whose cells carry their titles. */
export function Table<T>({ rows, id, ...props }: TableProps<T>) {
  const columns = props.columns.filter((column) => column !== false);
  return (
    <table class={props.class}>
      <thead>
        <tr>
          {columns.map(([title, , style]) => (
            <th key={title} scope="col" class={style}>
              <span>{title}</span>
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={id(row)}>
            {columns.map(([title, cell, style], i) =>
              i === 0 ? (
                <th key={title} scope="row" class={style}>
                  {cell(row)}
                </th>
              ) : (
                <td key={title} class={style} data-title={title}>
                  {cell(row) || null}
                </td>
              ),
            )}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** The strip above a list. */
export function Toolbar({ title, note, children }: Parent & { title?: string; note?: string }) {
  return (
    <div class="toolbar">
      <div class="row grow">
        {title && <h2>{title}</h2>}
        {note && <small>{note}</small>}
      </div>
      <div class="row">{children}</div>
    </div>
  );
}
