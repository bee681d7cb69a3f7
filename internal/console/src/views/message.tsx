import { may, seesAll } from "../lib/access";
import { call, parseMessage, type Schemas } from "../lib/api";
import { seenBy } from "../lib/explain";
import { capital, number } from "../lib/format";
import { useLoad } from "../lib/load";
import { go, href, kindOf } from "../lib/route";
import { Dialog, Opener } from "../ui/dialog";
import { Table, Toolbar } from "../ui/list";
import { Detail, firstLine } from "../ui/message";
import { Badge, Heading, Link, Progress } from "../ui/parts";
import { done } from "../ui/toast";
import { Timeline, type Trail, toneOf } from "./timeline";

export function MessagePage({ id }: { id: string }) {
  const path = `messages/${id}`;
  const loaded = useLoad(
    async (signal): Promise<Trail> => parseMessage((await call("GET", path, { signal })).text),
    [path],
    5000,
  );
  const message = loaded.data;
  const destination = message?.destination ?? "";
  const trail: [string, string][] = [["Overview", ""]];
  if (destination) trail.push([destination, destination]);
  async function remove() {
    const reply = await call("DELETE", path);
    go(destination);
    done("Message deleted.", reply);
  }
  return (
    <>
      <Heading title={id} trail={trail} badges={<Badge>Message</Badge>}>
        <a class="button" href={href("messages", { correlation_id: message?.correlation_id ?? id })}>
          {message?.correlation_id ? "Find related" : "Find replies"}
        </a>
        {message && may(destination, "manage") && (
          <Opener label="Delete message" class="risky">
            <Dialog title="Delete this message?" action="Delete" danger submit={remove}>
              <p class="wide">
                It is removed from every source and from history. Its copies stay. This cannot be undone.
              </p>
            </Dialog>
          </Opener>
        )}
      </Heading>
      <Progress of={loaded} />
      {message && (
        <>
          <div class="columns">
            <section class="card" aria-label="Timeline">
              <Toolbar title="Timeline" />
              <Timeline message={message} />
            </section>
            <section class="card" aria-label="Deliveries">
              <Toolbar title="Where it stands" />
              <Standing message={message} />
            </section>
          </div>
          <section class="card" aria-label="Message">
            <Detail message={message} />
          </section>
        </>
      )}
    </>
  );
}

/** Says only what the gateway knows, and where its knowledge ends. */
function Standing({ message }: { message: Trail }) {
  const { deliveries, unmatched = [], destination = "" } = message;
  const hidden = !seesAll(`${destination}/subscriptions/`);
  return (
    <>
      {deliveries.length > 0 && (
        <Table
          rows={deliveries}
          id={({ source, finished_at }) => `${source} ${finished_at}`}
          columns={[
            [
              "Source",
              ({ source, last_error }) => (
                <>
                  <Link to={source} />
                  {last_error && <p class="reason clipped">{firstLine(last_error)}</p>}
                </>
              ),
            ],
            ["State", ({ state }) => <Badge tone={toneOf(state)}>{capital(state)}</Badge>],
            ["Deliveries", ({ delivery_count }) => number(delivery_count), "count"],
          ]}
        />
      )}
      {unmatched.map((missed) => (
        <div key={missed.source} class="missed">
          <div class="row spread">
            <Link to={missed.source} /> <Badge>Not delivered</Badge>
          </div>
          <Why {...missed} message={message} />
        </div>
      ))}
      {kindOf(destination) === "topic" && (
        <p class="missed hint">
          {deliveries.length === 0 &&
            `No subscription ${hidden ? "that you may browse" : "that exists now"} has this message. `}
          Subscriptions that {hidden && "you may not browse, or that "}have been deleted since it was sent are not
          shown, and may have had it.
        </p>
      )}
    </>
  );
}

function Why({ reason, selector, message }: Schemas["Unmatched"] & { message: Trail }) {
  if (reason === "created_later") return <p>It was created after the message was sent.</p>;
  if (reason === "unknown") {
    return (
      <p>
        The reason is not known: its selector may have changed since, or the message was meant for one other
        subscription. {selector ? "The selector is now " : "It now has no selector."}
        {selector && <code>{selector}</code>}
      </p>
    );
  }
  return (
    <>
      <p>
        Its selector does not match: <code>{selector}</code>
      </p>
      <ul>
        {seenBy(selector, message).map(({ name, value, type, comparedWith }) => (
          <li key={name}>
            <code>{name}</code> is {value === undefined ? "not set" : <code>{value.slice(0, 200)}</code>}
            {comparedWith &&
              `, which is ${type}. The selector compares it with ${comparedWith}, and different types never match`}
            .
          </li>
        ))}
      </ul>
    </>
  );
}
