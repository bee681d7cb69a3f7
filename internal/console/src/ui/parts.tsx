import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { type Counts, encodePath, type Query, type State, states } from "../lib/api";
import { capital, number, time } from "../lib/format";
import type { Loaded } from "../lib/load";
import { href } from "../lib/route";
import { session } from "../lib/session";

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

export function Alert({ error }: { error?: Error }) {
  return error ? (
    <p class="alert" role="alert">
      {capital(error.message)}
    </p>
  ) : null;
}

/** Stands in for data that has not come, or says why what is shown is stale. */
export function Progress({ of }: { of: Loaded<unknown> }) {
  return of.error || of.data !== undefined ? <Alert error={of.error} /> : <p class="loading">Loading…</p>;
}

export function Time({ at }: { at: string }) {
  return (
    <time dateTime={at} title={at}>
      {time(at)}
    </time>
  );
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
  label: string;
  query: Query;
  current: boolean;
  count?: number;
}

export function Tabs({ path, tabs }: { path: string; tabs: Tab[] }) {
  return (
    <nav class="tabs" aria-label="Sections">
      {tabs.map((tab) => (
        <a key={tab.label} href={href(path, tab.query)} aria-current={tab.current ? "page" : undefined}>
          {tab.label}
          {tab.count ? <small>{number(tab.count)}</small> : null}
        </a>
      ))}
    </nav>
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

export function Empty({ title, command, children }: Parent & { title: string; command?: string }) {
  return (
    <div class="empty">
      <h3>{title}</h3>
      <p>{children}</p>
      {command && <Copyable text={command} />}
    </div>
  );
}

export function More({ onClick }: { onClick(): void }) {
  return (
    <div class="more">
      <button type="button" onClick={onClick}>
        Show more
      </button>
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
