import { hasCode, PosternError } from "./errors.js";
import { firstPauseMs, type Gateways, route } from "./gateways.js";
import { stringify } from "./json.js";
import { Merger } from "./merge.js";
import { encode, type Message, type Schemas, type Sent } from "./message.js";
import { sleep } from "./signals.js";

export interface SendOptions {
  /** Ends the wait. Messages that have not gone by then never will, but those that have may be stored. */
  signal?: AbortSignal;
}

/** What sends must have in common to share a request. */
interface SendKey {
  destination: string;
  /** Every message has a dedup_id. That can wait for an application's open transaction, which must not hold up other sends. */
  deduplicated: boolean;
}

/** Makes a connection's sends. */
export class Sender {
  readonly #gateways: Gateways;
  readonly #merger: Merger<SendKey, Sent>;

  constructor(gateways: Gateways, merge: boolean) {
    this.#gateways = gateways;
    this.#merger = new Merger(
      merge,
      (key, messages, signal) => post(gateways, key, messages, signal),
      (key) => key.deduplicated,
    );
  }

  async send(destination: string, messages: Message | Message[], { signal }: SendOptions = {}): Promise<Sent[]> {
    const encoded = encode(messages);
    const items = encoded.map(stringify);
    const key = { destination, deduplicated: false };
    if (!encoded.some((message) => message.dedup_id)) return await this.#merger.add(key, items, signal);
    // It may be held up, and only one Idempotency-Key for all its tries keeps it from doubling.
    if (!encoded.every((message) => message.dedup_id)) return await post(this.#gateways, key, items, signal);
    return await this.#sendDeduplicated({ destination, deduplicated: true }, items, signal);
  }

  /** A conflict does not say whose dedup_id an open transaction has, so after one each caller goes on alone. */
  async #sendDeduplicated(key: SendKey, items: string[], signal?: AbortSignal): Promise<Sent[]> {
    for (let giveUp: number | undefined; ; await sleep(firstPauseMs, signal)) {
      try {
        return await (giveUp ? post(this.#gateways, key, items, signal) : this.#merger.add(key, items, signal));
      } catch (error) {
        if (!hasCode(error, "conflict") || (giveUp && performance.now() > giveUp)) throw error;
        giveUp ??= performance.now() + this.#gateways.retryMs;
      }
    }
  }
}

async function post(gateways: Gateways, key: SendKey, messages: string[], signal?: AbortSignal): Promise<Sent[]> {
  const call = { method: "POST", body: `{"messages":[${messages.join(",")}]}`, signal, deduplicated: key.deduplicated };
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
