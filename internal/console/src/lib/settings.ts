// Each setting of a queue, topic or subscription: its words, and how its JSON appears in a field and is read back.
import { duration } from "./format";
import { type Json, members, object, parts } from "./json";
import type { Values } from "./values";

interface Codec {
  show(value: Json): string;
  read(values: Values, name: string): Json | undefined;
  /** What a blank field means. Without this, it must not be blank. */
  blank?: string;
  choices?: [Json, string][];
  rows?: number;
}

const span = (least?: number, most?: number): Codec => ({
  show: (value) => duration(Number(value)),
  read: (values, name) => values.duration(name, least, most),
});
const whole = (most?: bigint): Codec => ({ show: String, read: (values, name) => values.whole(name, 0, most) });
const decimal: Codec = { show: String, read: (values, name) => values.decimal(name) };
const words = (blank: string): Codec => ({
  show: JSON.parse,
  read: (values, name) => JSON.stringify(values.text(name)),
  blank,
});
const choice = (...choices: [Json, string][]): Codec => ({
  show: String,
  read: (values, name) => values.raw(name),
  choices,
});
const flag = (no: string, yes: string) => choice(["false", no], ["true", yes]);

/** For a setting that 0 turns off. */
const optional = ({ show, read }: Codec, blank = "off"): Codec => ({
  show: (value) => (value === "0" ? "" : show(value)),
  read: (values, name) => (values.text(name) ? read(values, name) : "0"),
  blank,
});

/** For a part of flow_control, which is left out when it is blank. */
const part = ({ show, read }: Codec): Codec => ({
  show,
  read: (values, name) => (values.text(name) ? read(values, name) : undefined),
  blank: "off",
});

/** A plugin's name, and the text of its config. The field's text is a JSON array of these. */
export type PluginUse = [name: string, config: string];

const plugins: Codec = {
  show: (value) =>
    JSON.stringify(parts(value).map((ref): PluginUse => [JSON.parse(ref).name, members(ref).get("config") ?? ""])),
  read(values) {
    const refs: Json[] = [];
    for (let i = 0; values.control(`plugin ${i}`); i++) {
      refs.push(object({ name: JSON.stringify(values.raw(`plugin ${i}`)), config: values.json(`config ${i}`) }));
    }
    return `[${refs.join(",")}]`;
  },
};

const int32 = 2n ** 31n - 1n;

/** The name is its place in the API's JSON. */
export type Setting = [name: string, label: string, codec: Codec, hint?: string];

export const groups: Record<string, Setting[]> = {
  Delivery: [
    [
      "selector",
      "Selector",
      { ...words("every message"), rows: 2 },
      "Only messages that match arrive. Changing it keeps the backlog.",
    ],
    ["paused", "State", flag("Delivering", "Paused"), "Paused, it still accepts messages."],
    ["lease_ms", "Lease", span(100, 43_200_000), "The time a consumer has to settle a message."],
    [
      "exclusive",
      "Consumers",
      flag("Share the messages", "One at a time (exclusive)"),
      "If exclusive, each needs a connection.",
    ],
    [
      "max_in_flight",
      "Most in flight",
      optional(whole(int32), "no limit"),
      "Over all consumers. 1 gives strict order.",
    ],
    ["max_rate", "Most deliveries a second", optional(decimal, "no limit"), "Over all consumers. 0.5 is one every 2s."],
    ["alias", "Alias", words("none"), "A second name, unique over all topics."],
  ],
  Failure: [
    ["max_deliveries", "Most deliveries", optional(whole(int32), "no limit"), "After this many, a message is dead."],
    ["backoff.min_ms", "First retry after", span(), "The wait doubles with each failure."],
    ["backoff.max_ms", "Longest wait", span(), "The wait grows no further."],
    ["dead_letter_to", "Forward dead messages to", words("nowhere"), "A destination, such as queues/dead."],
    ["dead_letter_expired", "Expired messages", flag("Are dropped", "Become dead")],
    ["group_on_dead", "A dead message's group", choice(['"continue"', "Continues"], ['"block"', "Is blocked"])],
  ],
  Plugins: [["plugins", "Plugins", plugins]],
  Retention: [
    ["default_ttl_ms", "Default time to live", optional(span(), "for ever"), "For messages that name none."],
    ["history_ms", "History", span(), "How long finished messages stay."],
    ["dedup_window_ms", "Dedup window", span(), "How long a dedup ID is remembered."],
    ["idle_timeout_ms", "Delete when idle for", optional(span(), "never"), "With nobody consuming or waiting."],
    ["auto_delete", "When its last attachment ends", flag("It stays", "It is deleted")],
  ],
  Quotas: [
    ["max_messages", "Most messages", optional(whole(), "no limit"), "Sends beyond this backlog are refused."],
    ["max_bytes", "Most bytes", optional(whole(), "no limit"), "Sends beyond this backlog are refused."],
  ],
  "Flow control": [
    ["flow_control.messages.high", "Slow senders above, in messages", part(whole())],
    ["flow_control.bytes.high", "Slow senders above, in bytes", part(whole())],
    ["flow_control.max_rate", "Starting rate", part(decimal), "Messages a second, over all senders."],
    ["flow_control.messages.low", "Free them below, in messages", part(whole())],
    ["flow_control.bytes.low", "Free them below, in bytes", part(whole())],
    ["flow_control.min_rate", "Lowest rate", part(decimal), "What the rate falls towards."],
  ],
};

