import { maxBatch } from "./gateways.js";
import { type Handler, handle } from "./handler.js";
import { type Lease, release } from "./lease.js";
import type { Services } from "./services.js";
import { onAbort } from "./signals.js";

// A pool whose handlers are quicker than a round trip would mostly wait for
// receives, so it fetches ahead what they can finish in about that time.
const roundTripMs = 2;
const maxAhead = 256;
/** How long a receive waits for the last handlers of a batch. A gateway acks a whole batch far more cheaply than parts. */
const batchPatienceMs = 5;
/** How long a message may wait for a handler before it is released to other consumers. */
const slotPatienceMs = 100;

/** Runs the handlers of one listener. */
export class Pool {
  readonly #services: Services;
  readonly #handler: Handler;
  readonly #concurrency: number;
  /** Aborts when no further handler may start. */
  readonly #stop: AbortSignal;
  /** The workers, and the settlements that none of them waits for. */
  readonly #jobs = new Set<Promise<void>>();
  #changed = () => {};

  /** Fetched, and without a worker yet. */
  #waiting: Lease[] = [];
  /** For the next receive to ack. */
  readonly #done: Lease[] = [];
  #workers = 0;
  /** Of the latest receive: when it came, and how many of its messages are not finished. */
  #batch = { start: 0, left: 0 };
  /** There may be no next receive for a long while. */
  #receiving = false;
  /** A moving average of a message's time. It takes a hundred quick ones in a row to start fetching ahead. */
  #paceMs = slotPatienceMs;

  constructor(services: Services, handler: Handler, concurrency: number, stop: AbortSignal) {
    this.#services = services;
    this.#handler = handler;
    this.#concurrency = concurrency;
    this.#stop = stop;
    onAbort(stop, () => this.#changed());
  }

  /** Hands out the messages of a receive. */
  start(leases: Lease[]): void {
    const free = this.#concurrency - this.#workers;
    this.#batch = { start: performance.now(), left: leases.length };
    this.#receiving = false;
    this.#waiting = leases.slice(free);
    for (const lease of leases.slice(0, free)) this.#track(this.#work(lease));
  }

  /** Waits until a receive is due, and returns what it should ask for. */
  async room(): Promise<{ max: number; ack: string[] }> {
    await this.#until(() => this.#waiting.length === 0, slotPatienceMs);
    this.#releaseWaiting();
    await this.#until(() => this.#batch.left === 0 || this.#ahead === 0, batchPatienceMs);
    if (this.#workers === this.#concurrency) this.ack(this.#takeDone()); // no receive is in sight to carry these
    await this.#until(() => this.#workers < this.#concurrency);
    this.#receiving = true;
    const ack = this.#takeDone();
    this.ack(ack.splice(maxBatch));
    return { max: this.#concurrency - this.#workers + this.#ahead, ack };
  }

  /** Is for receipts that no receive is known to have acked. */
  ack(receipts: string[]): void {
    const { gateways, settler } = this.#services;
    if (receipts.length > 0) this.#track(settler.ack(receipts).catch(gateways.report));
  }

  /** Waits for the running handlers and their settlements. It comes after room. */
  async join(): Promise<void> {
    await Promise.all(this.#jobs);
  }

  /** How many to fetch beyond the free workers. A lone worker fetches none, so that a failed message is not overtaken. */
  get #ahead(): number {
    if (this.#concurrency === 1) return 0;
    const quick = this.#concurrency * Math.floor(roundTripMs / this.#paceMs);
    return Math.max(Math.min(quick, maxAhead - this.#concurrency), 0);
  }

  /** Also returns when the time is up, or the listener is stopped. */
  async #until(ready: () => boolean, patienceMs?: number): Promise<void> {
    const over = () => this.#stop.aborted || ready();
    if (over()) return;
    let timer: ReturnType<typeof setTimeout> | undefined;
    await new Promise<void>((resolve) => {
      if (patienceMs !== undefined) timer = setTimeout(resolve, patienceMs);
      this.#changed = () => {
        if (over()) resolve();
      };
    });
    clearTimeout(timer);
  }

  #track(job: Promise<void>): void {
    const tracked = job.finally(() => this.#jobs.delete(tracked));
    this.#jobs.add(tracked);
  }

  #takeDone(): string[] {
    return this.#done.splice(0).flatMap((lease) => lease.drop());
  }

  #releaseWaiting(): void {
    if (this.#waiting.length === 0) return;
    this.#paceMs = slotPatienceMs;
    this.#track(release(this.#services, this.#waiting.splice(0)));
  }

  /** Handles one message, and then those that wait. */
  async #work(first: Lease): Promise<void> {
    const { gateways, settler } = this.#services;
    this.#workers++;
    try {
      for (let lease: Lease | undefined = first; lease; lease = this.#next()) {
        const batch = this.#batch;
        const start = performance.now();
        const failure = await handle(gateways, lease, this.#handler);
        if (failure) await settler.nack(lease.drop(), failure.nack).catch(gateways.report);
        this.#paceMs += (performance.now() - start - this.#paceMs) / 32;
        if (!failure && this.#receiving) await settler.ack(lease.drop()).catch(gateways.report);
        else if (!failure) this.#done.push(lease);
        batch.left--;
      }
    } finally {
      this.#workers--;
      this.#changed();
    }
  }

  #next(): Lease | undefined {
    // Handlers that never yield to the event loop would keep room's timer from firing.
    if (this.#stop.aborted || performance.now() - this.#batch.start > slotPatienceMs) this.#releaseWaiting();
    let lease = this.#waiting.shift();
    for (; lease?.lost.aborted; lease = this.#waiting.shift()) this.#batch.left--;
    this.#changed();
    return lease;
  }
}
