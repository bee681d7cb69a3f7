import { createParser, type EventSourceMessage } from "eventsource-parser";
import { Credential } from "./credential.js";
import { PosternError } from "./errors.js";
import { type Call, type Gateways, route } from "./gateways.js";
import { parse, stringify } from "./json.js";
import { outlast } from "./listen.js";
import { decode, type Schemas, type TypedOption } from "./message.js";
import { Linked, sleep } from "./signals.js";

/** How often a gateway writes to an idle stream. */
const heartbeatMs = 15_000;

export interface SubscribeOptions<Typed extends boolean = false>
  extends Pick<Schemas["ReceiveRequest"], "selector" | "plugins">,
    TypedOption<Typed> {
  /**
   * Is for a page that has no key. It returns the `url` of a ticket, and is called at the start and whenever
   * that is refused. Nothing is missed if `last_event_id` goes into the request for the new ticket.
   */
  ticket?: (last_event_id: string | undefined) => string | Promise<string>;
  /** Called once, when whatever is sent from then on is sure to arrive. */
  onReady?: () => void;
  /** Called when messages may have been missed. The default is to tell the connection's onError. */
  onGap?: () => void;
  /** Ends the subscription, as leaving the loop does. */
  signal?: AbortSignal;
}

export async function* subscribe<Typed extends boolean>(
  gateways: Gateways,
  topic: string,
  options: SubscribeOptions<Typed>,
) {
  if (!/^topics\/[^/]+$/.test(topic)) {
    const detail = `${stringify(topic)} is not a topic; write topics/NAME, or use listen for a queue or a subscription`;
    throw new PosternError({ code: "invalid", detail });
  }
  const { selector, plugins = [], typed, ticket, signal } = options;
  const onGap = options.onGap ?? (() => gateways.report(new Error(`messages on ${topic} may have been missed`)));
  const query = new URLSearchParams(selector ? { selector } : {});
  for (const { name, config } of plugins)
    query.append("plugin", `${name}:${config === undefined ? "" : stringify(config)}`);
  if (typed) query.set("typed", "true");
  const renew = ticket && (async () => ticketIn(await ticket(query.get("last_event_id") ?? undefined)));
  const call = { signal, ticket: renew && new Credential(renew, gateways.timeoutMs) };

  for (let ready = false; !signal?.aborted; await sleep(250, signal)) {
    try {
      for await (const { event, data } of events(gateways, `${topic}/stream`, query, call)) {
        if (event === undefined) yield decode<Typed>(parse(data) as Schemas["Message"]);
        else if (event === "gap") onGap();
        else if (event === "problem") gateways.report(new PosternError(JSON.parse(data)));
        else if (event === "ready" && !ready) {
          ready = true;
          options.onReady?.();
        }
      }
    } catch (error) {
      if (!ready && !signal?.aborted) throw error;
      await outlast(gateways, error, signal);
    }
  }
}

function ticketIn(url: string): string {
  const ticket = new URL(url, "http://gateway").searchParams.get("ticket");
  if (!ticket) throw new TypeError("the function must return the url that POST /v1/tickets responds with");
  return ticket;
}

/** Yields one stream's events, notes in query where to resume, and ends quietly when the stream breaks. */
async function* events(gateways: Gateways, path: string, query: URLSearchParams, { signal, ticket }: Call) {
  const stream = new Linked(signal);
  try {
    const response = await gateways.stream(route(path, query), { signal: stream.signal, ticket });
    const current = gateways.current;
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    const parsed: EventSourceMessage[] = [];
    const parser = createParser({ onEvent: (event) => parsed.push(event) });
    while (reader && !signal?.aborted) {
      const silence = setTimeout(() => stream.abort(), heartbeatMs + gateways.timeoutMs);
      const chunk = await reader.read().catch(() => undefined);
      clearTimeout(silence);
      if (chunk?.value === undefined) break;
      // A heartbeat can carry an id and no data, which the parser would drop.
      parser.feed(chunk.value.replace(/^: heartbeat\n/gm, "event: heartbeat\ndata: {}\n"));
      for (const event of parsed.splice(0)) {
        if (event.id) query.set("last_event_id", event.id);
        yield event;
      }
    }
    if (!signal?.aborted) gateways.leave(current);
  } finally {
    stream.abort();
    stream.release();
  }
}
