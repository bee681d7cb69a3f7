import type { ComponentChildren } from "preact";
import { may, mayUnder, seesAll, seesEverything } from "../lib/access";
import { get, type Query, type Schemas, type Summary } from "../lib/api";
import { age, duration, number, plural } from "../lib/format";
import { live, useLoad } from "../lib/load";
import { amend, nameOf } from "../lib/route";
import { Filter } from "../ui/form";
import { List, Table, Toolbar, usePage } from "../ui/list";
import { curl, Empty, Heading, Link, type Parent, Progress, Tiles } from "../ui/parts";
import { CreateButton } from "./lifecycle";
import { SortChoice, SourceLink, Sources } from "./sources";

type Overview = Schemas["Overview"];

export function OverviewPage({ query }: { query: Query }) {
  const browses = mayUnder("", "browse");
  return (
    <>
      <Heading title="Overview">
        <CreateButton collection="topics" />
        <CreateButton collection="queues" primary />
      </Heading>
      {browses ? (
        <Everything query={query} />
      ) : (
        <section class="card">
          <Empty title="You may not browse anything">
            Lists and counts need a browse scope. See <Link to="caller">what you may do</Link>.
          </Empty>
        </section>
      )}
    </>
  );
}

function Everything({ query: { search, sort } }: { query: Query }) {
  const loaded = useLoad((signal) => get<Overview>("overview", { signal }), [], live);
  const overview = loaded.data;
  return (
    <>
      <Progress of={loaded} />
      {overview && <Attention {...overview} />}
      {overview && <Tiles counts={overview.counts} />}
      {/* These load meanwhile, and stay out of sight so that nothing moves when what is above them comes. */}
      <div class="stack" hidden={!overview && !loaded.error}>
        <section id="sources" class="card" aria-label="Queues and subscriptions">
          <Toolbar
            title="Queues and subscriptions"
            note={overview && `${plural(overview.queues, "queue")}, ${plural(overview.subscriptions, "subscription")}`}
          >
            <Filter
              label="Filter by name"
              value={search}
              apply={(search) => amend({ search, after: "", topics: "" })}
            />
            <SortChoice sort={sort} />
          </Toolbar>
          <Sources
            query={{ search, sort }}
            empty={
              <None noun="queue" example="orders" search={search}>
                A queue gives each message to one consumer.
              </None>
            }
          />
        </section>
        <section class="card" aria-label="Topics">
          <Toolbar title="Topics" note={overview && plural(overview.topics, "topic")} />
          <Topics search={search} />
        </section>
      </div>
    </>
  );
}

interface Kind {
  title: string;
  tone: string;
  name: Schemas["ConcernName"];
  tab: string;
  figure(source: Summary): ComponentChildren;
}

function showAll(concern: Kind["name"]) {
  amend({ sort: `only_${concern}`, search: "", after: "", topics: "" });
  const list = document.getElementById("sources");
  list?.querySelector("select")?.focus({ preventScroll: true });
  list?.scrollIntoView();
}

function Attention(overview: Overview) {
  const all: Kind[] = [
    {
      title: "Dead messages",
      tone: "dead",
      name: "dead",
      tab: "dead",
      figure: ({ counts }) => `${number(counts.dead)} dead`,
    },
    {
      title: "Failing pushes",
      tone: "dead",
      name: "failing_pushes",
      tab: "push",
      figure: ({ push_failing_since }) => push_failing_since && `for ${age(push_failing_since)}`,
    },
    {
      title: "Oldest backlogs",
      tone: "leased",
      name: "waiting",
      tab: "",
      figure: ({ waiting_since, paused }) => waiting_since && `${paused ? "paused, " : ""}${age(waiting_since)} old`,
    },
    {
      title: "No consumer",
      tone: "leased",
      name: "unconsumed",
      tab: "",
      figure: ({ counts }) => `${number(counts.ready)} ready`,
    },
  ];
  const kinds = all.map((kind) => ({ ...kind, ...overview[kind.name] })).filter(({ count }) => count > 0);
  const scope = seesEverything() ? "" : "This page covers only what you may browse.";
  if (overview.queues + overview.subscriptions === 0) return null;
  return (
    <section class="attention" aria-label="Needs attention">
      {kinds.length === 0 ? (
        <p class="card calm good">
          <b>Nothing needs attention.</b>{" "}
          <small>No dead messages, old or unconsumed backlogs, or failing pushes. {scope}</small>
        </p>
      ) : (
        <div class="row">
          <h2>Needs attention</h2> <small>{scope}</small>
        </div>
      )}
      {kinds.length > 0 && (
        <div class="concerns">
          {kinds.map(({ title, tone, name, count, worst, tab, figure }) => (
            <div key={title} class={`card concern ${tone}`}>
              <h3>
                {title}{" "}
                <small>
                  {count > worst.length ? `${worst.length} of ` : ""}
                  {plural(count, "source")}
                </small>
              </h3>
              <ul>
                {worst.map((source) => (
                  <li key={source.path}>
                    <SourceLink path={source.path} query={{ tab }} /> <span>{figure(source)}</span>
                  </li>
                ))}
              </ul>
              {count > worst.length && (
                <button type="button" class="link" aria-label={`Show all: ${title}`} onClick={() => showAll(name)}>
                  Show all
                </button>
              )}
            </div>
          ))}
        </div>
      )}
    </section>
  );
}

function Topics({ search }: { search?: string }) {
  const query = { search: search?.replace(/^topics\//i, "") }; // a pasted path works here too
  const topics = usePage<Schemas["Topic"]>("topics", { query, place: "topics" });
  const empty = (
    <None noun="topic" example="events" search={search}>
      A topic gives each message to all of its subscriptions.
    </None>
  );
  return (
    <List of={topics} empty={empty} steady>
      {(rows) => (
        <Table
          rows={rows}
          id={({ path }) => path}
          columns={[
            ["Name", ({ path }) => <Link to={path}>{nameOf(path)}</Link>],
            ["History", ({ history_ms }) => duration(history_ms ?? 0), "count"],
            ["Schedules", ({ schedule_count }) => number(schedule_count ?? 0), "count"],
          ]}
        />
      )}
    </List>
  );
}

function None({ noun, example, search, children }: Parent & { noun: string; example: string; search?: string }) {
  const path = `${noun}s/${example}`;
  if (search) {
    return (
      <Empty title={`No ${noun === "queue" ? "queue or subscription" : noun} matches`}>Try a shorter filter.</Empty>
    );
  }
  if (!seesAll(`${noun}s/`)) {
    return (
      <Empty title={`No ${noun}s that you may browse`}>
        There may be others. See <Link to="caller">what you may do</Link>.
      </Empty>
    );
  }
  return (
    <Empty title={`No ${noun}s yet`} command={may(path, "manage") && curl("-X PUT", path)}>
      {children} {may(path, "manage") && "Create one above, or from a shell:"}
    </Empty>
  );
}
