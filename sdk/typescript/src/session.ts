import type { Attachment } from "./attachment.js";
import { hasCode, PosternError } from "./errors.js";
import { maxBatch, maxWaitMs } from "./gateways.js";
import { type Handler, handle } from "./handler.js";
import { parse, stringify } from "./json.js";
import type { Keeper } from "./keeper.js";
import { type ConsumerOptions, type Lease, Leaser, release } from "./lease.js";
import { outlast } from "./listen.js";
import { encode, type Message, type Received, type Schemas, type Sent } from "./message.js";
import type { SendOptions } from "./send.js";
import type { Services } from "./services.js";
import type { Nack } from "./settle.js";
import { Linked } from "./signals.js";

/**
 * When a session's messages are acked.
 * - "auto": as receive returns, or once a handler has finished.
 * - "client": at acknowledge.
 * - "dups_ok": like "auto", but put off until the next receive, or for 100 ms.
 * - "transacted": at commit, together with the session's sends.
 */
export type Mode = "auto" | "client" | "dups_ok" | "transacted";

/** Takes a source's messages for a session, one at a time. It fetches nothing ahead. */
export interface Consumer<Typed extends boolean = false> {
  /** Waits for a message, and throws if signal aborts first. */
  receive(signal?: AbortSignal): Promise<Received<Typed>>;
  /** Returns undefined if no message comes in time. */
  receiveTimeout(ms: number, signal?: AbortSignal): Promise<Received<Typed> | undefined>;
  /** Returns undefined if no message is ready. */
  receiveNoWait(): Promise<Received<Typed> | undefined>;
  /**
   * Calls handler for each message. A session runs one handler at a time, over
   * all its consumers. If handler throws, the automatic modes have the message
   * redelivered at once, and the others just go on to the next. In every mode,
   * DeadLetter and RetryAfter take the message out of the session.
   *
   * It outlasts any outage, and resolves when signal aborts, or the consumer or the session closes.
   * What it has delivered stays with the session, to be acked or committed.
   */
  listen(handler: Handler<Typed>, signal?: AbortSignal): Promise<void>;
}

/**
 * After Connection.open, a consumer is attached to its source while listen runs, and from its first
 * receive until it or its session closes. In "client" and "transacted" it then also takes the next
 * messages of the groups that the session holds.
 */
export interface ClosableConsumer<Typed extends boolean = false> extends Consumer<Typed> {
  /**
   * Ends the consumer's receives and listeners. What it has delivered stays with the
   * session, and it detaches once that is settled. Closing is optional.
   */
  close(): Promise<void>;
}

/** What a session had yet to settle. */
interface Work {
  receipts: string[];
  sends: unknown[];
  /** Set if some of the messages went back with their connection. */
  lost?: PosternError;
}

const lazyAckMs = 100;

/**
 * Groups the messages of its consumers, as a JMS session does, and extends
 * their leases until it settles them. It must be closed.
 */
export class Session {
  readonly #services: Services;
  readonly #keeper: Keeper | undefined;
  readonly #unwatch: (() => void) | undefined;
  readonly #mode: Mode;
  readonly #closing = new AbortController();
  /** Delivered, and not yet settled. */
  readonly #held: Lease[] = [];
  /** The receipts that "dups_ok" has yet to ack. */
  readonly #done: string[] = [];
  readonly #sends: unknown[] = [];
  /** Used once for each held message. It is empty without open, as is the next. */
  readonly #heldFrom: Attachment[] = [];
  /** Used from a consumer's first receive until it closes, so that no standby takes over between two. */
  readonly #receivers = new Map<Leaser, Attachment>();
  #turn = Promise.resolve();
  #flushed = Promise.resolve();

  /** @internal */
  constructor(services: Services, keeper: Keeper | undefined, mode: Mode) {
    if (!["auto", "client", "dups_ok", "transacted"].includes(mode)) {
      throw new TypeError(`the mode is ${stringify(mode)}; write "auto", "client", "dups_ok" or "transacted"`);
    }
    this.#services = services;
    this.#keeper = keeper;
    this.#unwatch = keeper?.life.watch((reason) => this.#closing.abort(reason));
    this.#mode = mode;
  }

