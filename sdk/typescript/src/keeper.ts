import { Attachment } from "./attachment.js";
import { hasCode, PosternError } from "./errors.js";
import type { Gateways } from "./gateways.js";
import type { Schemas } from "./message.js";
import { abortable, Lifetime, sleep } from "./signals.js";

/**
 * `timeout_ms` is how long the connection outlives this process: 1 s to 5 minutes, and 10 s by default.
 * `client_id` is a name that only one connection has at a time. `label` is shown in the list of connections.
 */
export type OpenOptions = Schemas["ConnectionRequest"];

/** One connection on the gateways. A keeper replaces one that is lost. */
export interface Link {
  id: string;
  life: Lifetime;
}

/** Keeps a connection alive on the gateways, from open to close. */
export class Keeper {
  readonly life = new Lifetime();
  readonly #gateways: Gateways;
  readonly #options: OpenOptions;
  readonly #timeoutMs: number;
  readonly #attachments = new Map<string, Attachment>();
  #link: Link | undefined;
  #connecting: Promise<Link> | undefined;

  constructor(gateways: Gateways, options: OpenOptions) {
    this.#gateways = gateways;
    this.#options = { ...options };
    this.#timeoutMs = options.timeout_ms ?? 10_000;
  }

  get id(): string | undefined {
    return this.life.ended ? undefined : this.#link?.id;
  }

  async open(): Promise<void> {
    await this.#current();
    this.#keepAlive();
  }

  async close(): Promise<void> {
    this.life.end(new PosternError({ code: "illegal_state", detail: "the connection is closed" }));
    this.#link?.life.end(this.life.signal.reason);
    await this.#connecting?.catch(() => {});
    if (this.#link) await this.#disconnect(this.#link.id);
  }

  /** Counts a user of source, who must call leave once. It contacts no gateway. */
  use(source: string): Attachment {
    const attachment =
      this.#attachments.get(source) ?? new Attachment(this.#gateways, source, () => this.#attachments.delete(source));
    this.#attachments.set(source, attachment);
    return attachment.use();
  }

  /** Makes a call that names the connection. If that shows it to be lost, makes the call once more, on a new one. */
  async with<Result>(call: (link: Link) => Promise<Result>, signal?: AbortSignal): Promise<Result> {
    for (let first = true; ; first = false) {
      const link = await abortable(this.#current(), signal);
      try {
        return await call(link);
      } catch (error) {
        if (!hasCode(error, "connection_lost")) throw error;
        if (!link.life.ended) {
          link.life.end(error);
          this.#gateways.report(error);
        }
        if (!first) throw error;
      }
    }
  }

  /** Returns the link, after replacing it if it was lost. */
  async #current(): Promise<Link> {
    this.life.signal.throwIfAborted();
    if (this.#link && !this.#link.life.ended) return this.#link;
    this.#connecting ??= this.#connect().finally(() => {
      this.#connecting = undefined;
    });
    return this.#connecting.catch((error) => {
      if (!this.#link || !hasCode(error, "in_use", "quota_exceeded")) throw error;
      const detail = `the connection was lost, and cannot be replaced yet: ${error.message}`;
      throw new PosternError({ code: "connection_lost", detail }, error);
    });
  }

  /** Sets the client ID in a second call. Otherwise a retry could find the ID taken by its own first try. */
  async #connect(): Promise<Link> {
    const { client_id, label } = this.#options;
    const call = { signal: this.life.signal, timeout_ms: Math.max(this.#timeoutMs / 4, 1000) };
    const request = { timeout_ms: this.#timeoutMs, label };
    const { id } = await this.#gateways.post<Schemas["Connection"]>("connections", request, call);
    try {
      if (client_id) await this.#gateways.put(`connections/${id}`, { client_id }, call);
      this.life.signal.throwIfAborted();
    } catch (error) {
      // If this fails, it times out.
      if (!hasCode(error, "unavailable", "outcome_unknown")) await this.#disconnect(id).catch(() => {});
      throw error;
    }
    this.#link = { id, life: new Lifetime() };
    return this.#link;
  }

  async #disconnect(id: string): Promise<void> {
    await this.#gateways.delete(`connections/${id}`).catch((error) => {
      if (!hasCode(error, "connection_lost")) throw error;
    });
  }

  async #keepAlive(): Promise<void> {
    const { signal } = this.life;
    const interval = this.#timeoutMs / 3;
    // A gateway that hangs must be given up on while there is time to ask others.
    const call = { signal, timeout_ms: Math.min(this.#timeoutMs / 4, this.#gateways.timeoutMs) };
    await sleep(interval, signal);
    while (!signal.aborted) {
      const start = performance.now();
      try {
        await this.with(({ id }) => this.#gateways.put(`connections/${id}`, {}, call));
        await sleep(Math.max(interval - (performance.now() - start), 0), signal);
      } catch (error) {
        if (!signal.aborted) this.#gateways.report(error);
        await sleep(Math.min(interval / 2, 1000), signal);
      }
    }
  }
}
