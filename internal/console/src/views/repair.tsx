// Redriving, moving, returning and purging. Each is counted by a dry run, and then held to that count.
import { useState } from "preact/hooks";
import { may, mayUnder } from "../lib/access";
import { call, type Message, type Reply, refused, type Schemas, type State } from "../lib/api";
import { plural } from "../lib/format";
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

type Request = Omit<Choice, "state"> & { verb: keyof typeof verbs; state: State | "waiting"; to?: string };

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
};

function run({ verb, path, state, selector, ids, to }: Request, more: Schemas["RedriveRequest"], signal?: AbortSignal) {
  const chosen = ids ? { ids } : selector ? { selector } : verb !== "Redrive" && { all: true };
  const body = JSON.stringify({ ...(verb !== "Redrive" && { state }), ...chosen, to, ...more });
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
        `Nothing was changed, because there are now more than ${counted?.count}. Check the new count, and confirm again.`,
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
