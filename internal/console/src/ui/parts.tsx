import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { type Counts, encodePath, NoResponse, type Query, type State, states } from "../lib/api";
import { capital, number, time } from "../lib/format";
import { outage } from "../lib/gateway";
import type { Loaded } from "../lib/load";
import { href } from "../lib/route";
import { session } from "../lib/session";
import { useStore } from "../lib/store";

export interface Parent {
  children?: ComponentChildren;
}

export function Heading(props: Parent & { title: string; trail?: [string, string][]; badges?: ComponentChildren }) {
  useEffect(() => {
    document.title = `${props.title} · Postern`;
  }, [props.title]);
  return (
    <header class="heading">
      <div>
        {props.trail && (
          <nav class="trail" aria-label="Breadcrumbs">
            {props.trail.map(([label, path]) => (
              <a key={path} href={href(path)}>
                {label}
              </a>
            ))}
          </nav>
        )}
        <div class="row">
          <h1>{props.title}</h1>
          {props.badges}
        </div>
      </div>
      <div class="row">{props.children}</div>
    </header>
  );
}

export function Badge({ tone = "", children }: Parent & { tone?: string }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function Link({ to, query, children }: Parent & { to: string; query?: Query }) {
  return <a href={href(to, query)}>{children ?? to}</a>;
}

export function Alert({ error, children }: Parent & { error?: Error }) {
  return error ? (
    <p class="alert" role="alert">
      {error.message} {children}
    </p>
  ) : null;
}

/** Stands in for data that has not come, or says why what is shown is old. The banner speaks for an outage. */
export function Progress({ of: { data, error, at } }: { of: Loaded<unknown> }) {
  const down = useStore(outage);
  if (error && !(down && error instanceof NoResponse)) {
    return <Alert error={error}>{at && <b>This shows how it was at {time(at)}.</b>}</Alert>;
  }
  return data === undefined ? <p class="loading">{down ? "Waiting for the gateway…" : "Loading…"}</p> : null;
}

export function Time({ at }: { at?: string }) {
  return at ? (
    <time dateTime={at} title={at}>
      {time(at)}
    </time>
  ) : null;
}

export function Pre({ children }: Parent) {
  // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must be able to reach it
  return <pre tabIndex={0}>{children}</pre>;
}

const meanings: Record<State, string> = {
  ready: "waiting for a consumer",
  leased: "with a consumer now",
  scheduled: "delayed or backing off",
  dead: "out of deliveries",
};

export function Tiles({ counts }: { counts: Counts }) {
  return (
    <dl class="card tiles">
      {states.map((state) => (
        <div key={state} class={counts[state] ? state : `${state} zero`}>
          <dt>{capital(state)}</dt>
          <dd class="figure">{number(counts[state])}</dd>
          <dd class="hint">{meanings[state]}</dd>
        </div>
      ))}
    </dl>
  );
}

export interface Tab {
  name: string;
  label?: string;
  /** False hides it, as when the caller may not use it. */
  offered: boolean;
  query?: Query;
  /** A count, or a word that calls for a look. */
  note?: number | string | false;
  show(): ComponentChildren;
}

/** A card that shows the tab which the address names, or else the first. */
export function Tabs({ path, current, tabs }: { path: string; current?: string; tabs: Tab[] }) {
  const offered = tabs.filter((tab) => tab.offered);
  const shown = offered.find((tab) => tab.name === current) ?? offered[0];
  if (!shown) return null;
  return (
    <section class="card">
      <nav class="tabs" aria-label="Sections">
        {offered.map(({ name, label, query, note }) => (
          <a
            key={name}
            href={href(path, { tab: name, ...query })}
            aria-current={name === shown.name ? "page" : undefined}
          >
            {label ?? capital(name)}
            {note ? <small class={typeof note}>{typeof note === "number" ? number(note) : note}</small> : null}
          </a>
        ))}
      </nav>
      <div key={shown.name} class="panel">
        {shown.show()}
      </div>
    </section>
  );
}

/** Writes a curl command for this gateway. */
export function curl(options: string, path: string): string {
  const key = session.get().key ? ' -H "Authorization: Bearer $POSTERN_KEY"' : "";
  return `curl${key} ${options} ${new URL(`v1/${encodePath(path)}`, location.href)}`;
}

export function Copyable({ text }: { text: string }) {
  const [copied, setCopied] = useState(false);
  return (
    <div class="copyable">
      <code>{text}</code>
      {isSecureContext && (
        <button
          type="button"
          class="small"
          onClick={() => navigator.clipboard.writeText(text).then(() => setCopied(true))}
          onBlur={() => setCopied(false)}
        >
          {copied ? "Copied" : "Copy"}
        </button>
      )}
    </div>
  );
}

interface EmptyProps extends Parent {
  title: string;
  /** A way to fill it from a shell, if the caller may. */
  command?: string | false;
  action?: ComponentChildren;
}

export function Empty({ title, command, action, children }: EmptyProps) {
  return (
    <div class="empty">
      <h2>{title}</h2>
      <p>{children}</p>
      {action}
      {command && <Copyable text={command} />}
    </div>
  );
}

/** Lists the facts that have a value. */
export function Facts({ facts }: { facts: [string, ComponentChildren][] }) {
  return (
    <dl class="facts">
      {facts
        .filter(([, value]) => value !== undefined && value !== "")
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
