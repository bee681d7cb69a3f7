import { curable, hasCode } from "./errors.js";
import type { Gateways } from "./gateways.js";
import type { Link } from "./keeper.js";
import { abortable } from "./signals.js";

/**
 * A connection's use of one source. The gateways keep only one, so this counts
 * its users: listeners, consumers, and messages that a session holds.
 */
export class Attachment {
  readonly #gateways: Gateways;
  readonly #source: string;
  readonly #forget: () => void;
  #users = 0;
  /** Keeps attaching and detaching in order. */
  #calls = Promise.resolve();
  /** On which it may be attached. */
  #link: Link | undefined;
  /** It certainly is. */
  #attached = false;
  #forgotten = false;

  constructor(gateways: Gateways, source: string, forget: () => void) {
    this.#gateways = gateways;
    this.#source = source;
    this.#forget = forget;
  }

  use(): this {
    this.#users++;
    return this;
  }

  attach(link: Link, consumer: string | undefined, signal?: AbortSignal): Promise<void> {
    const attaching = this.#inTurn(async () => {
      if (this.#link === link && this.#attached) return;
      this.#link = link;
      this.#attached = false;
      await this.#gateways.put(`${this.#source}/consumers/${link.id}`, { consumer }, { signal });
      this.#attached = true;
    });
    return abortable(attaching, signal);
  }

  /**
   * Detaches after the last user. Detaching can take the source's leases away, so
   * a user leaves only once it has stopped receiving and has settled.
   */
  async leave(): Promise<void> {
    if (--this.#users === 0) await this.#detach();
  }

  /** Keeps trying in the background after an outage, or else a standby would wait for ever. */
  #detach(): Promise<void> {
    return this.#inTurn(async () => {
      if (this.#users > 0 || this.#forgotten) return;
      this.#attached = false;
      try {
        if (this.#link && !this.#link.life.ended) {
          await this.#gateways.delete(`${this.#source}/consumers/${this.#link.id}`);
        }
      } catch (error) {
        const gone = hasCode(error, "not_found", "connection_lost");
        if (!gone) this.#gateways.report(error);
        if (!gone && curable(error)) return void setTimeout(() => this.#detach(), 1000);
      }
      this.#forgotten = this.#users === 0;
      if (this.#forgotten) this.#forget();
    });
  }

  #inTurn(call: () => Promise<void>): Promise<void> {
    const result = this.#calls.then(call);
    this.#calls = result.catch(() => {});
    return result;
  }
}
