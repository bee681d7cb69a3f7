import { may, mayUnder, seesAll } from "../lib/access";
import type { Query, Schemas } from "../lib/api";
import { useDescription } from "../lib/description";
import { amend, nameOf } from "../lib/route";
import { Filter } from "../ui/form";
import { Toolbar } from "../ui/list";
import { Badge, curl, Empty, Heading, Progress, type Tab, Tabs } from "../ui/parts";
import { SendButton } from "./compose";
import { CreateButton } from "./lifecycle";
import { useSettingsTab } from "./settings";
import { auditTab, feedTabs } from "./source";
import { SortChoice, Sources } from "./sources";
import { tailTab } from "./tail";

export function TopicPage({ path, query }: { path: string; query: Query }) {
  const loaded = useDescription(path);
  const description = loaded.data ?? undefined;
  const topic: Partial<Schemas["Topic"]> = JSON.parse(description ?? "{}");
  const tabs: Tab[] = [
    {
      name: "subscriptions",
      offered: mayUnder(`${path}/subscriptions/`, "browse"),
      show: () => <Subscriptions topic={path} query={query} />,
    },
    tailTab(path, query.selector),
    ...feedTabs(path, topic.schedule_count),
    useSettingsTab({ path, description, stored: loaded.set }),
    auditTab(path),
  ];
  const there = loaded.data !== undefined;
  return (
    <>
      <Heading title={nameOf(path)} trail={[["Overview", ""]]} badges={<Badge>Topic</Badge>}>
        {there && <CreateButton collection={`${path}/subscriptions`} />}
        {there && <SendButton destination={path} />}
      </Heading>
      <Progress of={loaded} />
      {loaded.data === null && <p class="hint">Its settings need the scope browse:{path}.</p>}
      {there && <Tabs path={path} current={query.tab} tabs={tabs} />}
    </>
  );
}

function Subscriptions({ topic, query: { search, sort } }: { topic: string; query: Query }) {
  const example = `${topic}/subscriptions/audit`;
  const none = seesAll(`${topic}/subscriptions/`) ? "No subscriptions yet" : "No subscriptions that you may browse";
  const empty = search ? (
    <Empty title="No subscription matches">Try a shorter filter.</Empty>
  ) : (
    <Empty title={none} command={may(example, "manage") && curl("-X PUT", example)}>
      A subscription keeps this topic's messages until they are consumed.
    </Empty>
  );
  return (
    <>
      <Toolbar>
        <Filter label="Filter by name" value={search} apply={(search) => amend({ search, after: "" })} />
        <SortChoice sort={sort} />
      </Toolbar>
      <Sources query={{ topic: nameOf(topic), search, sort }} empty={empty} />
    </>
  );
}
