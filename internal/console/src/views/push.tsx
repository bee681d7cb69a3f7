import { useState } from "preact/hooks";
import { json, refused, request, type Schemas } from "../lib/api";
import { capital, duration, parseDuration, parseWhole } from "../lib/format";
import { object, typed } from "../lib/json";
import { live, useLoad } from "../lib/load";
import { Dialog, done, Opener } from "../ui/dialog";
import { Field, type Values } from "../ui/form";
import { Badge, Copyable, curl, Empty, Facts, Progress, Time } from "../ui/parts";

type Push = Schemas["Push"];

const health: Record<Push["state"], [tone: string, meaning: string]> = {
  active: ["good", "Each message is posted to the service."],
  unreachable: ["dead", "The service cannot be reached. Messages wait, and use up no deliveries."],
  paused: ["leased", "Nothing is posted until you resume."],
};

export function PushTab({ source }: { source: string }) {
  const path = `${source}/push`;
  const [secret, setSecret] = useState<string>();
  const loaded = useLoad(
    (signal) =>
      json<Push>("GET", path, { signal }).catch((error) => (refused(error, 404) ? null : Promise.reject(error))),
    [path],
    live,
  );
  const push = loaded.data;

  async function save(values: Values) {
    const body = object({
      url: JSON.stringify(values("url").trim()),
      concurrency: parseWhole("Calls at once", values("concurrency")),
      timeout_ms: String(parseDuration("Timeout", values("timeout_ms"))),
      headers: typed("The headers field", values("headers")),
    });
    const saved = await json<Push>("PUT", path, { body });
    if (saved.secret) setSecret(saved.secret);
    done("Push is on.");
  }
  async function stop() {
    await request("DELETE", path);
    setSecret(undefined);
    done("Push stopped.");
  }
  const label = !push ? "Set up push" : push.state === "active" ? "Edit" : "Resume";
  const edit = (
    <Opener label={label}>
      <Dialog title={`Push ${source} to a service`} action={label === "Resume" ? label : "Save"} submit={save}>
        <Field label="URL" name="url" value={push?.url} placeholder="https://example.com/hook" wide required />
        <Field label="Calls at once" name="concurrency" value={String(push?.concurrency ?? 16)} required />
        <Field label="Timeout" name="timeout_ms" value={duration(push?.timeout_ms ?? 30_000)} required />
        <Field
          label="Headers"
          name="headers"
          rows={2}
          code
          placeholder='{"Authorization": "Bearer …"}'
          hint="They are never shown again. Blank keeps any that are set."
        />
      </Dialog>
    </Opener>
  );

  if (push === undefined) return <Progress of={loaded} />;
  if (push === null) {
    return (
      <>
        <Empty title="Push is off" command={curl(`-X PUT -d '{"url": "https://example.com/hook"}'`, path)}>
          With push, the gateway posts each message to your service, and a 2xx response acks it.
        </Empty>
        <div class="more">{edit}</div>
      </>
    );
  }
  const [tone, meaning] = health[push.state];
  return (
    <div class="padded">
      <Progress of={loaded} />
      <div class="row spread">
        <p>
          <Badge tone={tone}>{capital(push.state)}</Badge> {meaning}
        </p>
        <div class="row">
          {edit}
          <Opener label="Stop push" class="risky">
            <Dialog title="Stop pushing?" action="Stop" danger submit={stop}>
              <p class="wide">Messages stay in {source}. Setting push up again makes a new signing secret.</p>
            </Dialog>
          </Opener>
        </div>
      </div>
      {secret && (
        <div class="alert mild">
          Calls are signed with this secret. Copy it now, since it is shown only once.
          <Copyable text={secret} />
        </div>
      )}
      <Facts
        facts={[
          ["URL", push.url],
          ["Calls at once", push.concurrency],
          ["Timeout", duration(push.timeout_ms)],
          ["Last error", push.last_error],
          ["Last failed", push.last_error_at && <Time at={push.last_error_at} />],
          ["Next try", push.retry_at && <Time at={push.retry_at} />],
        ]}
      />
    </div>
  );
}
