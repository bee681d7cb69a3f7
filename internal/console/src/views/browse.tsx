import { may } from "../lib/access";
import { type Message, parseMessage, type State } from "../lib/api";
import { time } from "../lib/format";
import { reload } from "../lib/load";
import { amend, destinationOf } from "../lib/route";
import { aboutSelector, SelectorBar } from "../ui/form";
import { List, usePage } from "../ui/list";
import { MessageRow } from "../ui/message";
import { curl, Empty } from "../ui/parts";
import { type Choice, RepairButtons, ReplayButton } from "./repair";

export function Browse({ path, state, selector, count }: Choice & { selector: string; count: number }) {
  // The list holds still while it is being read. It follows the count only to and from empty.
  const list = usePage<Message>(`${path}/messages`, {
    query: { state, selector },
    parse: parseMessage,
    still: count === 0,
  });
  const faulty = aboutSelector(list.error);
  const messages = list.data?.items ?? [];
  return (
    <>
      <SelectorBar
        selector={selector}
        error={faulty ? list.error : undefined}
        apply={(next) => (next === selector ? reload() : amend({ selector: next, after: "" }))}
      >
        {list.at && <small>as of {time(list.at)}</small>}
        <button type="button" onClick={reload}>
          Refresh
        </button>
        {state === "ready" && <ReplayButton path={path} selector={selector} />}
        {messages.length > 0 && <RepairButtons choice={{ path, state, selector }} among={messages} />}
      </SelectorBar>
      {!faulty && (
        <List of={list} empty={<Nothing path={path} state={state} selector={selector} />}>
          {(messages) =>
            messages.map((message) => (
              <MessageRow key={message.id} message={message}>
                <RepairButtons choice={{ path, state, ids: [message.id] }} among={[message]} />
              </MessageRow>
            ))
          }
        </List>
      )}
    </>
  );
}

function Nothing({ path, state, selector }: Choice) {
  if (selector) return <Empty title={`No ${state} message matches`}>Selectors test properties and headers.</Empty>;
  const destination = destinationOf(path);
  const send = (options: string) => may(destination, "send") && curl(options, `${destination}/messages`);
  const advice: Record<State, [string, (string | false)?]> = {
    ready: ["Looking here never consumes a message.", send("-d 'two pizzas'")],
    leased: [
      "A message is leased until its consumer settles it.",
      may(path, "consume") && curl("-X POST", `${path}/receive`),
    ],
    scheduled: ["Delayed messages and retries wait here.", send("-d later --url-query delay_ms=60000")],
    dead: [
      "Messages that run out of deliveries, or that a consumer rejects, stay here with the reason, unless they are forwarded.",
    ],
  };
  const [text, command] = advice[state];
  return (
    <Empty title={`No ${state} messages`} command={command}>
      {text}
    </Empty>
  );
}