  /** Is Connection.send, except that a transacted session keeps the messages until commit, and returns none. */
  async send(destination: string, messages: Message | Message[], options?: SendOptions): Promise<Sent[]> {
    this.#check();
    if (this.#mode !== "transacted") return this.#services.sender.send(destination, messages, options);
    options?.signal?.throwIfAborted();
    // A copy, since the caller may change its objects before the commit.
    this.#sends.push(parse(stringify({ destination, messages: encode(messages) })));
    return [];
  }

  /** Returns a consumer of a queue or a subscription. */
  consumer<Typed extends boolean = false>(source: string, options?: ConsumerOptions<Typed>): ClosableConsumer<Typed>;
  consumer(source: string, options: ConsumerOptions = {}): ClosableConsumer {
    const leaser = new Leaser(this.#services, this.#keeper, source, options);
    const closing = new AbortController();
    const until = (signal?: AbortSignal) => new Linked(signal, this.#closing.signal, closing.signal);
    return {
      receive: (signal) => this.#receive(leaser, Infinity, until(signal)) as Promise<Received>,
      receiveTimeout: (ms, signal) => this.#receive(leaser, ms, until(signal)),
      receiveNoWait: () => this.#receive(leaser, 0, until()),
      listen: async (handler, signal) => {
        this.#check();
        closing.signal.throwIfAborted();
        await this.#listen(leaser, handler, until(signal));
      },
      close: () => {
        closing.abort(new PosternError({ code: "illegal_state", detail: "the consumer is closed" }));
        return this.#dismiss(leaser);
      },
    };
  }

  /** Acks everything that a "client" session's consumers have delivered. In the other modes it does nothing. */
  async acknowledge(): Promise<void> {
    this.#check();
    if (this.#mode !== "client") return;
    await this.#settle(async ({ receipts, lost }) => {
      if (!lost) return this.#services.settler.ack(receipts);
      const how = { delay_ms: 0, reason: "the session's connection was lost" };
      await this.#nackQuietly(receipts, how);
      throw lost;
    });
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
    return this.#settle((work) => this.#commit(work));
  }

  async #commit({ receipts, sends, lost }: Work): Promise<Sent[]> {
    const request = { send: sends, ack: receipts };
    try {
      if (lost) throw lost;
      if (sends.length + receipts.length === 0) return [];
      return (await this.#services.gateways.post<Schemas["SendResult"]>("transactions", request)).messages;
    } catch (error) {
      if (error instanceof PosternError && error.code !== "outcome_unknown") {
        error.rolledBack = true;
        const how = { delay_ms: 0, reason: `the commit failed: ${error.message}` };
        if (!hasCode(error, "unavailable")) await this.#nackQuietly(receipts, how);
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
    this.#unwatch?.();
    await this.#flush();
    try {
      await this.#rewind("the session closed");
    } finally {
      await Promise.all([...this.#receivers.keys()].map((leaser) => this.#dismiss(leaser)));
    }
  }

  get #automatic(): boolean {
    return this.#mode === "auto" || this.#mode === "dups_ok";
  }

  #check(allowed = true, detail = ""): void {
    this.#closing.signal.throwIfAborted();
    if (!allowed) throw new PosternError({ code: "illegal_state", detail });
  }

  /** Takes everything that is unsettled out of the session, and leaves its sources only after settle. */
  async #settle<Result>(settle: (work: Work) => Promise<Result>): Promise<Result> {
    const held = this.#held.splice(0);
    const from = this.#heldFrom.splice(0);
    const work: Work = { receipts: held.flatMap((lease) => lease.drop()), sends: this.#sends.splice(0) };
    if (work.receipts.length < held.length) {
      const detail = "the connection was lost while the session held messages, so they are all delivered again";
      work.lost = new PosternError({ code: "connection_lost", detail });
    }
    try {
      return await settle(work);
    } finally {
      await Promise.all(from.map((attachment) => attachment.leave()));
    }
  }

  #admit(lease: Lease): void {
    this.#held.push(lease);
    if (this.#keeper) this.#heldFrom.push(this.#keeper.use(lease.source));
  }

  /** Returns a receipt for each group of which the session holds messages from source. */
  #followed(source: string): string[] | undefined {
    if (!this.#keeper || this.#automatic) return undefined;
    const latest = new Map<string, string>();
    for (const { message, lost, source: from } of this.#held) {
      if (message.group_id && from === source && !lost.aborted) latest.set(message.group_id, message.receipt ?? "");
    }
    return latest.size > 0 ? [...latest.values()].slice(-maxBatch) : undefined;
  }

  #dismiss(leaser: Leaser): Promise<void> {
    const attachment = this.#receivers.get(leaser);
    this.#receivers.delete(leaser);
    return this.#leave(attachment);
  }

  /** First sends the acks that "dups_ok" has put off. */
  async #leave(attachment: Attachment | undefined): Promise<void> {
    if (!attachment) return;
    await this.#flush();
    await attachment.leave();
  }

  #nackQuietly(receipts: string[], how: Nack): Promise<void> {
    return this.#services.settler.nack(receipts, how).catch(this.#services.gateways.report);
  }

  /** Takes one message out of the session. One that went back with its connection stays, to fail the next commit. */
  async #reject(lease: Lease, how: Nack): Promise<void> {
    const at = this.#held.indexOf(lease);
    const receipts = at < 0 ? [] : lease.drop();
    if (receipts.length === 0) return;
    this.#held.splice(at, 1);
    const [attachment] = this.#heldFrom.splice(at, 1);
    await this.#nackQuietly(receipts, how);
    await attachment?.leave();
  }

