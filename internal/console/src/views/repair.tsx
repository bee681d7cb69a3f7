// Redriving, moving, returning, purging and replaying. Each is counted by a dry run, and then held to that count.
import { useState } from "preact/hooks";
import { may, mayUnder } from "../lib/access";
import { call, type Message, type Reply, refused, type Schemas, type State } from "../lib/api";
import { plural, time } from "../lib/format";
import { useLoad } from "../lib/load";
import type { Values } from "../lib/values";
import { Dialog, Opener, openDialog } from "../ui/dialog";
import { Field } from "../ui/form";
import { Alert, Pre } from "../ui/parts";
import { done } from "../ui/toast";

/** Which of a source's messages are meant: all in the state, unless a selector or ids narrow them. */
export interface Choice {
  path: string;
  state: State;
  selector?: string;
  ids?: string[];
}

export function RepairButtons({ choice, among }: { choice: Choice; among: Message[] }) {
  const { path, state, selector, ids } = choice;
  const suffix = ids ? "" : selector ? " matching" : " all";
  const size = ids ? "small" : "";
  const movable = state !== "leased" && mayUnder("", "send");
  if (!may(path, "manage")) return null;
  return (
    <>
      {state === "dead" && (
        <Opener label={`Redrive${suffix}`} class={size}>
          <Repair verb="Redrive" {...choice} />
        </Opener>
      )}
      {movable && among.some((message) => message.dead_letter) && (
        <Opener label={`Return${suffix}`} class={size}>
          <Repair verb="Return" {...choice} to="origin" />
        </Opener>
      )}
      {movable && (
        <Opener label={`Move${suffix}`} class={size}>
          <Move {...choice} />
        </Opener>
      )}
      <Opener label={`Purge${suffix}`} class={`risky ${size}`}>
        <Repair verb="Purge" {...choice} />
      </Opener>
    </>
  );
}

interface Request extends Omit<Choice, "state"> {
  verb: keyof typeof verbs;
  state: State | "waiting" | "past";
  to?: string;
  since?: string;
  until?: string;
}

const verbs = {
  Redrive: { route: "redrive", past: "Redrove", effect: () => "They become ready, with a fresh delivery count." },
  Purge: {
    route: "purge",
    past: "Purged",
    effect: (r: Request): string =>
      `This removes them from ${r.path}. Only a replay of its history can bring them back.`,
  },
  Move: {
    route: "move",
    past: "Moved",
    effect: (r: Request): string => `They go to ${r.to} in their order, with new IDs and a fresh delivery count.`,
  },
  Return: {
    route: "move",
    past: "Returned",
    effect: () => "Each dead letter goes back to the queue or subscription where it died, and to no other.",
  },
  Replay: {
    route: "replay",
    past: "Replayed",
    effect: ({ path, since, until }: Request): string =>
      `Consumers of ${path} get them again, with the same IDs. They were sent from ${since ? time(since) : "the start of the history"} until ${until ? time(until) : "now"}.`,
  },
};

function run(request: Request, more: Schemas["RedriveRequest"], signal?: AbortSignal) {
  const { verb, path, state, selector, ids, to, since, until } = request;
  // A redrive and a replay have no state to choose, and take all unless they are narrowed.
  const explicit = verb !== "Redrive" && verb !== "Replay";
  const chosen = ids ? { ids } : selector ? { selector } : explicit && { all: true };
  const body = JSON.stringify({ ...(explicit && { state }), ...chosen, to, since, until, ...more });
  // It takes as long as there are messages, and to give up would cut it off.
  return call("POST", `${path}/${verbs[verb].route}`, { body, signal, seconds: 0 });
}

function Move(choice: Choice) {
  async function next(values: Values) {
    const request: Request = { ...choice, verb: "Move", to: values.text("to") };
    if (values.raw("state") === "waiting") request.state = "waiting";
    await run({ ...request, ids: [] }, { dry_run: true }); // so that a wrong destination is shown at its field
    openDialog(<Repair {...request} />);
  }
  return (
    <Dialog title={`Move from ${choice.path}`} action="Continue" submit={next}>
      <Field label="To" name="to" placeholder="queues/retries" hint="The path of a queue or a topic." wide required />
      {!choice.ids && choice.state !== "dead" && (
        <Field
          label="Take"
          name="state"
          choices={[
            [choice.state, `The ${choice.state} messages`],
            ["waiting", "Ready and scheduled messages together"],
          ]}
          wide
        />
      )}
    </Dialog>
  );
}

export function ReplayButton({ path, selector }: { path: string; selector: string }) {
  async function next(values: Values) {
    const [since, until] = [values.moment("since"), values.moment("until")];
    if (since && until && since > until) values.refuse("until", "must not be before the start.");
    const request: Request = { verb: "Replay", path, state: "past", since, until, selector: values.text("selector") };
    // So that a wrong selector is shown at its field.
    if (request.selector)
      await call("POST", "selectors/check", { body: JSON.stringify({ selector: request.selector }) });
    openDialog(<Repair {...request} />);
  }
  if (!may(path, "manage")) return null;
  const hint = "A time such as 2025-01-31 09:00, or an age such as 2h.";
  return (
    <Opener label="Replay">
      <Dialog title={`Replay history to ${path}`} action="Continue" submit={next}>
        <p class="wide">This delivers finished messages again, here and nowhere else. They are counted first.</p>
        <Field label="Sent from" name="since" placeholder="the start of the history" hint={hint} />
        <Field label="Sent until" name="until" placeholder="now" />
        <Field label="Selector" name="selector" value={selector} hint="Blank takes every message." code wide />
      </Dialog>
    </Opener>
  );
}

function Repair(request: Request) {
  const { verb, state, selector } = request;
  const [counts, setCounts] = useState(1);
  // A reload of the page must not change the count just as it is being confirmed.
  const count = async (signal: AbortSignal): Promise<Reply> => dryRun ?? run(request, { dry_run: true }, signal);
  const { data: dryRun, error } = useLoad(count, [counts]);
  const counted: Schemas["CountResult"] | undefined = dryRun && JSON.parse(dryRun.text);
  const noun = verb === "Return" ? "dead letter" : `${state} message`;
  async function submit() {
    const reply = await run(request, { counted }).catch((error) => {
      if (!refused(error, 409)) throw error;
      setCounts(counts + 1);
      throw new Error(
        `Nothing was changed, because these are no longer the messages that were counted. Check the new count, and confirm again.`,
      );
    });
    done(`${verbs[verb].past} ${plural(JSON.parse(reply.text).count, "message")}.`, reply);
  }
  return (
    <Dialog
      title={counted ? `${verb} ${plural(counted.count, noun)}?` : `${verb} ${noun}s`}
      action={counted || error ? verb : "Counting…"}
      danger={verb === "Purge"}
      disabled={!counted?.count}
      submit={submit}
    >
      <p class="wide">{verbs[verb].effect(request)}</p>
      {selector && (
        <div class="wide">
          <Pre>{selector}</Pre>
        </div>
      )}
      {dryRun?.warnings.map((warning) => (
        <p key={warning} class="alert mild">
          Note: {warning}.
        </p>
      ))}
      <Alert error={error} />
    </Dialog>
  );
}
