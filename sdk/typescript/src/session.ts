import { hasCode, PosternError } from "./errors.js";
import { type Gateways, maxWaitMs } from "./gateways.js";
import { parse, stringify } from "./json.js";
import { ack, type ConsumerOptions, type Lease, Leaser, nack, release } from "./lease.js";
import { type Handler, handle, outlast } from "./listen.js";
import { encode, type Message, type Received, type Schemas, type Sent } from "./message.js";
import { Linked } from "./signals.js";

/**
 * When a session's messages are acked.
 * - "auto": as receive returns, or once a handler has finished.
 * - "client": at acknowledge.
 * - "dups_ok": like "auto", but put off until the next receive, or for 100 ms.
 * - "transacted": at commit, together with the session's sends.
 */
export type Mode = "auto" | "client" | "dups_ok" | "transacted";

/** Takes a source's messages for a session, one at a time. It fetches nothing ahead, and needs no closing. */
export interface Consumer {
  /** Waits for a message, and throws if signal aborts first. */
  receive(signal?: AbortSignal): Promise<Received>;
  /** Returns undefined if no message comes in time. */
  receiveTimeout(ms: number, signal?: AbortSignal): Promise<Received | undefined>;
  /** Returns undefined if no message is ready. */
  receiveNoWait(): Promise<Received | undefined>;
  /**
   * Calls handler for each message. A session runs one handler at a time, over
   * all its consumers. If handler throws, the automatic modes have the message
   * redelivered at once, and the others just go on to the next.
   *
   * It outlasts any outage, and resolves when signal aborts or the session closes.
   * What it has delivered stays with the session, to be acked or committed.
   */
  listen(handler: Handler, signal?: AbortSignal): Promise<void>;
}

const lazyAckMs = 100;

/**
 * Groups the messages of its consumers, as a JMS session does, and extends
 * their leases until it settles them. It must be closed.
 */
export class Session {
  readonly #gateways: Gateways;
  readonly #mode: Mode;
  readonly #closing = new AbortController();
  /** Delivered, and not yet settled. */
  readonly #held: Lease[] = [];
  /** The receipts that "dups_ok" has yet to ack. */
  readonly #done: string[] = [];
  readonly #sends: unknown[] = [];
  #turn = Promise.resolve();
  #flushed = Promise.resolve();

  /** @internal */
  constructor(gateways: Gateways, mode: Mode) {
    if (!["auto", "client", "dups_ok", "transacted"].includes(mode)) {
      throw new TypeError(`the mode is ${stringify(mode)}; write "auto", "client", "dups_ok" or "transacted"`);
    }
    this.#gateways = gateways;
    this.#mode = mode;
  }

