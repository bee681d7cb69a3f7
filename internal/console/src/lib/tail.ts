import { createParser } from "eventsource-parser";
import { begin, type Message, parseMessage, passing, type Schemas } from "./api";
import { sleep } from "./load";

export interface Listener {
  message(message: Message): void;
  connected(connected: boolean): void;
  /** Something that the user should know, after which the tail goes on. */
  notice(text: string): void;
}

/**
 * Follows a topic from position.id, which it keeps up to date, until the signal or a refusal.
 * It uses fetch because EventSource can neither send a key nor say why it was refused.
 */
export async function tail(
  topic: string,
  selector: string,
  position: { id?: string },
  listener: Listener,
  signal: AbortSignal,
) {
  while (!signal.aborted) {
    const parser = createParser({
      onEvent({ id, event = "message", data }) {
        position.id = id ?? position.id;
        if (event === "message") listener.message(parseMessage(data));
        if (event === "ready") listener.connected(true);
        if (event === "gap") listener.notice("Some messages may have been missed while the tail was away.");
        if (event === "problem") listener.notice((JSON.parse(data) as Schemas["Problem"]).detail);
      },
    });
    try {
      const query = { selector, last_event_id: position.id };
      const response = await begin("GET", `${topic}/stream`, { query, signal });
      const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
      const read = () => reader?.read().catch(() => undefined); // a stream that breaks is opened again
      for (let chunk = await read(); chunk?.value; chunk = await read()) parser.feed(chunk.value);
    } catch (error) {
      if (!passing(error)) throw error;
    }
    if (signal.aborted) return;
    listener.connected(false);
    await sleep(1000);
  }
}
