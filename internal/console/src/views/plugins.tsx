import { isAdmin, seesEverything } from "../lib/access";
import { call, change, create, get, refused, type Schemas } from "../lib/api";
import { size } from "../lib/format";
import { live, useLoad } from "../lib/load";
import { go } from "../lib/route";
import type { Values } from "../lib/values";
import { Dialog, Opener, openDialog } from "../ui/dialog";
import { Field } from "../ui/form";
import { List, Table, Toolbar, usePage } from "../ui/list";
import { Alert, Badge, curl, Empty, Facts, Heading, Link, Progress, Time } from "../ui/parts";
import { done } from "../ui/toast";
import { Sources, useAffected } from "./sources";
import { Trial } from "./trial";

type Plugin = Schemas["Plugin"];

const wasm = { "Content-Type": "application/wasm" };

function Roles({ plugin }: { plugin: Plugin }) {
  return (
    <>
      {plugin.filter && <Badge>Filter</Badge>} {plugin.transform && <Badge>Transform</Badge>}
    </>
  );
}

function ModuleField() {
  return <Field label="WebAssembly module" name="module" type="file" accept=".wasm" wide required />;
}

function moduleOf(values: Values): File {
  return (values.control("module") as HTMLInputElement).files?.[0] ?? values.refuse("module", "is needed.");
}

async function upload(values: Values) {
  const file = moduleOf(values);
  const name = values.text("name") ? values.name("name") : file.name.replace(/\.wasm$/i, "");
  try {
    done("Plugin uploaded.", await create(`plugins/${name}`, file, wasm));
    go(`plugins/${name}`);
  } catch (error) {
    if (!refused(error, 412)) throw error;
    openDialog(<ReplaceDialog name={name} file={file} />);
  }
}

function ReplaceDialog({ name, file }: { name: string; file?: File }) {
  const { loaded, names } = useAffected({ with_plugin: name });
  async function replace(values: Values) {
    done("Plugin replaced.", await change(`plugins/${name}`, file ?? moduleOf(values), wasm));
    go(`plugins/${name}`);
  }
  return (
    <Dialog
      title={`Replace ${name}?`}
      action="Replace"
      danger
      disabled={!loaded.data && !loaded.error}
      submit={replace}
    >
      <p class="wide">
        {file && "A plugin of that name exists. "}Its present module will be lost, and the new one runs at once for
        every consumer that names it.
      </p>
      {names && (
        <p class="alert mild">
          It is in use by {names}. Messages that the new module filters out there are not delivered.
        </p>
      )}
      <Alert error={loaded.error} />
      {!file && <ModuleField />}
    </Dialog>
  );
}

function DeleteDialog({ name }: { name: string }) {
  const { loaded, names } = useAffected({ with_plugin: name });
  async function remove() {
    const reply = await call("DELETE", `plugins/${name}`);
    go("plugins");
    done(`Deleted ${name}.`, reply);
  }
  return (
    <Dialog title={`Delete ${name}?`} action="Delete" danger disabled={!loaded.data || Boolean(names)} submit={remove}>
      <p class="wide">Its module will be lost, and consumers that name it will be refused.</p>
      {names && <p class="alert mild">It is in use by {names}. Take it out of their settings first.</p>}
      <Alert error={loaded.error} />
    </Dialog>
  );
}

export function PluginsPage() {
  const plugins = usePage<Plugin>("plugins");
  const empty = (
    <Empty
      title="No plugins yet"
      command={isAdmin() && curl("-T redact.wasm -H 'Content-Type: application/wasm'", "plugins/redact")}
    >
      A plugin is a WebAssembly module that filters or transforms messages on their way to a consumer.
    </Empty>
  );
  return (
    <>
      <Heading title="Plugins">
        {isAdmin() && (
          <Opener label="Upload plugin" class="primary">
            <Dialog title="Upload a plugin" action="Upload" submit={upload}>
              <ModuleField />
              <Field label="Name" name="name" hint="Blank takes the file's name." wide />
            </Dialog>
          </Opener>
        )}
      </Heading>
      <section class="card">
        <List of={plugins} empty={empty}>
          {(rows) => (
            <Table
              rows={rows}
              id={({ name }) => name}
              columns={[
                ["Plugin", ({ name }) => <Link to={`plugins/${name}`}>{name}</Link>],
                ["Role", (plugin) => <Roles plugin={plugin} />],
                ["Size", (plugin) => size(plugin.size)],
                ["Uploaded", (plugin) => <Time at={plugin.updated_at} />],
              ]}
            />
          )}
        </List>
      </section>
    </>
  );
}

export function PluginPage({ name }: { name: string }) {
  const loaded = useLoad((signal) => get<Plugin>(`plugins/${name}`, { signal }), [name], live);
  const plugin = loaded.data;
  const unused = (
    <Empty title={`No source ${seesEverything() ? "" : "that you may browse "}uses it`}>
      Add it in the settings of a queue or a subscription. A consumer can also name it for itself.
    </Empty>
  );
  return (
    <>
      <Heading title={name} trail={[["Plugins", "plugins"]]} badges={plugin && <Roles plugin={plugin} />}>
        {plugin && isAdmin() && (
          <>
            <Opener label="Replace module">
              <ReplaceDialog name={name} />
            </Opener>
            <Opener label="Delete plugin" class="risky">
              <DeleteDialog name={name} />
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
          <section class="card" aria-label="Used by">
            <Toolbar title="Used by" />
            <Sources query={{ with_plugin: name }} empty={unused} />
          </section>
          <Trial plugin={plugin} />
        </>
      )}
    </>
  );
}
