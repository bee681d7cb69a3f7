import { useState } from "preact/hooks";
import { json, list, parseMessage, type Schemas, type State } from "../lib/api";
import { plural } from "../lib/format";
import { reload, useLoad } from "../lib/load";
import { destinationOf, go } from "../lib/route";
import { Dialog, done, Opener } from "../ui/dialog";
import { Field, SelectorBar } from "../ui/form";
import { MessageRow } from "../ui/message";
import { Alert, curl, Empty, More, Progress } from "../ui/parts";

/** Which of a source's messages are meant: all in the state, unless a selector or ids narrow them. */
interface Choice {
  path: string;
  state: State;
  selector?: string;
  ids?: string[];
}

export function Browse({ path, state, selector, count }: Choice & { selector: string; count: number }) {
  const [pages, setPages] = useState(1);
  // The list holds still while it is being read. It follows the count only to and from empty.
  const loaded = useLoad(
    (signal) => list(`${path}/messages`, pages, { query: { state, selector, limit: "25" }, signal }, parseMessage),
    [path, state, selector, pages, count === 0],
  );
  const page = loaded.error ? undefined : loaded.data;
  function apply(next: string) {
    if (next === selector) reload();
    else go(path, { tab: state, selector: next });
    setPages(1);
  }
  return (
    <>
      <SelectorBar selector={selector} error={loaded.error} apply={apply}>
        <button type="button" onClick={reload}>
          Refresh
        </button>
        {page && page.items.length > 0 && (
          <MendButtons choice={{ path, state, selector }} suffix={selector ? " matching" : " all"} />
        )}
      </SelectorBar>
      {!loaded.error && <Progress of={loaded} />}
      {page?.items.map((message) => (
        <MessageRow key={message.id} message={message}>
          <MendButtons choice={{ path, state, ids: [message.id] }} size="small" />
        </MessageRow>
      ))}
      {page?.items.length === 0 && <Nothing path={path} state={state} selector={selector} />}
      {page?.more && <More onClick={() => setPages(pages + 1)} />}
    </>
  );
}

function Nothing({ path, state, selector }: Choice) {
  if (selector) return <Empty title={`No ${state} message matches`}>Selectors test properties and headers.</Empty>;
  const send = `${destinationOf(path)}/messages`;
  const advice: Record<State, [string, string?]> = {
    ready: ["Looking here never consumes a message. Send one:", curl("-d 'two pizzas'", send)],
    leased: ["A message is leased until its consumer settles it. Take one:", curl("-X POST", `${path}/receive`)],
    scheduled: ["Delayed messages and retries wait here. Send one:", curl("-d later --url-query delay_ms=60000", send)],
    dead: ["Messages that run out of deliveries, or that a consumer rejects, stay here with the reason."],
  };
  const [text, command] = advice[state];
  return (
    <Empty title={`No ${state} messages`} command={command}>
      {text}
    </Empty>
  );
}

function MendButtons({ choice, suffix = "", size = "" }: { choice: Choice; suffix?: string; size?: string }) {
  return (
    <>
      {choice.state === "dead" && (
        <Opener label={`Redrive${suffix}`} class={size}>
          <Repair verb="redrive" {...choice} />
        </Opener>
      )}
      <Opener label={`Purge${suffix}`} class={`risky ${size}`}>
        <Repair verb="purge" {...choice} />
      </Opener>
    </>
  );
}

/** Asks before a redrive or a purge, with the count from a dry run. */
function Repair({ verb, path, state, selector, ids }: Choice & { verb: "redrive" | "purge" }) {
  const purge = verb === "purge";
  async function run(more: Schemas["RedriveRequest"], signal?: AbortSignal) {
    const chosen = ids ? { ids } : selector ? { selector } : purge && { all: true };
    const body = JSON.stringify({ ...(purge && { state }), ...chosen, ...more });
    return (await json<Schemas["CountResult"]>("POST", `${path}/${verb}`, { body, signal })).count;
  }
  const { data: count, error } = useLoad((signal) => run({ dry_run: true }, signal), []);
  const action = purge ? "Purge" : "Redrive";
  return (
    <Dialog
      title={count === undefined ? `${action} ${state} messages` : `${action} ${plural(count, `${state} message`)}?`}
      action={count === undefined && !error ? "Counting…" : action}
      danger={purge}
      disabled={!count}
      submit={async (values) => {
        const changed = await run({ to: values("to").trim() || undefined });
        done(`${purge ? "Purged" : "Redrove"} ${plural(changed, "message")}.`);
      }}
    >
      <p class="wide">
        {purge
          ? `This removes them from ${path}, and cannot be undone.`
          : "They become ready, with a fresh delivery count."}
        {!ids && ` Any that become ${state} before you confirm are included.`}
      </p>
      {selector && <pre class="wide">{selector}</pre>}
      {!purge && <Field label="To" name="to" placeholder={path} hint="Another destination, or blank for here." wide />}
      <Alert error={error} />
    </Dialog>
  );
}
