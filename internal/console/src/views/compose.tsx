import { json, type Schemas } from "../lib/api";
import { parseDuration, parseWhole } from "../lib/format";
import { type Json, object, typed } from "../lib/json";
import { href } from "../lib/route";
import { Dialog, done, Opener } from "../ui/dialog";
import { Field, type Values } from "../ui/form";

const headers = [
  ["type", "Type"],
  ["correlation_id", "Correlation ID"],
  ["reply_to", "Reply to"],
  ["group_id", "Group"],
  ["dedup_id", "Dedup ID"],
] as const;

export function MessageFields() {
  return (
    <>
      <Field label="Body" name="body" rows={5} code placeholder="two pizzas" />
      <Field
        label="Body type"
        name="body_type"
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
        rows={2}
        code
        placeholder='{"region": "eu", "qty": 2, "price": 9.0}'
        hint="A JSON object for selectors to test. 2 is an integer, and 2.0 a double."
      />
      <details class="wide">
        <summary>Headers</summary>
        <div class="form">
          <Field label="Priority" name="priority" placeholder="4" hint="From 0 to 9, which goes first." />
          <Field label="Delay" name="delay_ms" placeholder="none" hint="Such as 30s or 10m." />
          <Field label="Time to live" name="ttl_ms" placeholder="the destination's" />
          {headers.map(([name, label]) => (
            <Field key={name} label={label} name={name} />
          ))}
        </div>
      </details>
    </>
  );
}

/** Reads MessageFields. */
export function composed(values: Values): Json {
  const given = (name: string, write: (text: string) => Json | undefined) =>
    values(name) === "" ? undefined : write(values(name));
  const type = values("body_type");
  const body = given("body", (text) => {
    if (type === "text") return JSON.stringify(text);
    return type === "bytes" ? JSON.stringify(text.replace(/\s/g, "")) : typed("The body", text);
  });
  return object({
    body,
    body_type: body && JSON.stringify(type),
    properties: typed("The properties field", values("properties")),
    priority: given("priority", (text) => parseWhole("Priority", text)),
    delay_ms: given("delay_ms", (text) => String(parseDuration("Delay", text))),
    ttl_ms: given("ttl_ms", (text) => String(parseDuration("Time to live", text))),
    ...Object.fromEntries(headers.map(([name]) => [name, given(name, JSON.stringify)])),
  });
}

export function SendButton({ destination, label = "Send message" }: { destination: string; label?: string }) {
  async function send(values: Values) {
    const body = object({ messages: `[${composed(values)}]` });
    const [sent] = (await json<Schemas["SendResult"]>("POST", `${destination}/send`, { body })).messages;
    if (!sent || sent.dropped) throw new Error("This temporary destination has gone, so the message was dropped.");
    const text = sent.duplicate ? "Not sent again: that dedup ID has been used." : "Message sent.";
    done(text, ["Show deliveries", href(`messages/${sent.id}`)]);
  }
  return (
    <Opener label={label} class="primary">
      <Dialog title={`Send to ${destination}`} action="Send" submit={send}>
        <MessageFields />
      </Dialog>
    </Opener>
  );
}
