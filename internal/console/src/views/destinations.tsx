import { Fragment } from "preact";
import { useState } from "preact/hooks";
import { type Counts, type Listing, list, refused, type Schemas, type Source, states } from "../lib/api";
import { remember } from "../lib/backlog";
import { capital, number, plural } from "../lib/format";
import { live, useLoad } from "../lib/load";
import { href, nameOf } from "../lib/route";
import { Sparkline } from "../ui/chart";
import { Badge, curl, Empty, Heading, More, type Parent, Progress, Tiles } from "../ui/parts";
import { CreateButton } from "./settings";

export async function loadSources(collection: string, pages: number, signal: AbortSignal): Promise<Listing<Source>> {
  const sources = await list<Source>(collection, pages, { signal });
  sources.items.forEach(remember);
  return sources;
}

async function loadTopics(pages: number, signal: AbortSignal) {
  const topics = await list<Schemas["Topic"]>("topics", pages, { signal });
  const items = await Promise.all(
    topics.items.map(async ({ path }) => {
      const subscriptions = await loadSources(`${path}/subscriptions`, pages, signal).catch((error) => {
        // A topic may be deleted between the two calls, or its subscriptions be hidden from this key.
        if (refused(error, 404) || refused(error, 403)) return { items: [], more: false };
        throw error;
      });
      return { path, subscriptions };
    }),
  );
  return { items, more: topics.more || items.some((topic) => topic.subscriptions.more) };
}

export function total(sources: Source[]): Counts {
  const counts = { ready: 0, leased: 0, scheduled: 0, dead: 0 };
  for (const source of sources) for (const state of states) counts[state] += source.counts[state];
  return counts;
}

export function SourceTable({ noun, children }: Parent & { noun: string }) {
  return (
    <table class="sources">
      <thead>
        <tr>
          <th>{noun}</th>
          <th class="trend">Arrivals, last hour</th>
          {states.map((state) => (
            <th key={state} class={`count ${state}`}>
              {capital(state)}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  );
}

export function SourceRow({ source, nested }: { source: Source; nested?: boolean }) {
  const { path, counts } = source;
  return (
    <tr class={nested ? "nested" : ""}>
      <th scope="row">
        <a href={href(path)}>{nameOf(path)}</a> {source.paused && <Badge tone="leased">Paused</Badge>}
        {"selector" in source && source.selector && <code class="hint">{source.selector}</code>}
      </th>
      <td class="trend">
        <Sparkline path={path} />
      </td>
      {states.map((state) => (
        <td key={state} class={`count ${state}`}>
          {counts[state] ? <a href={href(path, { tab: state })}>{number(counts[state])}</a> : 0}
        </td>
      ))}
    </tr>
  );
}

export function Destinations() {
  const [pages, setPages] = useState(1);
  const [filter, setFilter] = useState("");
  const loaded = useLoad(
    (signal) => Promise.all([loadSources("queues", pages, signal), loadTopics(pages, signal)]),
    [pages],
    live,
  );
  const wanted = (name: string) => name.toLowerCase().includes(filter.trim().toLowerCase());
  const [allQueues, allTopics] = loaded.data ?? [];
  const queues = allQueues?.items.filter(({ path }) => wanted(nameOf(path))) ?? [];
  const topics = (allTopics?.items ?? [])
    .map(({ path, subscriptions }) => ({
      path,
      count: subscriptions.items.length,
      sources: subscriptions.items.filter((source) => wanted(nameOf(path)) || wanted(nameOf(source.path))),
    }))
    .filter(({ path, sources }) => wanted(nameOf(path)) || sources.length > 0);
  const more = allQueues?.more || allTopics?.more;
  return (
    <>
      <Heading title="Destinations">
        <input
          type="search"
          aria-label="Filter by name"
          placeholder="Filter by name"
          onInput={(event) => setFilter(event.currentTarget.value)}
        />
        <CreateButton collection="topics" />
        <CreateButton collection="queues" primary />
      </Heading>
      <Progress of={loaded} />
      {loaded.data && (
        <>
          <Tiles counts={total([...queues, ...topics.flatMap((topic) => topic.sources)])} />
          {more && <p class="hint">There are more than are listed. The totals and the filter cover those listed.</p>}
          <section class="card" aria-label="Queues">
            {queues.length > 0 ? (
              <SourceTable noun="Queue">
                {queues.map((queue) => (
                  <SourceRow key={queue.path} source={queue} />
                ))}
              </SourceTable>
            ) : (
              <None noun="queue" example="orders" filtered={Boolean(filter)}>
                A queue gives each message to one consumer.
              </None>
            )}
          </section>
          <section class="card" aria-label="Topics">
            {topics.length > 0 ? (
              <SourceTable noun="Topic">
                {topics.map(({ path, count, sources }) => (
                  <Fragment key={path}>
                    <tr>
                      <th scope="row">
                        <a href={href(path)}>{nameOf(path)}</a> <small>{plural(count, "subscription")}</small>
                      </th>
                      {/* A colSpan would keep the columns that a narrow screen hides. */}
                      <td class="trend" />
                      {states.map((state) => (
                        <td key={state} class={`count ${state}`} />
                      ))}
                    </tr>
                    {sources.map((source) => (
                      <SourceRow key={source.path} source={source} nested />
                    ))}
                  </Fragment>
                ))}
              </SourceTable>
            ) : (
              <None noun="topic" example="events" filtered={Boolean(filter)}>
                A topic gives each message to all of its subscriptions.
              </None>
            )}
          </section>
          {more && <More onClick={() => setPages(pages + 1)} />}
        </>
      )}
    </>
  );
}

function None({ noun, example, filtered, children }: Parent & { noun: string; example: string; filtered: boolean }) {
  return filtered ? (
    <Empty title={`No ${noun} matches`}>Try a shorter filter.</Empty>
  ) : (
    <Empty title={`No ${noun}s yet`} command={curl("-X PUT", `${noun}s/${example}`)}>
      {children} Create one above, or from a shell:
    </Empty>
  );
}
