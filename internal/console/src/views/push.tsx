import { may } from "../lib/access";
import { call, change, create, get, refused, type Schemas } from "../lib/api";
import { duration, time } from "../lib/format";
import { type Json, object } from "../lib/json";
import { type Loaded, live, useLoad } from "../lib/load";
import { remembered } from "../lib/session";
import { useStore } from "../lib/store";
import type { Values } from "../lib/values";
import { Dialog, Opener } from "../ui/dialog";
import { type Choices, Field } from "../ui/form";
import { Badge, Copyable, curl, Empty, Facts, Progress, type Tab, Time } from "../ui/parts";
import { done } from "../ui/toast";

type Push = Schemas["Push"];

/** The secrets that the gateway has made up, by source. It shows each only once, so they stay until they are dismissed. */
const secrets = remembered<Record<string, string | undefined>>({});

const setSecret = (source: string, secret?: string) => secrets.set({ ...secrets.get(), [source]: secret });

function health(push: Push, sourcePaused?: boolean): [label: string, tone: string, meaning: string] {
  if (push.state === "paused")
    return ["Paused", "dead", "The service responded with 410, so nothing is posted until you resume."];
  if (sourcePaused)
    return ["Source paused", "leased", "Nothing is posted until the source delivers again. That is in its settings."];
  if (push.state === "unreachable")
    return ["Unreachable", "dead", "The service cannot be reached. Messages wait, and use up no deliveries."];
  if (push.failing_since)
    return ["Failing", "dead", `No call has succeeded since one failed at ${time(push.failing_since)}.`];
  if (push.slowed_to) return ["Slowed", "leased", "The service was overloaded. Calls speed up again as they succeed."];
  return ["Active", "good", "Each message is posted to the service."];
}

export function usePushTab(source: string, sourcePaused?: boolean): Tab {
  const offered = may(source, "consume", "manage");
  const secret = useStore(secrets)[source];
  const loaded = useLoad(
    async (signal) =>
      offered
        ? get<Push>(`${source}/push`, { signal }).catch((error) => (refused(error, 404) ? null : Promise.reject(error)))
        : null,
    [source, offered],
    live,
  );
  const [label, tone] = loaded.data ? health(loaded.data, sourcePaused) : [];
  return {
    name: "push",
    offered,
    note: tone === "dead" && label?.toLowerCase(),
    show: () => <PushTab {...{ source, sourcePaused, secret, loaded }} />,
  };
}

const formats: Choices = [
  ["message", "The message's JSON"],
  ["raw", "The raw body"],
  ["cloudevents", "A CloudEvent"],
];

function EditButton({ source, push }: { source: string; push?: Push }) {
  async function save(values: Values) {
    const edited = (name: string, read: () => Json | undefined) => (values.changed(name) ? read() : undefined);
    const text = (name: string) => edited(name, () => JSON.stringify(values.text(name)));
    const body = object({
      url: text("url"),
      format: text("format"),
      secret: text("secret"),
      concurrency: edited("concurrency", () => values.whole("concurrency", 1, 1000n)),
      timeout_ms: edited("timeout_ms", () => values.duration("timeout_ms", 1, 3_600_000)),
      headers: values.json("headers"),
    });
    const reply = await (push ? change : create)(`${source}/push`, body).catch((error) => {
      throw refused(error, 412) ? new Error("Nothing was saved, because someone has just set up a push here.") : error;
    });
    const { secret }: Push = JSON.parse(reply.text);
    if (secret || values.changed("secret")) setSecret(source, secret);
    done("Push saved.", reply);
  }
  const resumes = push?.state === "paused";
  return (
    <Opener label={!push ? "Set up push" : resumes ? "Resume" : "Edit"}>
      <Dialog title={`Push ${source} to a service`} action={resumes ? "Resume" : "Save"} submit={save}>
        <Field label="URL" name="url" value={push?.url} placeholder="https://example.com/hook" wide required />
        <Field label="Each call holds" name="format" value={push?.format} choices={formats} wide />
        <Field label="Calls at once" name="concurrency" value={String(push?.concurrency ?? 16)} required />
        <Field label="Timeout" name="timeout_ms" value={duration(push?.timeout_ms ?? 30_000)} required />
        <Field
          label="Headers"
          name="headers"
          rows={2}
          code
          placeholder='{"Authorization": "Bearer …"}'
          hint="They are never shown again. Blank keeps any that are set, and {} removes them."
        />
        <Field
          label="Signing secret"
          name="secret"
          placeholder="whsec_…"
          hint={push ? "Blank keeps it. After a change, calls are signed with both for a day." : "Blank makes one up."}
          code
          wide
        />
      </Dialog>
    </Opener>
  );
}

interface Props {
  source: string;
  sourcePaused?: boolean;
  secret?: string;
  loaded: Loaded<Push | null>;
}

function PushTab({ source, sourcePaused, secret, loaded }: Props) {
  const push = loaded.data;
  async function stop() {
    const reply = await call("DELETE", `${source}/push`);
    setSecret(source);
    done("Push stopped.", reply);
  }
  if (!push) {
    return (
      <>
        <Progress of={loaded} />
        {push === null && (
          <Empty
            title="Push is off"
            action={<EditButton source={source} />}
            command={curl(`-X PUT -d '{"url": "https://example.com/hook"}'`, `${source}/push`)}
          >
            With push, the gateway posts each message to your service, and a 2xx response acks it.
          </Empty>
        )}
      </>
    );
  }
  const [label, tone, meaning] = health(push, sourcePaused);
  const at = (timestamp?: string) => timestamp && <Time at={timestamp} />;
  return (
    <div class="padded">
      <Progress of={loaded} />
      <div class="row spread">
        <p>
          <Badge tone={tone}>{label}</Badge> {meaning}
        </p>
        <div class="row">
          <EditButton source={source} push={push} />
          <Opener label="Stop push" class="risky">
            <Dialog title="Stop pushing?" action="Stop" danger submit={stop}>
              <p class="wide">Messages stay in {source}. The push's headers and signing secret are lost.</p>
            </Dialog>
          </Opener>
        </div>
      </div>
      {secret && (
        <div class="alert mild">
          <div class="row spread">
            Calls are signed with this secret. Copy it now, since the gateway never shows it again.
            <button type="button" class="small" onClick={() => setSecret(source)}>
              I have saved it
            </button>
          </div>
          <Copyable text={secret} />
        </div>
      )}
      <Facts
        facts={[
          ["URL", push.url],
          ["Each call holds", formats.find(([format]) => format === push.format)?.[1]],
          ["Calls at once", push.slowed_to ? `${push.slowed_to} for now, of ${push.concurrency}` : push.concurrency],
          ["Timeout", duration(push.timeout_ms)],
          ["Set by", push.set_by],
          ["Old secret signs until", at(push.old_secret_until)],
          ["Last error", push.last_error],
          ["Last failed", at(push.last_error_at)],
          ["Next try", at(push.retry_at)],
        ]}
      />
    </div>
  );
}