  /** Is Connection.send, except that a transacted session keeps the messages until commit, and returns none. */
  async send(destination: string, messages: Message | Message[]): Promise<Sent[]> {
    this.#check();
    if (this.#mode !== "transacted") return send(this.#gateways, destination, messages);
    // A copy, since the caller may change its objects before the commit.
    this.#sends.push(parse(stringify({ destination, messages: encode(messages) })));
    return [];
  }

  /** Returns a consumer of a queue or a subscription. */
  consumer(source: string, options: ConsumerOptions = {}): Consumer {
    const leaser = new Leaser(this.#gateways, source, options);
    return {
      receive: (signal) => this.#receive(leaser, Infinity, signal) as Promise<Received>,
      receiveTimeout: (ms, signal) => this.#receive(leaser, ms, signal),
      receiveNoWait: () => this.#receive(leaser, 0),
      listen: (handler, signal) => this.#listen(leaser, handler, signal),
    };
  }

  /** Acks everything that a "client" session's consumers have delivered. In the other modes it does nothing. */
  async acknowledge(): Promise<void> {
    this.#check();
    if (this.#mode === "client") await ack(this.#gateways, this.#end());
  }

  /** Hands back what is not yet acked, to be redelivered at once. */
  async recover(): Promise<void> {
    this.#check(this.#mode !== "transacted", "a transacted session has rollback instead of recover");
    await this.#rewind("the session recovered");
  }

  /**
   * Sends and acks in one transaction, of at most 1,000 of each. If it fails, the
   * error has rolledBack set or the code "outcome_unknown". Either way the next
   * transaction has begun.
   */
  async commit(): Promise<Sent[]> {
    this.#check(this.#mode === "transacted", "commit needs a transacted session");
    const request = { send: [...this.#sends], ack: this.#end() };
    if (request.send.length + request.ack.length === 0) return [];
    try {
      return (await this.#gateways.post<Schemas["SendResult"]>("transactions", request)).messages;
    } catch (error) {
      if (error instanceof PosternError && error.code !== "outcome_unknown") {
        error.rolledBack = true;
        const how = { delay_ms: 0, reason: `the commit failed: ${error.message}` };
        if (!hasCode(error, "unavailable")) await nack(this.#gateways, request.ack, how).catch(this.#gateways.report);
      }
      throw error;
    }
  }

  /** Discards the transaction's sends, and hands back what it received. */
  async rollback(): Promise<void> {
    this.#check(this.#mode === "transacted", "rollback needs a transacted session");
    await this.#rewind("the session rolled back");
  }

  /**
   * Ends the session's receives and listeners, and rolls back or recovers. It does
   * not wait for a running handler, whose message is redelivered; to let that
   * finish, stop listen first.
   */
  async close(): Promise<void> {
    this.#closing.abort(new PosternError({ code: "illegal_state", detail: "the session is closed" }));
    await this.#flush();
    await this.#rewind("the session closed");
  }

  get #automatic(): boolean {
    return this.#mode === "auto" || this.#mode === "dups_ok";
  }

  #check(allowed = true, detail = ""): void {
    this.#closing.signal.throwIfAborted();
    if (!allowed) throw new PosternError({ code: "illegal_state", detail });
  }

  /** Takes everything that is unsettled out of the session, and returns its receipts. */
  #end(): string[] {
    this.#sends.length = 0;
    return this.#held.splice(0).map((lease) => lease.drop());
  }

  #rewind(reason: string): Promise<void> {
    return nack(this.#gateways, this.#end(), { delay_ms: 0, reason });
  }

  /** Only reports a failure: the ack may have been committed, so the application has to get the message. */
  async #finish(receipts: string[]): Promise<void> {
    if (this.#mode === "dups_ok") this.#ackLater(receipts);
    else await ack(this.#gateways, receipts).catch(this.#gateways.report);
  }

  #ackLater(receipts: string[]): void {
    if (this.#done.length === 0 && receipts.length > 0) setTimeout(() => this.#flush(), lazyAckMs);
    this.#done.push(...receipts);
  }

  #flush(): Promise<void> {
    this.#flushed = this.#flushed.then(() => ack(this.#gateways, this.#done.splice(0))).catch(this.#gateways.report);
    return this.#flushed;
  }

  async #next(leaser: Leaser, ms: number, signal: AbortSignal): Promise<Lease | undefined> {
    const end = performance.now() + ms;
    do {
      const done = this.#done.splice(0);
      const wait = Math.min(Math.max(end - performance.now(), 0), maxWaitMs);
      const [lease] = await leaser.take(1, wait, signal, done).catch((error) => {
        this.#ackLater(done);
        throw error;
      });
      if (lease) return lease;
    } while (performance.now() < end);
    return undefined;
  }

  async #receive(leaser: Leaser, ms: number, signal?: AbortSignal): Promise<Received | undefined> {
    const stop = new Linked(signal, this.#closing.signal);
    const lease = await this.#next(leaser, ms, stop.signal).finally(() => stop.release());
    if (!lease) return undefined;
    if (stop.signal.aborted) {
      await release(this.#gateways, [lease]);
      throw stop.signal.reason;
    }
    if (this.#automatic) await this.#finish([lease.drop()]);
    else this.#held.push(lease);
    return lease.message;
  }

  async #listen(leaser: Leaser, handler: Handler, signal?: AbortSignal): Promise<void> {
    this.#check();
    const stop = new Linked(signal, this.#closing.signal);
    try {
      while (!stop.signal.aborted) {
        const lease = await this.#next(leaser, Infinity, stop.signal).catch((error) =>
          outlast(this.#gateways, error, stop.signal),
        );
        if (!lease) continue;
        this.#turn = this.#turn.then(() => this.#deliver(lease, handler, stop.signal));
        await this.#turn;
      }
    } finally {
      stop.release();
    }
  }

  async #deliver(lease: Lease, handler: Handler, stop: AbortSignal): Promise<void> {
    if (stop.aborted) return release(this.#gateways, [lease]);
    this.#held.push(lease);
    const failure = await handle(this.#gateways, lease, handler);
    if (!this.#automatic) return;
    await (failure === undefined ? this.#finish(this.#end()) : this.#rewind(failure).catch(this.#gateways.report));
  }
}

export async function send(gateways: Gateways, destination: string, messages: Message | Message[]): Promise<Sent[]> {
  return (await gateways.post<Schemas["SendResult"]>(`${destination}/send`, { messages: encode(messages) })).messages;
}
