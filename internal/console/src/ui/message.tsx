import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { begin, type Message, refused } from "../lib/api";
import { number, plural } from "../lib/format";
import { indent } from "../lib/json";
import { href } from "../lib/route";
import { Alert, Facts, Link, type Parent, Pre, Time } from "./parts";

const shownCharacters = 50_000;

/** A text body's text, a bytes body's base64, or any other body's JSON. */
function bodyText({ body, body_type }: Message): string {
  if (body === undefined) return "";
  return body_type === "text" || body_type === "bytes" ? JSON.parse(body) : body;
}

/** A message's JSON does not always hold its body's exact bytes, so they are asked for. */
async function download(message: Message, stored?: boolean) {
  const text = bodyText(message);
  const shown = message.body_type === "bytes" ? Uint8Array.from(atob(text), (c) => c.charCodeAt(0)) : text;
  const exact = () =>
    begin("GET", `messages/${message.id}/body`).then(
      (response) => response.blob(),
      // A live tail also shows messages that have gone, or that the caller may not browse.
      (error) => (refused(error, 404) ? shown : Promise.reject(error)),
    );
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([stored ? await exact() : shown], { type: "application/octet-stream" }));
  link.download = message.id.replace(":", "-");
  link.click();
  URL.revokeObjectURL(link.href);
}

export function Content({ message, stored, children }: Parent & { message: Message; stored?: boolean }) {
  const [error, setError] = useState<Error>();
  const text = useMemo(() => {
    const whole = bodyText(message);
    return whole === message.body && whole.length < shownCharacters ? indent(whole) : whole;
  }, [message]);
  const kind = message.body_type === "bytes" ? "bytes, as base64" : message.body_type;
  return (
    <div class="content">
      <div class="row spread">
        <h2>
          Body <small>{[kind, message.content_type].filter(Boolean).join(" · ")}</small>
        </h2>
        {text && (
          <button
            type="button"
            class="link"
            onClick={() => download(message, stored).then(() => setError(undefined), setError)}
          >
            Download
          </button>
        )}
      </div>
      <Alert error={error} />
      {text ? <Pre>{text.slice(0, shownCharacters)}</Pre> : <p class="hint">Empty.</p>}
      {text.length > shownCharacters && (
        <p class="hint">These are the first {number(shownCharacters)} characters. The download has them all.</p>
      )}
      {message.properties.length > 0 && (
        <>
          <h2>Properties</h2>
          <div class="properties">
            <Facts facts={message.properties} />
          </div>
        </>
      )}
      {children}
    </div>
  );
}

function headersOf(m: Message): [string, ComponentChildren][] {
  const at = (timestamp?: string) => timestamp && <Time at={timestamp} />;
  const link = (path?: string, label = path) => path && <Link to={path}>{label}</Link>;
  const correlated = m.correlation_id && (
    <Link to="messages" query={{ correlation_id: m.correlation_id }}>
      {m.correlation_id}
    </Link>
  );
  return [
    ["ID", link(`messages/${m.id}`, m.id)],
    ["Destination", link(m.destination)],
    ["Sent", at(m.timestamp)],
    ["Sender", m.sender],
    ["Type", m.type],
    ["Priority", m.priority],
    ["Delivery mode", m.delivery_mode],
    ["Due", at(m.due_at ?? m.deliver_at)],
    ["Expires", at(m.expires_at)],
    ["Lease ends", at(m.lease_expires_at)],
    ["Deliveries", m.delivery_count || undefined],
    ["Correlation ID", correlated],
    ["Reply to", link(m.reply_to)],
    ["Group", m.group_id],
    ["Dedup ID", m.dedup_id],
    ["Trace", m.traceparent],
    ["Dead copy of", m.dead_letter && link(`messages/${m.dead_letter.id}`, m.dead_letter.id)],
    ["Died at", link(m.dead_letter?.source)],
  ];
}

const reasonOf = (message: Message) => message.last_error ?? message.dead_letter?.reason;

export const firstLine = (text: string) => text.trimStart().split("\n", 1)[0];

export function Detail({ message, children }: Parent & { message: Message }) {
  const reason = reasonOf(message);
  return (
    <div class="detail">
      <Content message={message} stored>
        {reason && (
          <>
            <h2>Last error</h2>
            <Pre>{reason}</Pre>
          </>
        )}
      </Content>
      <div class="content">
        <h2>Headers</h2>
        <Facts facts={headersOf(message)} />
        {children && <div class="row">{children}</div>}
      </div>
    </div>
  );
}

const chips = 3;

/** A line of a list, which opens to show the whole message and the children as its actions. */
export function MessageRow({ message, where, children }: Parent & { message: Message; where?: string }) {
  const [open, setOpen] = useState(false);
  const preview = useMemo(() => bodyText(message).slice(0, 240), [message]);
  const reason = reasonOf(message);
  const { properties, delivery_count } = message;
  return (
    <details class="message" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Time at={message.timestamp} />
        <span class="preview">{preview ? <code>{preview}</code> : <i>no body</i>}</span>
        <span class="chips">
          {properties.slice(0, chips).map(([name, value]) => (
            <code key={name}>{`${name}=${value}`.slice(0, 80)}</code>
          ))}
          {properties.length > chips && <code>+{properties.length - chips}</code>}
        </span>
        {(reason || where) && (
          <span class="under">
            {where && <small>{where}</small>}
            {reason && <span class="reason">{firstLine(reason)}</span>}
            {reason && delivery_count ? <small>after {plural(delivery_count, "attempt")}</small> : null}
          </span>
        )}
      </summary>
      {open && (
        <Detail message={message}>
          <a class="button small" href={href(`messages/${message.id}`)}>
            Show timeline
          </a>
          {children}
        </Detail>
      )}
    </details>
  );
}
