import type { ComponentChildren } from "preact";
import { seesEverything } from "../lib/access";
import { type Page, page, type Query, type Summary, states } from "../lib/api";
import { age, capital, number } from "../lib/format";
import { live, useLoad } from "../lib/load";
import { amend, destinationOf, kindOf, nameOf } from "../lib/route";
import { Sparkline } from "../ui/chart";
import { type Column, List, Table, usePage } from "../ui/list";
import { Badge, Empty, Link } from "../ui/parts";

/** A link to a source. A subscription's has its topic's name, unless that is plain from the page. */
export function SourceLink({ path, query, alone }: { path: string; query?: Query; alone?: boolean }) {
  return (
    <Link to={path} query={query}>
      {kindOf(path) === "subscription" && !alone && <span class="parent">{nameOf(destinationOf(path))} / </span>}
      {nameOf(path)}
    </Link>
  );
}

function columns(inTopic: boolean): Column<Summary>[] {
  return [
    [
      "Name",
      ({ path, paused, push_failing_since, selector }) => (
        <>
          <SourceLink path={path} alone={inTopic} /> {paused && <Badge tone="leased">Paused</Badge>}{" "}
          {push_failing_since && <Badge tone="dead">Push failing</Badge>}
          {selector && <code class="hint">{selector}</code>}
        </>
      ),
    ],
    ["Arrivals, last hour", ({ path }) => <Sparkline path={path} />, "trend"],
    ...states.map(
      (state): Column<Summary> => [
        capital(state),
        ({ path, counts }) =>
          counts[state] ? (
            <Link to={path} query={{ tab: state }}>
              {number(counts[state])}
            </Link>
          ) : (
            "0"
          ),
        `count ${state}`,
      ],
    ),
    ["Oldest", ({ waiting_since }) => waiting_since && age(waiting_since), "count minor"],
    ["Consumers", ({ consumers }) => number(consumers), "count minor"],
  ];
}

/** Queues and subscriptions with their counts. The gateway searches and sorts, so both cover them all. */
export function Sources({ query, empty }: { query: Query; empty: ComponentChildren }) {
  const { sort, ...filters } = query;
  const order = ordered(sort);
  const sources = usePage<Summary>("sources", { query: { ...filters, ...order } });
  const calm = <Empty title="None needs attention for this reason">{query.search && "The filter applies too."}</Empty>;
  return (
    <List of={sources} empty={order.concern ? calm : empty} steady>
      {(rows) => <Table class="sources" rows={rows} id={({ path }) => path} columns={columns(Boolean(query.topic))} />}
    </List>
  );
}

/** The address holds a concern as its sort, since the choice is one or the other. */
const ordered = (sort = ""): Query => (sort.startsWith("only_") ? { concern: sort.slice(5) } : { sort });

export function SortChoice({ sort }: { sort?: string }) {
  return (
    <select
      aria-label="Sort by"
      value={sort ?? ""}
      onInput={(event) => amend({ sort: event.currentTarget.value, after: "" })}
    >
      <option value="">By name</option>
      <option value="backlog">Largest backlog first</option>
      <option value="dead">Most dead first</option>
      <optgroup label="Needs attention">
        <option value="only_dead">Only with dead</option>
        <option value="only_failing_pushes">Only failing pushes</option>
        <option value="only_waiting">Only old backlogs</option>
        <option value="only_unconsumed">Only unconsumed</option>
      </optgroup>
    </select>
  );
}

const named = 10;

/** Loads the names of some sources, for a sentence that warns of what a change does to them. Without a query there are none. */
export function useAffected(query: Query | false, describe = (source: Summary): string => source.path) {
  const loaded = useLoad(
    async (signal): Promise<Page<Summary>> =>
      query ? page("sources", { query: { ...query, limit: `${named}` }, signal }) : { items: [] },
    [query],
    live,
  );
  const paths = loaded.data?.items.map(describe) ?? [];
  return {
    loaded,
    names: loaded.data?.next ? `${paths.join(", ")} and more` : new Intl.ListFormat("en").format(paths),
    caveat: seesEverything() ? "" : "Sources that you may not browse are not named here.",
  };
}
