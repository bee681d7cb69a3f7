import { useEffect, useState } from "preact/hooks";
import { may } from "../lib/access";
import type { Message } from "../lib/api";
import { plural } from "../lib/format";
import { outage } from "../lib/gateway";
import { amend } from "../lib/route";
import { remembered } from "../lib/session";
import { useStore } from "../lib/store";
import { tail } from "../lib/tail";
import { SelectorBar } from "../ui/form";
import { MessageRow } from "../ui/message";
import { Badge, curl, Empty, type Tab } from "../ui/parts";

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

interface View {
  messages: Message[];
  seen: number;
  paused?: boolean;
  connected?: boolean;
  notice?: string;
  error?: Error;
}

interface Run {
  topic: string;
  selector: string;
  /** Where the stream has got to. */
  id?: string;
  view: View;
}

/** The latest tail, which goes on from where it was when one comes back to it. */
const latest = remembered<Run | undefined>(undefined);

function runOf(topic: string, selector: string): Run {
  const last = latest.get();
  const run =
    last?.topic === topic && last.selector === selector ? last : { topic, selector, view: { messages: [], seen: 0 } };
  latest.set(run);
  return run;
}

export function tailTab(topic: string, selector = ""): Tab {
  const last = latest.get();
  return {
    name: "tail",
    label: "Live tail",
    offered: may(topic, "consume"),
    query: { selector: selector || (last?.topic === topic ? last.selector : "") },
    show: () => <Tail topic={topic} selector={selector} />,
  };
}

function Tail({ topic, selector }: { topic: string; selector: string }) {
  const run = runOf(topic, selector);
  const [, paint] = useState<View>();
  const { messages, seen, paused, connected, notice, error } = run.view;
  const update = (change: Partial<View>) => {
    run.view = { ...run.view, ...change };
  };
  // A stream from a gateway that has hung would look like a quiet topic.
  const down = Boolean(useStore(outage));
  useEffect(() => {
    const controller = new AbortController();
    const listener = {
      connected: (connected: boolean) => update({ connected }),
      notice: (notice: string) => update({ notice }),
      message: (message: Message) =>
        update({ messages: newest([message, ...run.view.messages]), seen: run.view.seen + 1 }),
    };
    update({ error: undefined, notice: undefined });
    if (!paused && !down) {
      tail(topic, selector, run, listener, controller.signal).catch((error) => update({ error, connected: false }));
    }
    // A busy topic is painted at a steady pace, not once for each message.
    const timer = setInterval(() => paint(run.view), paintMillis);
    return () => {
      controller.abort();
      clearInterval(timer);
      update({ connected: false });
    };
  }, [run, paused, down]);
  const idle = paused ? "Paused" : error ? "Stopped" : "Connecting";
  return (
    <>
      <SelectorBar selector={selector} error={error} apply={(next) => amend({ tab: "tail", selector: next })}>
        <small>
          {plural(seen, "message")}
          {seen > messages.length && `, the last ${messages.length} shown`}
        </small>
        <Badge tone={connected ? "good" : ""}>{connected ? "Listening" : idle}</Badge>
        <button type="button" onClick={() => update({ paused: !paused })}>
          {paused ? "Resume" : "Pause"}
        </button>
      </SelectorBar>
      {notice && <p class="alert mild">{notice}</p>}
      {messages.map((message) => (
        <MessageRow key={message.id} message={message} />
      ))}
      {seen === 0 && !error && (
        <Empty
          title="Waiting for messages"
          command={may(topic, "send") && curl("-d 'door opened'", `${topic}/messages`)}
        >
          They appear here as they are sent, and subscriptions still get theirs.
        </Empty>
      )}
    </>
  );
}
