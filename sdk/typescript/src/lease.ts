import type { Attachment } from "./attachment.js";
import { PosternError } from "./errors.js";
import { maxBatch, maxWaitMs } from "./gateways.js";
import type { Keeper, Link } from "./keeper.js";
import { decode, type Received, type Schemas, type TypedOption } from "./message.js";
import type { Services } from "./services.js";
import { leaseLost, lostIn } from "./settle.js";

/** Which messages to take. `lease_ms` is how soon one comes back if this process dies. */
export type ConsumerOptions<Typed extends boolean = false> = TypedOption<Typed> &
  Pick<Schemas["ReceiveRequest"], "selector" | "plugins" | "lease_ms" | "consumer">;

export interface Lease {
  message: Received;
  source: string;
  /** Aborts if the lease is lost. */
  lost: AbortSignal;
  /** Stops extending the lease, and returns its receipt, or none if it has ended with its connection. */
  drop(): string[];
}

/** What one receive asks for. `wait_ms` is for the first message. */
type Want = Pick<Schemas["ReceiveRequest"], "ack" | "follow"> & { max: number; wait_ms: number };

const unextended = new WeakSet<object>();

/**
 * Call this with a handler's or a session's message before `postern.ack` in SQL. The transaction
 * then keeps the message from other consumers, and an extension of its lease would wait for that.
 */
export function stopExtending(message: Received<boolean>): void {
  unextended.add(message);
}

/** Takes messages from one source, and extends their leases until they are dropped. */
export class Leaser {
  readonly #services: Services;
  readonly #keeper: Keeper | undefined;
  readonly source: string;
  readonly #options: ConsumerOptions<boolean>;
  readonly #leases = new Map<string, { message: Received; lost: AbortController }>();
  #timer: ReturnType<typeof setInterval> | undefined;
  /** The latest extension failed, and that has been reported. */
  #failing = false;

  constructor(services: Services, keeper: Keeper | undefined, source: string, options: ConsumerOptions<boolean>) {
    const { selector, plugins, lease_ms, consumer, typed } = options;
    this.#services = services;
    this.#keeper = keeper;
    this.source = source;
    this.#options = { selector, plugins, lease_ms, consumer, typed };
  }

  /** Attaches if need be, and receives. The caller is a user of attachment, which is undefined without open. */
  take(attachment: Attachment | undefined, want: Want, signal?: AbortSignal): Promise<Lease[]> {
    if (!this.#keeper) return this.#receive(undefined, want, signal);
    const end = performance.now() + want.wait_ms;
    return this.#keeper.with(async (link) => {
      await attachment?.attach(link, this.#options.consumer, signal);
      return this.#receive(link, { ...want, wait_ms: Math.max(end - performance.now(), 0) }, signal);
    }, signal);
  }

  async #receive(link: Link | undefined, want: Want, signal?: AbortSignal): Promise<Lease[]> {
    const { gateways } = this.#services;
    const wait_ms = Math.min(Math.ceil(want.wait_ms), maxWaitMs);
    const {
      messages,
      ack_failed = [],
      problems = [],
    } = await gateways.post<Schemas["ReceiveResult"]>(
      `${this.source}/receive`,
      { ...this.#options, ...want, max: Math.min(want.max, maxBatch), wait_ms, connection: link?.id },
      { signal, timeout_ms: wait_ms + gateways.timeoutMs },
    );
    const lost = lostIn(ack_failed);
    if (lost.length > 0) gateways.report(leaseLost(lost.length));
    for (const problem of problems) gateways.report(new PosternError(problem));
    return messages.map((message) => this.#hold(decode(message), link));
  }

  #hold(message: Received, link: Link | undefined): Lease {
    const receipt = message.receipt ?? "";
    const lost = new AbortController();
    this.#leases.set(receipt, { message, lost });
    if (!this.#timer) {
      const interval = this.#interval(message);
      this.#timer = setInterval(() => this.#extend(interval), interval);
    }
    const unwatch = link?.life.watch(() => this.#lose(receipt));
    const drop = () => {
      unwatch?.();
      this.#drop(receipt);
      return link?.life.ended ? [] : [receipt];
    };
    return { message, source: this.source, lost: lost.signal, drop };
  }

  #lose(receipt: string): void {
    this.#leases.get(receipt)?.lost.abort(leaseLost(1));
    this.#drop(receipt);
  }

  #drop(receipt: string): void {
    this.#leases.delete(receipt);
    if (this.#leases.size === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
    }
  }

  /**
   * A third of the lease. A source's own lease is known only by its end on the
   * database's clock, so the bounds limit the harm of a wrong clock here.
   */
  #interval(message: Received): number {
    if (this.#options.lease_ms) return this.#options.lease_ms / 3;
    const left = Date.parse(message.lease_expires_at ?? "") - Date.now();
    return left > 0 ? Math.min(Math.max(left / 3, 25), 5000) : 250;
  }

  /**
   * A gateway extends the rest at once, but responds only when no open transaction
   * has any of the receipts. So the next extension does not wait for this one.
   */
  async #extend(interval: number): Promise<void> {
    const receipts = [...this.#leases].flatMap(([receipt, { message }]) => (unextended.has(message) ? [] : receipt));
    const { gateways, settler } = this.#services;
    // A gateway that hangs must be given up on while there is time to ask another.
    // Whole seconds let the extensions of a source's consumers share a request.
    const timeout = Math.min(Math.max(Math.round(interval / 1000), 1) * 1000, gateways.timeoutMs);
    try {
      const lost = await settler.extend(receipts, this.source, this.#options.lease_ms, timeout);
      for (const receipt of lost) this.#lose(receipt);
      this.#failing = false;
    } catch (error) {
      if (!this.#failing) gateways.report(error);
      this.#failing = true;
    }
  }
}

/** Hands back messages that the application never saw. */
export function release({ gateways, settler }: Services, leases: Lease[]): Promise<void> {
  const receipts = leases.flatMap((lease) => lease.drop());
  return settler.nack(receipts, { release: true }).catch(gateways.report);
}
