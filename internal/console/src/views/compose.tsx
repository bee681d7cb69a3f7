import { may } from "../lib/access";
import { call, NoResponse, Problem, type Schemas } from "../lib/api";
import { duration } from "../lib/format";
import { type Json, members, object } from "../lib/json";
import { href } from "../lib/route";
import type { Values } from "../lib/values";
import { Dialog, Opener } from "../ui/dialog";
import { Field } from "../ui/form";
import { done } from "../ui/toast";

const headers = [
  ["type", "Type"],
  ["correlation_id", "Correlation ID"],
  ["reply_to", "Reply to"],
  ["group_id", "Group"],
  ["dedup_id", "Dedup ID"],
] as const;

/** The fields of a message to send. They begin with those of message, if there is one. A schedule's has no dedup ID. */
export function MessageFields({ message, scheduled }: { message?: Json; scheduled?: boolean }) {
  const fields = members(message);
  const plain: Schemas["OutgoingMessage"] = JSON.parse(message ?? "{}");
  const written = fields.get("body");
  const inferred = written === undefined || written.startsWith('"') ? "text" : "object";
  const type = !plain.body_type || plain.body_type === "none" ? inferred : plain.body_type;
  const span = (ms?: number) => (typeof ms === "number" ? duration(ms) : "");
  return (
    <>
      <Field
        label="Body"
        name="body"
        value={written && (type === "text" || type === "bytes") ? String(plain.body ?? "") : written}
        rows={4}
        code
        placeholder="two pizzas"
      />
      <Field
        label="Body type"
        name="body_type"
        value={type}
        wide
        choices={[
          ["text", "Text"],
          ["object", "JSON"],
          ["bytes", "Bytes, as base64"],
          ["map", "Map: a flat JSON object"],
          ["stream", "Stream: a flat JSON array"],
        ]}
      />
      <Field
        label="Properties"
        name="properties"
        value={fields.get("properties")}
        rows={2}
        code
        placeholder='{"region": "eu", "qty": 2, "price": 9.0}'
        hint="A JSON object for selectors to test. 2 is an integer, and 2.0 a double."
      />
      <details class="wide">
        <summary>Headers</summary>
        <div class="form">
          <Field
            label="Priority"
            name="priority"
            value={`${plain.priority ?? ""}`}
            placeholder="4"
            hint="From 0 to 9, which goes first."
          />
          <Field
            label="Delay"
            name="delay_ms"
            value={span(plain.delay_ms)}
            placeholder="none"
            hint="Such as 30s or 10m."
          />
          <Field label="Time to live" name="ttl_ms" value={span(plain.ttl_ms)} placeholder="the destination's" />
          {headers.map(
            ([name, label]) =>
              !(scheduled && name === "dedup_id") && (
                <Field key={name} label={label} name={name} value={plain[name] ?? ""} />
              ),
          )}
        </div>
      </details>
    </>
  );
}

/** Reads MessageFields. What was not edited stays exactly as it is in message, with or without a field. */
export function composed(values: Values, message?: Json): Json {
  const fields: Record<string, Json | undefined> = Object.fromEntries(members(message));
  const read = (name: string, value: () => Json | undefined) => {
    if (values.changed(name)) fields[name] = values.raw(name) === "" ? undefined : value();
  };
  if (values.changed("body") || values.changed("body_type")) {
    const [type, text] = [values.raw("body_type"), values.raw("body")];
    if (type === "text" || type === "bytes")
      fields.body = text ? JSON.stringify(type === "text" ? text : text.replace(/\s/g, "")) : undefined;
    else fields.body = values.json("body");
    fields.body_type = fields.body && JSON.stringify(type);
  }
  read("properties", () => values.json("properties"));
  read("priority", () => values.whole("priority", 0, 9n));
  for (const name of ["delay_ms", "ttl_ms"]) read(name, () => values.duration(name));
  for (const [name] of headers) read(name, () => JSON.stringify(values.raw(name)));
  return object(fields);
}

/** The Idempotency-Key of each send that has not been confirmed. To send it again, even from a new dialog, is to repeat it. */
const unconfirmed = new Map<string, string>();

async function send(destination: string, values: Values) {
  const body = object({ messages: `[${composed(values)}]` });
  const request = `${destination} ${body}`;
  const key = unconfirmed.get(request) ?? `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  unconfirmed.set(request, key);
  const reply = await call("POST", `${destination}/send`, { body, headers: { "Idempotency-Key": key } }).catch(
    (error) => {
      if (!(error instanceof NoResponse || (error instanceof Problem && error.document.code === "outcome_unknown")))
        throw error;
      throw new Error(
        "No confirmation came, so the message may or may not have been sent. Press Send again: unchanged, and within the destination's dedup window, it is stored only once.",
      );
    },
  );
  unconfirmed.delete(request);
  const [sent] = (JSON.parse(reply.text) as Schemas["SendResult"]).messages;
  if (!sent || sent.dropped) throw new Error("This temporary destination has gone, so the message was dropped.");
  const text =
    sent.duplicate && values.raw("dedup_id") ? "Not sent again: that dedup ID has been used." : "Message sent.";
  done(text, reply, ["Show timeline", href(`messages/${sent.id}`)]);
}

export function SendButton({ destination, label = "Send message" }: { destination: string; label?: string }) {
  if (!may(destination, "send")) return null;
  return (
    <Opener label={label} class="primary">
      <Dialog title={`Send to ${destination}`} action="Send" submit={(values) => send(destination, values)}>
        <MessageFields />
      </Dialog>
    </Opener>
  );
}
