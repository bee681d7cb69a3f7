import { useState } from "preact/hooks";
import { json, list, type Message, parseMessage, request, type Schemas, text } from "../lib/api";
import { size } from "../lib/format";
import { members, object, typed } from "../lib/json";
import { live, useLoad } from "../lib/load";
import { go, href } from "../lib/route";
import { Dialog, done, Opener } from "../ui/dialog";
import { Field, Form, type Values } from "../ui/form";
import { Content } from "../ui/message";
import { Badge, curl, Empty, Facts, Heading, More, Progress, Time } from "../ui/parts";
import { composed, MessageFields } from "./compose";

type Plugin = Schemas["Plugin"];

function Roles({ plugin }: { plugin: Plugin }) {
  return (
    <>
      {plugin.filter && <Badge>Filter</Badge>} {plugin.transform && <Badge>Transform</Badge>}
    </>
  );
}

function UploadButton({ name }: { name?: string }) {
  async function upload(values: Values, data: FormData) {
    const file = data.get("module") as File;
    const path = `plugins/${name ?? (values("name").trim() || file.name.replace(/\.wasm$/i, ""))}`;
    const { status } = await request("PUT", path, { body: file, headers: { "Content-Type": "application/wasm" } });
    go(path);
    done(status === 201 ? "Plugin uploaded." : "Plugin replaced.");
  }
  return (
    <Opener label={name ? "Replace module" : "Upload plugin"} class={name ? "" : "primary"}>
      <Dialog title={name ? `Replace ${name}` : "Upload a plugin"} action="Upload" submit={upload}>
        <Field label="WebAssembly module" name="module" type="file" accept=".wasm" wide required />
        {!name && (
          <Field label="Name" name="name" hint="Blank takes the file's name. A plugin of that name is replaced." wide />
        )}
      </Dialog>
    </Opener>
  );
}

export function Plugins() {
  const [pages, setPages] = useState(1);
  const loaded = useLoad((signal) => list<Plugin>("plugins", pages, { signal }), [pages], live);
  const plugins = loaded.data?.items;
  return (
    <>
      <Heading title="Plugins">
        <UploadButton />
      </Heading>
      <Progress of={loaded} />
      {plugins && (
        <section class="card">
          {plugins.length > 0 ? (
            <table>
              <thead>
                <tr>
                  <th>Plugin</th>
                  <th>Role</th>
                  <th>Size</th>
                  <th>Uploaded</th>
                </tr>
              </thead>
              <tbody>
                {plugins.map((plugin) => (
                  <tr key={plugin.name}>
                    <th scope="row">
                      <a href={href(`plugins/${plugin.name}`)}>{plugin.name}</a>
                    </th>
                    <td>
                      <Roles plugin={plugin} />
                    </td>
                    <td>{size(plugin.size)}</td>
                    <td>
                      <Time at={plugin.updated_at} />
                    </td>
                  </tr>
                ))}
              </tbody>
            </table>
          ) : (
            <Empty
              title="No plugins yet"
              command={curl("-T redact.wasm -H 'Content-Type: application/wasm'", "plugins/redact")}
            >
              A plugin is a WebAssembly module that filters or transforms messages on their way to a consumer.
            </Empty>
          )}
          {loaded.data?.more && <More onClick={() => setPages(pages + 1)} />}
        </section>
      )}
    </>
  );
}

type Outcome = Omit<Schemas["PluginTestResult"], "message"> & { message?: Message };

export function PluginPage({ name }: { name: string }) {
  const path = `plugins/${name}`;
  const loaded = useLoad((signal) => json<Plugin>("GET", path, { signal }), [path]);
  const plugin = loaded.data;
  const [outcome, setOutcome] = useState<Outcome>();
  async function test(values: Values) {
    setOutcome(undefined);
    const body = object({ message: composed(values), config: typed("The config", values("config")) });
    const response = await text("POST", `${path}/test`, { body });
    const message = members(response).get("message");
    setOutcome({ ...JSON.parse(response), message: message && parseMessage(message) });
  }
  async function remove() {
    await request("DELETE", path);
    go("plugins");
    done(`Deleted ${name}.`);
  }
  return (
    <>
      <Heading title={name} trail={[["Plugins", "plugins"]]} badges={plugin && <Roles plugin={plugin} />}>
        {plugin && (
          <>
            <UploadButton name={name} />
            <Opener label="Delete plugin" class="risky">
              <Dialog title={`Delete ${name}?`} action="Delete" danger submit={remove}>
                <p class="wide">Consumers that name it will be refused.</p>
              </Dialog>
            </Opener>
          </>
        )}
      </Heading>
      <Progress of={loaded} />
      {plugin && (
        <>
          <section class="card padded">
            <Facts
              facts={[
                ["Size", size(plugin.size)],
                ["Uploaded", <Time key="at" at={plugin.updated_at} />],
                ["SHA-256", <code key="sum">{plugin.sha256}</code>],
              ]}
            />
          </section>
          <div class="columns">
            <section class="card padded">
              <h2>Test with a message</h2>
              <Form action="Run test" submit={test}>
                <Field label="Config" name="config" rows={2} code hint="JSON, if the plugin takes any." />
                <MessageFields />
              </Form>
            </section>
            <section class="card padded" aria-label="Result" aria-live="polite">
              {outcome ? (
                <Result {...outcome} />
              ) : (
                <Empty title="No result yet">A test sends and stores nothing.</Empty>
              )}
            </section>
          </div>
        </>
      )}
    </>
  );
}

function Result({ keep, message, logs }: Outcome) {
  return (
    <>
      <div class="row">
        <h2>Result</h2>
        <Badge tone={keep ? "good" : "leased"}>{keep ? "Kept" : "Filtered out"}</Badge>
      </div>
      {message && <Content message={message} />}
      {logs.length > 0 && (
        <div class="content">
          <h3>Log</h3>
          <pre>{logs.map(({ level, text }) => `${level.padEnd(5)} ${text}`).join("\n")}</pre>
        </div>
      )}
    </>
  );
}
