import type { ComponentChildren } from "preact";
import type { Message, Schemas } from "../lib/api";
import { firstLine } from "../ui/message";
import { Link, Pre, Time } from "../ui/parts";

export type Trail = Message & Pick<Schemas["MessageTrail"], "deliveries" | "failures" | "unmatched" | "copy_of">;

export const toneOf = (state: Schemas["DeliveryState"]) => (state === "acked" ? "good" : state);

interface Step {
  at?: string;
  tone: string;
  what: ComponentChildren;
  source?: string;
  reason?: string;
}

const messageLink = (id: string) => <Link to={`messages/${id}`}>{id}</Link>;

const by = (consumer?: string) => (consumer ? ` by ${consumer}` : "");

function origin({ timestamp, destination = "", sender, dead_letter, copy_of = dead_letter?.id }: Trail): Step {
  const to = <Link to={destination} />;
  const what = copy_of ? (
    <>
      Arrived in {to} as a copy of {messageLink(copy_of)}
      {dead_letter?.id === copy_of && `, which died in ${dead_letter.source}`}
    </>
  ) : (
    <>
      Sent to {to}
      {by(sender)}
    </>
  );
  return { at: timestamp, tone: "ready", what, reason: dead_letter?.reason };
}

const endings: Partial<Record<Schemas["DeliveryState"], string>> = {
  expired: "Expired",
  filtered: "Filtered out",
  purged: "Purged",
  forwarded: "Forwarded",
};

/** The gateway keeps a delivery's first and last handing out. Those between are known by their failures. */
function steps(d: Schemas["Delivery"], failures: Schemas["Failure"][]): Step[] {
  const found: Step[] = [];
  const add = (at: string | undefined, tone: string, what: ComponentChildren, reason?: string) =>
    found.push({ at, tone, what, reason, source: d.source });
  const once = d.first_delivered_at === d.last_delivered_at;
  if (d.first_delivered_at && !once) add(d.first_delivered_at, "leased", "First taken");
  if (d.last_delivered_at) add(d.last_delivered_at, "leased", `${once ? "Taken" : "Last taken"}${by(d.consumer)}`);
  if (d.state === "acked") add(d.finished_at, "good", "Acked");
  else if (d.copy) {
    const what = (
      <>
        Forwarded to <Link to={d.copy.destination} /> as {messageLink(d.copy.id)}
      </>
    );
    add(d.finished_at, "scheduled", what);
  } else if (endings[d.state]) add(d.finished_at, "", endings[d.state]);
  else if (d.state === "dead") {
    const last = failures.findLast(({ source }) => source === d.source);
    const known = last?.reason === d.last_error;
    add(known ? last?.failed_at : undefined, "dead", "Dead", known ? undefined : d.last_error);
  } else if (d.state === "scheduled") add(d.available_at, "scheduled", "Will be ready");
  else if (d.state === "leased") add(d.lease_expires_at, "", "The lease will end");
  else add(undefined, "ready", "Waiting for a consumer");
  return found;
}

/** Microseconds since the epoch, which a Date would round away. A step with no time is the present state, and goes last. */
const instant = ({ at }: Step) =>
  at ? Date.parse(at.replace(/\.\d+/, "")) * 1000 + Number(at.match(/\.\d+/)?.[0] ?? 0) * 1e6 : Number.MAX_VALUE;

export function Timeline({ message }: { message: Trail }) {
  const { deliveries, failures = [] } = message;
  const later = [
    ...failures.map(
      (f): Step => ({
        at: f.failed_at,
        tone: "dead",
        what: `Delivery ${f.delivery_count} failed${f.consumer ? ` at ${f.consumer}` : ""}`,
        source: f.source,
        reason: f.reason,
      }),
    ),
    ...deliveries.flatMap((delivery) => steps(delivery, failures)),
  ];
  later.sort((a, b) => instant(a) - instant(b));
  return (
    <ol class="timeline">
      {[origin(message), ...later].map(({ at, tone, what, source, reason }, i) => (
        <li key={i} class={tone}>
          <small>{at ? <Time at={at} /> : "Now"}</small>
          <div>
            <p>{what}</p>
            {source && source !== message.destination && <small>{source}</small>}
            {reason && <Reason text={reason} />}
          </div>
        </li>
      ))}
    </ol>
  );
}

function Reason({ text }: { text: string }) {
  if (text.length < 200 && firstLine(text) === text.trim()) return <p class="reason">{text}</p>;
  return (
    <details>
      <summary class="reason clipped">{firstLine(text)}</summary>
      <Pre>{text}</Pre>
    </details>
  );
}
