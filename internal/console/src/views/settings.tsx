import { useState } from "preact/hooks";
import { refused, request, type Schemas, text } from "../lib/api";
import { duration, parseDuration, parseWhole } from "../lib/format";
import { type Json, members, object, typed } from "../lib/json";
import { destinationOf, go, type Kind, kindOf, nameOf } from "../lib/route";
import { Dialog, done, Opener } from "../ui/dialog";
import { Field, Form, type Values } from "../ui/form";

/** How a setting's JSON appears in a field, and how it is read back. A blank field is off. */
interface Codec {
  show(value: Json): string;
  read(label: string, text: string): Json;
  choices?: [string, string][];
  rows?: number;
}

const span: Codec = {
  show: (value) => (value === "0" ? "" : duration(Number(value))),
  read: (label, text) => String(parseDuration(label, text.trim() || "0")),
};
const whole: Codec = {
  show: (value) => (value === "0" ? "" : value),
  read: (label, text) => parseWhole(label, text.trim() || "0"),
};
const words: Codec = { show: JSON.parse, read: (_, text) => JSON.stringify(text.trim()) };
const choice = (...choices: [Json, string][]): Codec => ({ show: (value) => value, read: (_, text) => text, choices });
const structure = (off: Json): Codec => ({
  show: (value) => (value === off ? "" : value),
  read: (label, text) => typed(label, text) ?? off,
  rows: 2,
});

type Name = keyof (Schemas["QueueSettings"] & Schemas["SubscriptionSettings"]) | `backoff.${keyof Schemas["Backoff"]}`;
type Setting = [name: Name, label: string, codec: Codec, hint: string];

const groups: Record<string, Setting[]> = {
  Delivery: [
    ["selector", "Selector", { ...words, rows: 2 }, "Only messages that match arrive. Changing it keeps the backlog."],
    ["paused", "State", choice(["false", "Delivering"], ["true", "Paused"]), "Paused, it still accepts messages."],
    ["lease_ms", "Lease", span, "The time a consumer has to settle a message."],
    ["max_in_flight", "Most in flight", whole, "Over all consumers. 1 gives strict order."],
    ["plugins", "Plugins", structure("[]"), 'Applied for every consumer: [{"name": "redact", "config": {…}}]'],
  ],
  Failure: [
    ["max_deliveries", "Most deliveries", whole, "After this many, a message is dead."],
    ["backoff.min_ms", "First retry after", span, "The wait doubles with each failure."],
    ["backoff.max_ms", "Longest wait", span, "The wait grows no further."],
    ["dead_letter_to", "Forward dead messages to", words, "A destination, such as queues/dead."],
    ["dead_letter_expired", "Expired messages", choice(["false", "Are dropped"], ["true", "Become dead"]), ""],
    ["group_on_dead", "A dead message's group", choice(['"continue"', "Continues"], ['"block"', "Is blocked"]), ""],
  ],
  Retention: [
    ["default_ttl_ms", "Default time to live", span, "For messages that name none."],
    ["history_ms", "History", span, "How long finished messages stay."],
    ["dedup_window_ms", "Dedup window", span, "How long a dedup ID is remembered."],
    ["idle_timeout_ms", "Delete when idle for", span, "With nobody consuming or waiting."],
  ],
  Limits: [
    ["max_messages", "Most messages", whole, "Sends beyond this backlog are refused."],
    ["max_bytes", "Most bytes", whole, "Sends beyond this backlog are refused."],
    [
      "flow_control",
      "Flow control",
      structure("{}"),
      'Slows senders: {"messages": {"high": 10000, "low": 5000}, "min_rate": 10, "max_rate": 1000}',
    ],
  ],
};

/** The text of each field that the description has a setting for. */
function shown(description: Json): Map<Name, string> {
  const values = members(description);
  for (const [name, value] of members(values.get("backoff"))) values.set(`backoff.${name}`, value);
  return new Map(
    Object.values(groups)
      .flat()
      .flatMap(([name, , codec]) => {
        const value = values.get(name);
        return value === undefined ? [] : [[name, codec.show(value)]];
      }),
  );
}

