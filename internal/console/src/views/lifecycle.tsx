// Creating and deleting queues, topics and subscriptions.
import { may, mayUnder } from "../lib/access";
import { type Counts, call, create, states } from "../lib/api";
import { useDescription } from "../lib/description";
import { number, plural } from "../lib/format";
import { destinationOf, go, type Kind, kindOf, nameOf } from "../lib/route";
import { FieldError, type Values } from "../lib/values";
import { Dialog, Opener } from "../ui/dialog";
import { Field } from "../ui/form";
import { Alert } from "../ui/parts";
import { done } from "../ui/toast";
import { useAffected } from "./sources";

const purposes: Record<Kind, string> = {
  queue: "A queue gives each message to one consumer.",
  topic: "A topic gives each message to all of its subscriptions and live listeners.",
  subscription: "A subscription keeps the topic's messages from now on, and is consumed like a queue.",
};

export function NameField() {
  return <Field label="Name" name="name" hint="Letters, digits, dots, underscores and hyphens." wide required />;
}

/** Creates something in a collection, such as queues or topics/events/subscriptions. */
export function CreateButton({ collection, primary }: { collection: string; primary?: boolean }) {
  const kind = kindOf(`${collection}/`);
  async function submit(values: Values) {
    const path = `${collection}/${values.name("name")}`;
    if (!may(path, "manage")) throw new FieldError("name", `That name needs the scope manage:${path}.`);
    const reply = await create(path, JSON.stringify({ selector: values.text("selector") || undefined }));
    go(path);
    done(`Created ${path}.`, reply);
  }
  if (!mayUnder(`${collection}/`, "manage")) return null;
  return (
    <Opener label={`New ${kind}`} class={primary ? "primary" : ""}>
      <Dialog title={`New ${kind}`} action="Create" submit={submit}>
        <p class="wide">{purposes[kind]}</p>
        <NameField />
        {kind === "subscription" && (
          <Field
            label="Selector"
            name="selector"
            placeholder="region = 'eu'"
            hint="Blank takes every message."
            code
            wide
          />
        )}
      </Dialog>
    </Opener>
  );
}

const total = (counts: Counts) => states.reduce((sum, state) => sum + counts[state], 0);

/** Words what a source holds, as in "its 3 messages (2 ready, 1 dead)". */
export function itsMessages(counts?: Counts): string {
  if (!counts || total(counts) === 0) return "its messages";
  const held = states.filter((state) => counts[state] > 0).map((state) => `${number(counts[state])} ${state}`);
  return `its ${plural(total(counts), "message")} (${held.join(", ")})`;
}

/** What it warns of follows the gateway for as long as it is open. */
export function DeleteDialog({ path, deleted }: { path: string; deleted(): void }) {
  const kind = kindOf(path);
  const description = useDescription(path);
  const { counts }: { counts?: Counts } = JSON.parse(description.data ?? "{}");
  const forwarders = useAffected(kind !== "subscription" && { dead_letter_to: path });
  const subscriptions = useAffected(
    kind === "topic" && { topic: nameOf(path), sort: "backlog" },
    (source) => `${nameOf(source.path)} (${plural(total(source.counts), "message")})`,
  );
  const loads = [description, forwarders.loaded, subscriptions.loaded];
  const loading = loads.some(({ data, error }) => data === undefined && !error);
  async function remove(values: Values) {
    if (values.text("name") !== nameOf(path))
      throw new FieldError("name", `To delete it, type its name: ${nameOf(path)}`);
    const reply = await call("DELETE", path);
    deleted();
    go(kind === "subscription" ? destinationOf(path) : "");
    done(`Deleted ${path}.`, reply);
  }
  const others = {
    queue: "history, push, schedules and intakes",
    topic: "subscriptions, schedules and intakes",
    subscription: "push",
  };
  return (
    <Dialog title={`Delete ${path}?`} action="Delete" danger disabled={loading} submit={remove}>
      <p class="wide">
        This also deletes {itsMessages(counts)}, and its {others[kind]}. It cannot be undone.
      </p>
      {subscriptions.names && <p class="alert mild">Its subscriptions are {subscriptions.names}.</p>}
      {forwarders.names && (
        <p class="alert mild">
          Dead messages are forwarded here from {forwarders.names}. From now on they will stay where they die, and
          nothing that consumes from here will see them.
        </p>
      )}
      {kind !== "subscription" && forwarders.caveat && (
        <p class="wide">Dead messages may be forwarded here. {forwarders.caveat}</p>
      )}
      <Alert error={loads.find(({ error }) => error)?.error} />
      <Field label="Type its name to confirm" name="name" placeholder={nameOf(path)} wide required />
    </Dialog>
  );
}
