import { isTemporary, may } from "../lib/access";
import { change, page, type Schemas } from "../lib/api";
import { duration } from "../lib/format";
import { type Json, object } from "../lib/json";
import { useLoad } from "../lib/load";
import { kindOf } from "../lib/route";
import { remembered } from "../lib/session";
import { changes, groups, type PluginUse, shown } from "../lib/settings";
import { useStore } from "../lib/store";
import type { Values } from "../lib/values";
import { Dialog, Opener, openDialog } from "../ui/dialog";
import { Field, Form } from "../ui/form";
import { Link, Progress, type Tab } from "../ui/parts";
import { done } from "../ui/toast";
import { DeleteDialog, itsMessages } from "./lifecycle";

type Draft = Record<string, string>;

/** The text of each field that has been edited and not saved, by path. Every other field shows what the gateway holds. */
const drafts = remembered(new Map<string, Draft>());

function setDraft(path: string, draft: Draft) {
  const others = [...drafts.get()].filter(([other]) => other !== path);
  drafts.set(new Map(Object.keys(draft).length > 0 ? [...others, [path, draft]] : others));
}

addEventListener("beforeunload", (event) => drafts.get().size > 0 && event.preventDefault());

interface Props {
  path: string;
  /** Undefined if the caller may not read it. */
  description?: Json;
  stored(description: Json): void;
}

export function useSettingsTab(props: Props): Tab {
  const { path, description } = props;
  return {
    name: "settings",
    offered: description !== undefined || may(path, "manage"),
    note: useStore(drafts).has(path) && "unsaved",
    show: () => <Settings {...props} />,
  };
}

type Described = Partial<Schemas["Queue"] & Schemas["Subscription"]>;

/** What a change would destroy, now or later. */
function losses(path: string, before: Described, after: Described): string[] {
  const messages = itsMessages(before.counts);
  const { idle_timeout_ms: idle, history_ms: history, default_ttl_ms: ttl, auto_delete } = after;
  return [
    idle &&
      `Once nobody has consumed from ${path} for ${duration(idle)}, it will be deleted with ${messages}. Sending to it does not keep it.`,
    auto_delete && `When the last attachment to ${path} ends, it will be deleted with ${messages}.`,
    ttl &&
      ttl < (before.default_ttl_ms || Infinity) &&
      `Messages sent from now on will expire if they wait for ${duration(ttl)}, unless they have a time to live of their own.`,
    history !== undefined &&
      history < (before.history_ms ?? 0) &&
      `Messages that finished more than ${duration(history)} ago will be removed, and can no longer be found or replayed.`,
  ].filter((loss) => typeof loss === "string");
}