const settings = Object.values(groups).flat();

/** The text of each field that a description has a setting for. */
export function shown(description: Json): Map<string, string> {
  const top = members(description);
  const texts = new Map<string, string>();
  for (const [name, , codec] of settings) {
    const [first = "", ...rest] = name.split(".");
    const value = rest.reduce<Json | undefined>((outer, step) => members(outer).get(step), top.get(first));
    if (top.has(first)) texts.set(name, value === undefined ? "" : codec.show(value));
  }
  return texts;
}

const codecs = new Map(settings.map(([name, , codec]) => [name, codec]));

const read = (values: Values, name: string) => codecs.get(name)?.read(values, name);

/** Refuses bounds that cross, where the gateway would move the one that was not sent. */
function readBackoff(values: Values, edited: string[]): Json {
  const [min_ms, max_ms] = [read(values, "backoff.min_ms"), read(values, "backoff.max_ms")];
  if (Number(min_ms) > Number(max_ms)) {
    if (edited.includes("backoff.max_ms"))
      values.refuse("backoff.max_ms", `must be at least the first, ${duration(Number(min_ms))}.`);
    values.refuse("backoff.min_ms", `must be at most the longest wait, ${duration(Number(max_ms))}.`);
  }
  return object({
    min_ms: edited.includes("backoff.min_ms") ? min_ms : undefined,
    max_ms: edited.includes("backoff.max_ms") ? max_ms : undefined,
  });
}

/** The gateway replaces it whole. */
function readFlowControl(values: Values): Json {
  const get = (name: string) => read(values, `flow_control.${name}`);
  const refuse = (name: string, predicate: string) => values.refuse(`flow_control.${name}`, predicate);
  const [messages, bytes] = ["messages", "bytes"].map((unit) => {
    const [high, low] = [get(`${unit}.high`), get(`${unit}.low`)];
    if (high === undefined && low === undefined) return undefined;
    if (Number(high ?? 0) < Math.max(1, Number(low ?? 0)))
      refuse(`${unit}.high`, "must be at least 1, and at least the mark that frees them.");
    return object({ high, low });
  });
  const [min_rate, max_rate] = [get("min_rate"), get("max_rate")];
  if (!messages && !bytes)
    return min_rate || max_rate
      ? refuse("messages.high", "is needed for the rates. To turn flow control off, clear them too.")
      : "{}";
  if (!Number(min_rate)) refuse("min_rate", "must be above 0.");
  if (Number(max_rate ?? 0) < Number(min_rate)) refuse("max_rate", "must be at least the lowest rate.");
  return object({ messages, bytes, min_rate, max_rate });
}

/** The JSON of the settings that were edited, and of no others, so that another person's change survives. */
export function changes(values: Values, edited: string[]): Record<string, Json | undefined> {
  const names = new Set(edited.map((name) => name.split(".")[0] ?? name));
  const readWhole = (name: string) =>
    name === "backoff"
      ? readBackoff(values, edited)
      : name === "flow_control"
        ? readFlowControl(values)
        : read(values, name);
  return Object.fromEntries([...names].map((name) => [name, readWhole(name)]));
}
