import { isAdmin, may } from "../lib/access";
import { type Query, type Source, states } from "../lib/api";
import { useDescription } from "../lib/description";
import { capital } from "../lib/format";
import { destinationOf, kindOf, nameOf } from "../lib/route";
import { Charts } from "../ui/chart";
import { Badge, Heading, Progress, type Tab, Tabs, Tiles } from "../ui/parts";
import { Audit } from "./audit";
import { Browse } from "./browse";
import { SendButton } from "./compose";
import { Consumers } from "./consumers";
import { Intakes } from "./intakes";
import { usePushTab } from "./push";
import { Schedules } from "./schedules";
import { useSettingsTab } from "./settings";

/** The tabs that queues and topics have, for what sends to them. */
export const feedTabs = (path: string, schedules?: number): Tab[] => [
  { name: "schedules", offered: may(path, "browse"), note: schedules, show: () => <Schedules destination={path} /> },
  { name: "intakes", offered: may(path, "send", "manage"), show: () => <Intakes destination={path} /> },
];

export const auditTab = (path: string): Tab => ({
  name: "audit",
  offered: isAdmin(),
  show: () => <Audit query={{ under: path }} />,
});

/** The page of a queue or a subscription. */
export function SourcePage({ path, query: { tab, selector = "" } }: { path: string; query: Query }) {
  const loaded = useDescription(path);
  const description = loaded.data ?? undefined;
  const source: (Source & { schedule_count?: number; selector?: string }) | undefined =
    description && JSON.parse(description);
  const destination = destinationOf(path);
  const trail: [string, string][] = [["Overview", ""]];
  if (destination !== path) trail.push([nameOf(destination), destination]);
  const tabs: Tab[] = [
    ...states.map((state) => ({
      name: state,
      offered: Boolean(source),
      note: source?.counts[state],
      show: () => <Browse path={path} state={state} selector={selector} count={source?.counts[state] ?? 0} />,
    })),
    {
      name: "consumers",
      offered: Boolean(source),
      show: () => <Consumers path={path} exclusive={source?.exclusive} />,
    },
    usePushTab(path, source?.paused),
    ...(destination === path ? feedTabs(path, source?.schedule_count) : []),
    useSettingsTab({ path, description, stored: loaded.set }),
    auditTab(path),
  ];
  return (
    <>
      <Heading
        title={nameOf(path)}
        trail={trail}
        badges={
          <>
            <Badge>{capital(kindOf(path))}</Badge>
            {source?.exclusive && <Badge>Exclusive</Badge>}
            {source?.paused && <Badge tone="leased">Paused</Badge>}
            {source?.selector && <code class="hint clipped">{source.selector}</code>}
          </>
        }
      >
        {loaded.data !== undefined && (
          <SendButton destination={destination} label={destination === path ? undefined : "Send to topic"} />
        )}
      </Heading>
      <Progress of={loaded} />
      {loaded.data === null && <p class="hint">Its counts and messages need the scope browse:{path}.</p>}
      {source && <Tiles counts={source.counts} />}
      {source && <Charts path={path} counts={source.counts} />}
      {loaded.data !== undefined && (
        <Tabs path={path} current={tab} tabs={tabs.map((tab) => ({ ...tab, query: { selector } }))} />
      )}
    </>
  );
}
