import { type Query, refused, type Source, states, text } from "../lib/api";
import { remember } from "../lib/backlog";
import { capital } from "../lib/format";
import { live, useLoad } from "../lib/load";
import { destinationOf, kindOf, nameOf } from "../lib/route";
import { Charts } from "../ui/chart";
import { Badge, Heading, Progress, Tabs, Tiles } from "../ui/parts";
import { Browse } from "./browse";
import { SendButton } from "./compose";
import { PushTab } from "./push";
import { Settings } from "./settings";

/** The page of a queue or a subscription. */
export function SourcePage({ path, query }: { path: string; query: Query }) {
  const loaded = useLoad(
    async (signal) => {
      const description = await text("GET", path, { signal });
      const source: Source = JSON.parse(description);
      remember(source);
      return { source, description };
    },
    [path],
    live,
  );
  const data = refused(loaded.error, 404) ? undefined : loaded.data;
  const destination = destinationOf(path);
  const trail: [string, string][] = [["Destinations", ""]];
  if (destination !== path) trail.push([nameOf(destination), destination]);
  const { tab = "ready", selector = "" } = query;
  const state = states.find((name) => name === tab);
  return (
    <>
      <Heading
        title={nameOf(path)}
        trail={trail}
        badges={
          <>
            <Badge>{capital(kindOf(path))}</Badge>
            {data?.source.paused && <Badge tone="leased">Paused</Badge>}
          </>
        }
      >
        {!refused(loaded.error, 404) && (
          <SendButton destination={destination} label={destination === path ? undefined : "Send to topic"} />
        )}
      </Heading>
      <Progress of={loaded} />
      {data && (
        <>
          <Tiles counts={data.source.counts} />
          <Charts path={path} />
          <section class="card">
            <Tabs
              path={path}
              tabs={[...states, "push", "settings"].map((name, i) => ({
                label: capital(name),
                query: { tab: name, selector },
                current: name === tab,
                count: states[i] && data.source.counts[states[i]],
              }))}
            />
            {state && (
              <Browse key={state} path={path} state={state} selector={selector} count={data.source.counts[state]} />
            )}
            {tab === "push" && <PushTab source={path} />}
            {tab === "settings" && <Settings path={path} description={data.description} />}
          </section>
        </>
      )}
    </>
  );
}
