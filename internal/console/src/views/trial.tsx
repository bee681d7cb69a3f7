import { useState } from "preact/hooks";
import { call, type Message, Problem, parseMessage, type Schemas } from "../lib/api";
import { members, object } from "../lib/json";
import type { Values } from "../lib/values";
import { Field, Form } from "../ui/form";
import { Content } from "../ui/message";
import { Alert, Badge, Empty, Facts, Pre } from "../ui/parts";
import { composed, MessageFields } from "./compose";

interface Outcome {
  /** The module that it came from. */
  sha256: string;
  sent: Schemas["OutgoingMessage"];
  message?: Message;
  failure?: Problem;
  logs?: Schemas["PluginLog"][];
}

/** Runs a message through a plugin, and shows what comes out. */
export function Trial({ plugin: { name, sha256 } }: { plugin: Schemas["Plugin"] }) {
  const [outcome, setOutcome] = useState<Outcome>();
  async function test(values: Values) {
    setOutcome(undefined);
    const sent = composed(values);
    const body = object({ message: sent, config: values.json("config") });
    const about = { sha256, sent: JSON.parse(sent) };
    try {
      const { text } = await call("POST", `plugins/${name}/test`, { body });
      const message = members(text).get("message");
      setOutcome({ ...about, logs: JSON.parse(text).logs, message: message ? parseMessage(message) : undefined });
    } catch (error) {
      if (!(error instanceof Problem && error.document.code === "plugin_failed")) throw error;
      setOutcome({ ...about, logs: error.document.logs, failure: error });
    }
  }
  return (
    <div class="columns">
      <section class="card padded">
        <h2>Test with a message</h2>
        <Form action="Run test" submit={test}>
          <Field label="Config" name="config" rows={2} code hint="JSON, if the plugin takes any." />
          <MessageFields />
        </Form>
      </section>
      <section class="card padded" aria-label="Result" aria-live="polite">
        {outcome?.sha256 === sha256 ? (
          <Result {...outcome} />
        ) : (
          <Empty title="No result yet">A test sends and stores nothing.</Empty>
        )}
      </section>
    </div>
  );
}

/** The headers that a transform can change. */
const changeable = [
  ["type", "Type"],
  ["content_type", "Content type"],
  ["body_type", "Body type"],
] as const;

function Result({ sent, message, failure, logs = [] }: Outcome) {
  const before = { body_type: "none", ...sent };
  const changed = changeable.filter(([name]) => message && message[name] !== before[name]);
  return (
    <>
      <div class="row">
        <h2>Result</h2>
        {failure ? (
          <Badge tone="dead">Failed</Badge>
        ) : message ? (
          <Badge tone="good">Kept</Badge>
        ) : (
          <Badge tone="leased">Filtered out</Badge>
        )}
      </div>
      <Alert error={failure} />
      {message && <Content message={message} />}
      {changed.length > 0 && (
        <div class="content">
          <h2>Changed headers</h2>
          <Facts
            facts={changed.map(([name, label]) => [label, `${before[name] ?? "none"} → ${message?.[name] ?? "none"}`])}
          />
        </div>
      )}
      {logs.length > 0 && (
        <div class="content">
          <h2>Log</h2>
          <Pre>{logs.map(({ level, text }) => `${level.padEnd(5)} ${text}`).join("\n")}</Pre>
        </div>
      )}
    </>
  );
}
