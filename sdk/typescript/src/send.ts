import { PosternError } from "./errors.js";
import { type Gateways, route } from "./gateways.js";
import { stringify } from "./json.js";
import { Merger } from "./merge.js";
import { encode, type Message, type Schemas, type Sent } from "./message.js";

export interface SendOptions {
  /** Ends the wait. Messages that have not gone by then never will, but those that have may be stored. */
  signal?: AbortSignal;
}

/** What sends must have in common to share a request. */
interface SendKey {
  destination: string;
  /** A dedup_id can wait for an application's open transaction, which must not hold up other sends. */
  deduplicated: boolean;
}

/** Makes a connection's sends. */
export class Sender {
  readonly #merger: Merger<SendKey, Sent>;

  constructor(gateways: Gateways, merge: boolean) {
    this.#merger = new Merger(merge, (key, messages, signal) => post(gateways, key, messages, signal));
  }

  async send(destination: string, messages: Message | Message[], { signal }: SendOptions = {}): Promise<Sent[]> {
    const encoded = encode(messages);
    const deduplicated = encoded.some((message) => message.dedup_id);
    return await this.#merger.add({ destination, deduplicated }, encoded.map(stringify), signal);
  }
}

async function post(gateways: Gateways, key: SendKey, messages: string[], signal?: AbortSignal): Promise<Sent[]> {
  const call = { method: "POST", body: `{"messages":[${messages.join(",")}]}`, signal };
  const result = await gateways.json<Partial<Schemas["SendResult"]> | undefined>(
    route(`${key.destination}/send`),
    call,
  );
  if (result?.messages?.length !== messages.length) {
    const detail = `the response does not name the ${messages.length} messages; check the URL and any proxy`;
    throw new PosternError({ code: "outcome_unknown", detail });
  }
  return result.messages;
}