  #rewind(reason: string | undefined): Promise<void> {
    return this.#settle(({ receipts }) => this.#services.settler.nack(receipts, { delay_ms: 0, reason }));
  }

  /** Only reports a failure: the ack may have been committed, so the application has to get the message. */
  async #finish(receipts: string[]): Promise<void> {
    if (this.#mode === "dups_ok") this.#ackLater(receipts);
    else await this.#services.settler.ack(receipts).catch(this.#services.gateways.report);
  }

  #ackLater(receipts: string[]): void {
    if (this.#done.length === 0 && receipts.length > 0) setTimeout(() => this.#flush(), lazyAckMs);
    this.#done.push(...receipts);
  }

  #flush(): Promise<void> {
    this.#flushed = this.#flushed
      .then(() => this.#services.settler.ack(this.#done.splice(0)))
      .catch(this.#services.gateways.report);
    return this.#flushed;
  }

  async #next(
    leaser: Leaser,
    attachment: Attachment | undefined,
    ms: number,
    signal: AbortSignal,
  ): Promise<Lease | undefined> {
    const end = performance.now() + ms;
    do {
      const done = this.#done.splice(0);
      const wait_ms = Math.min(Math.max(end - performance.now(), 0), maxWaitMs);
      const want = { max: 1, wait_ms, ack: done, follow: this.#followed(leaser.source) };
      const [lease] = await leaser.take(attachment, want, signal).catch((error) => {
        this.#ackLater(done);
        throw error;
      });
      if (lease) return lease;
    } while (performance.now() < end);
    return undefined;
  }

  async #receive(leaser: Leaser, ms: number, stop: Linked): Promise<Received | undefined> {
    if (this.#keeper && !stop.signal.aborted && !this.#receivers.has(leaser)) {
      this.#receivers.set(leaser, this.#keeper.use(leaser.source));
    }
    const attachment = this.#keeper?.use(leaser.source);
    try {
      const lease = await this.#next(leaser, attachment, ms, stop.signal).finally(() => stop.release());
      if (!lease) return undefined;
      if (stop.signal.aborted) {
        await release(this.#services, [lease]);
        throw stop.signal.reason;
      }
      if (this.#automatic) await this.#finish(lease.drop());
      else this.#admit(lease);
      return lease.message;
    } finally {
      await attachment?.leave();
    }
  }

  async #listen(leaser: Leaser, handler: Handler, stop: Linked): Promise<void> {
    const attachment = this.#keeper?.use(leaser.source);
    try {
      while (!stop.signal.aborted) {
        const lease = await this.#next(leaser, attachment, Infinity, stop.signal).catch((error) =>
          outlast(this.#services.gateways, error, stop.signal),
        );
        if (!lease) continue;
        this.#turn = this.#turn.then(() => this.#deliver(lease, handler, stop.signal));
        await this.#turn;
      }
    } finally {
      stop.release();
      await this.#leave(attachment);
    }
  }

  async #deliver(lease: Lease, handler: Handler, stop: AbortSignal): Promise<void> {
    if (stop.aborted) return release(this.#services, [lease]);
    this.#admit(lease);
    const failure = await handle(this.#services.gateways, lease, handler);
    if (failure?.chosen) await this.#reject(lease, failure.nack);
    if (!this.#automatic) return;
    if (failure === undefined) await this.#settle(({ receipts }) => this.#finish(receipts));
    else await this.#rewind(failure.nack.reason).catch(this.#services.gateways.report);
  }
}
