import { useEffect, useRef, useState } from "preact/hooks";
import { type Message, type Query, refused, text } from "../lib/api";
import { plural } from "../lib/format";
import { live, useLoad } from "../lib/load";
import { go, nameOf } from "../lib/route";
import { tail } from "../lib/tail";
import { SelectorBar } from "../ui/form";
import { MessageRow } from "../ui/message";
import { Badge, curl, Empty, Heading, More, Progress, Tabs } from "../ui/parts";
import { SendButton } from "./compose";
import { loadSources, SourceRow, SourceTable } from "./destinations";
import { CreateButton, Settings } from "./settings";

const tabs = { subscriptions: "Subscriptions", tail: "Live tail", settings: "Settings" };

export function TopicPage({ path, query }: { path: string; query: Query }) {
  const loaded = useLoad((signal) => text("GET", path, { signal }), [path], live);
  const gone = refused(loaded.error, 404);
  const { tab = "subscriptions", selector = "" } = query;
  return (
    <>
      <Heading title={nameOf(path)} trail={[["Destinations", ""]]} badges={<Badge>Topic</Badge>}>
        {!gone && <CreateButton collection={`${path}/subscriptions`} />}
        {!gone && <SendButton destination={path} />}
      </Heading>
      {(tab !== "tail" || gone) && <Progress of={loaded} />}
      {!gone && (
        <section class="card">
          <Tabs
            path={path}
            tabs={Object.entries(tabs).map(([name, label]) => ({ label, query: { tab: name }, current: name === tab }))}
          />
          {tab === "subscriptions" && loaded.data && <Subscriptions topic={path} />}
          {tab === "tail" && <Tail topic={path} selector={selector} />}
          {tab === "settings" && loaded.data && <Settings path={path} description={loaded.data} />}
        </section>
      )}
    </>
  );
}

function Subscriptions({ topic }: { topic: string }) {
  const [pages, setPages] = useState(1);
  const loaded = useLoad((signal) => loadSources(`${topic}/subscriptions`, pages, signal), [topic, pages], live);
  if (!loaded.data) return <Progress of={loaded} />;
  if (loaded.data.items.length === 0) {
    return (
      <Empty title="No subscriptions yet" command={curl("-X PUT", `${topic}/subscriptions/audit`)}>
        A subscription keeps this topic's messages until they are consumed. Create one above, or from a shell:
      </Empty>
    );
  }
  return (
    <>
      <SourceTable noun="Subscription">
        {loaded.data.items.map((source) => (
          <SourceRow key={source.path} source={source} />
        ))}
      </SourceTable>
      {loaded.data.more && <More onClick={() => setPages(pages + 1)} />}
    </>
  );
}

const keptMessages = 200;
const keptCharacters = 32 << 20;
const paintMillis = 100;

/** Cuts a list, newest first, to what is kept. */
function newest(messages: Message[]): Message[] {
  let room = keptCharacters;
  return messages.slice(0, keptMessages).filter((message) => {
    const fits = room > 0;
    room -= message.body?.length ?? 0;
    return fits;
  });
}

interface TailState {
  messages: Message[];
  seen: number;
  connected?: boolean;
  notice?: string;
  error?: Error;
}

function useTail(topic: string, selector: string, paused: boolean): TailState {
  const [state, setState] = useState<TailState>({ messages: [], seen: 0 });
  const run = useRef<{ selector?: string; id?: string; state: TailState }>({ state });
  useEffect(() => {
    if (run.current.selector !== selector) run.current = { selector, state: { messages: [], seen: 0 } };
    const current = run.current;
    const update = (change: Partial<TailState>) => {
      current.state = { ...current.state, ...change };
    };
    update({ connected: false, error: undefined });
    setState(current.state);
    if (paused) return;
    const controller = new AbortController();
    const listener = {
      connected: (connected: boolean) => update(connected ? { connected, notice: undefined } : { connected }),
      notice: (notice: string) => update({ notice }),
      message: (message: Message) =>
        update({ messages: newest([message, ...current.state.messages]), seen: current.state.seen + 1 }),
    };
    tail(topic, selector, current, listener, controller.signal).catch((error) => update({ error }));
    // A busy topic is painted at a steady pace, not once for each message.
    const timer = setInterval(() => setState(current.state), paintMillis);
    return () => {
      controller.abort();
      clearInterval(timer);
    };
  }, [topic, selector, paused]);
  return state;
}

function Tail({ topic, selector }: { topic: string; selector: string }) {
  const [paused, setPaused] = useState(false);
  const { messages, seen, connected, notice, error } = useTail(topic, selector, paused);
  const idle = paused ? "Paused" : error ? "Stopped" : "Connecting";
  return (
    <>
      <SelectorBar selector={selector} error={error} apply={(next) => go(topic, { tab: "tail", selector: next })}>
        <small>
          {plural(seen, "message")}
          {seen > messages.length && `, the last ${messages.length} shown`}
        </small>
        <Badge tone={connected ? "good" : ""}>{connected ? "Listening" : idle}</Badge>
        <button type="button" onClick={() => setPaused(!paused)}>
          {paused ? "Resume" : "Pause"}
        </button>
      </SelectorBar>
      {notice && <p class="alert mild">{notice}</p>}
      {messages.map((message) => (
        <MessageRow key={message.id} message={message} />
      ))}
      {seen === 0 && !error && (
        <Empty title="Waiting for messages" command={curl("-d 'door opened'", `${topic}/messages`)}>
          They appear here as they are sent, and subscriptions still get theirs. Send one:
        </Empty>
      )}
    </>
  );
}