function Settings({ path, description, stored }: Props) {
  const draft = useStore(drafts).get(path) ?? {};
  const edited = Object.keys(draft);
  const before: Described = JSON.parse(description ?? "{}");
  const texts = shown(description ?? "{}");
  if (kindOf(path) === "topic" && !isTemporary(path)) texts.delete("idle_timeout_ms");
  const readOnly = !may(path, "manage");

  async function save(values: Values) {
    if (edited.length === 0) return done("Nothing to save: no field has been edited.");
    const body = object(changes(values, edited));
    async function commit() {
      const reply = await change(path, body);
      stored(reply.text);
      // What was typed while the request was under way is still unsaved.
      setDraft(
        path,
        Object.fromEntries(Object.entries(drafts.get().get(path) ?? {}).filter(([name, text]) => draft[name] !== text)),
      );
      done("Settings saved.", reply);
    }
    const lost = losses(path, before, JSON.parse(body));
    if (lost.length === 0) return commit();
    openDialog(
      <Dialog title="Save, and let messages be deleted?" action="Save" danger submit={commit}>
        {lost.map((loss) => (
          <p key={loss} class="alert mild">
            {loss}
          </p>
        ))}
      </Dialog>,
    );
  }

  const buttons = (
    <>
      <Opener label={`Delete ${kindOf(path)}`} class="risky apart">
        <DeleteDialog path={path} deleted={() => setDraft(path, {})} />
      </Opener>
      {edited.length > 0 && (
        <button
          type="button"
          onClick={({ currentTarget: { form } }) => {
            form?.dispatchEvent(new Event("reset"));
            form?.querySelector<HTMLElement>("[type=submit]")?.focus();
            setDraft(path, {});
          }}
        >
          Discard
        </button>
      )}
    </>
  );
  return (
    <div class={edited.length > 0 ? "settings unsaved" : "settings"}>
      <Form action="Save changes" submit={save} buttons={buttons} readOnly={readOnly} disabled={!description}>
        {readOnly && <p class="hint wide">Changing these needs the scope manage:{path}.</p>}
        {!description && <p class="hint wide">Reading the settings needs the scope browse:{path}.</p>}
        {Object.entries(groups).map(([title, all]) => {
          const fields = all.flatMap(([name, label, { choices, rows, blank }, hint]) => {
            const value = draft[name] ?? texts.get(name);
            const edit = (text: string) => setDraft(path, { ...drafts.get().get(path), [name]: text });
            if (value === undefined) return [];
            if (name === "plugins") return <PluginFields key={name} {...{ value, edit, readOnly }} />;
            return (
              <Field
                key={name}
                {...{ name, label, hint, choices, rows, value, edit }}
                edited={name in draft}
                code={Boolean(rows)}
                placeholder={blank}
              />
            );
          });
          return (
            fields.length > 0 && (
              <section key={title} class="wide">
                <h2>{title}</h2>
                <div class="form">{fields}</div>
              </section>
            )
          );
        })}
      </Form>
    </div>
  );
}

function PluginFields({ value, edit, readOnly }: { value: string; edit(text: string): void; readOnly: boolean }) {
  const uses: PluginUse[] = JSON.parse(value);
  const loaded = useLoad(
    (signal) => page<Schemas["Plugin"]>("plugins", { query: { limit: "1000" }, signal }),
    [],
    15_000,
  );
  const names = loaded.data?.items.map(({ name }) => name) ?? [];
  const splice = (i: number, removed: number, ...added: PluginUse[]) =>
    edit(JSON.stringify(uses.toSpliced(i, removed, ...added)));
  return (
    <div class="wide stack">
      {uses.map(([name, config], i) => (
        <div key={i} class="use">
          <Field
            label={`Plugin ${i + 1}`}
            name={`plugin ${i}`}
            value={name}
            choices={[...new Set([...names, name])].map((name) => [name, name])}
            edit={(name) => splice(i, 1, [name, config])}
          />
          <Field
            label={`Config of plugin ${i + 1}`}
            name={`config ${i}`}
            value={config}
            placeholder="JSON, if it takes any"
            rows={1}
            code
            edit={(config) => splice(i, 1, [name, config])}
          />
          {!readOnly && (
            <div class="row">
              <button
                type="button"
                aria-label={`Move up plugin ${i + 1}`}
                disabled={i === 0}
                onClick={() => splice(i - 1, 2, ...uses.slice(i - 1, i + 1).reverse())}
              >
                Move up
              </button>
              <button type="button" aria-label={`Remove plugin ${i + 1}`} onClick={() => splice(i, 1)}>
                Remove
              </button>
            </div>
          )}
        </div>
      ))}
      {loaded.error && <Progress of={loaded} />}
      <div class="row">
        {!readOnly && names[0] && (
          <button type="button" onClick={() => splice(uses.length, 0, [names[0] ?? "", ""])}>
            Add plugin
          </button>
        )}
        <small>
          {uses.length > 0
            ? "They run in this order, for every consumer."
            : "None filters or transforms these messages."}{" "}
          {loaded.data && names.length === 0 && !readOnly && <Link to="plugins">None has been uploaded.</Link>}
        </small>
      </div>
    </div>
  );
}