export function Settings({ path, description }: { path: string; description: Json }) {
  const [saved, setSaved] = useState(() => shown(description));
  // Only what was edited is sent, so that another person's change to another setting survives.
  async function save(values: Values) {
    const changes: Record<string, Json> = {};
    const backoff: Record<string, Json> = {};
    for (const [name, label, codec] of Object.values(groups).flat()) {
      if (!saved.has(name) || values(name) === saved.get(name)) continue;
      const [outer = name, inner] = name.split(".");
      if (inner) backoff[inner] = codec.read(label, values(name));
      changes[outer] = inner ? object(backoff) : codec.read(label, values(name));
    }
    await text("PUT", path, { body: object(changes) });
    setSaved(new Map([...saved.keys()].map((name) => [name, values(name)])));
    done("Settings saved.");
  }
  const [initial] = useState(saved);
  return (
    <div class="settings">
      <Form action="Save changes" submit={save} buttons={<DeleteButton path={path} />}>
        {Object.entries(groups)
          .map(([title, settings]) => [title, settings.filter(([name]) => initial.has(name))] as const)
          .filter(([, settings]) => settings.length > 0)
          .map(([title, settings]) => (
            <section key={title} class="wide">
              <h3>{title}</h3>
              <div class="form">
                {settings.map(([name, label, { choices, rows }, hint]) => (
                  <Field
                    key={name}
                    {...{ name, label, hint, choices, rows }}
                    value={initial.get(name)}
                    code={Boolean(rows)}
                    placeholder="off"
                  />
                ))}
              </div>
            </section>
          ))}
      </Form>
    </div>
  );
}

function DeleteButton({ path }: { path: string }) {
  const kind = kindOf(path);
  async function remove(values: Values) {
    if (values("name").trim() !== nameOf(path)) throw new Error(`To delete it, type its name: ${nameOf(path)}`);
    await request("DELETE", path);
    go(kind === "subscription" ? destinationOf(path) : "");
    done(`Deleted ${path}.`);
  }
  return (
    <Opener label={`Delete ${kind}`} class="risky apart">
      <Dialog title={`Delete ${path}?`} action="Delete" danger submit={remove}>
        <p class="wide">Its {kind === "topic" && "subscriptions and "}messages go with it. This cannot be undone.</p>
        <Field label="Type its name to confirm" name="name" placeholder={nameOf(path)} wide required />
      </Dialog>
    </Opener>
  );
}

const purposes: Record<Kind, string> = {
  queue: "A queue gives each message to one consumer.",
  topic: "A topic gives each message to all of its subscriptions and live listeners.",
  subscription: "A subscription keeps the topic's messages from now on, and is consumed like a queue.",
};

/** Creates something in a collection, such as queues or topics/events/subscriptions. */
export function CreateButton({ collection, primary }: { collection: string; primary?: boolean }) {
  const kind = kindOf(`${collection}/`);
  async function create(values: Values) {
    const name = values("name").trim();
    if (!/^[\p{L}\p{N}][^/]*$/u.test(name)) throw new Error("A name starts with a letter or digit, and has no slash.");
    const path = `${collection}/${name}`;
    // PUT would change one that exists. A key that may not look gets the response from PUT itself.
    const existing = await request("GET", path).catch((error) => {
      if (!refused(error, 404) && !refused(error, 403)) throw error;
    });
    if (existing) throw new Error(`There is already a ${kind} named ${name}.`);
    await request("PUT", path, { body: JSON.stringify({ selector: values("selector") || undefined }) });
    go(path);
    done(`Created ${path}.`);
  }
  return (
    <Opener label={`New ${kind}`} class={primary ? "primary" : ""}>
      <Dialog title={`New ${kind}`} action="Create" submit={create}>
        <p class="wide">{purposes[kind]}</p>
        <Field label="Name" name="name" hint="Letters, digits, dots, underscores and hyphens." wide required />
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
