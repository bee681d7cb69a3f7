import { hasCode, PosternError } from "./errors.js";
import { maxBatch } from "./gateways.js";
import { onAbort } from "./signals.js";

/** Keeps a request under nginx's default limit, and a large call from holding up small ones. */
const maxMergedBytes = 512 << 10;

/** How long a request that an open transaction may be holding up keeps the next from starting. */
const queuePatienceMs = 100;

/** Enough turns of the microtask queue for an answer to pass through a caller's async functions. */
const gatheringTurns = 32;

/** Returns a result for each item. */
type Request<Key, Result> = (key: Key, items: string[], signal?: AbortSignal) => Promise<Result[]>;

/** One caller's items, which are never split. */
interface Call<Result> {
  items: string[];
  bytes: number;
  signal: AbortSignal | undefined;
  resolve(results: Result[]): void;
  reject(error: unknown): void;
  /** Tells the latest request that carried the items that their caller has gone. */
  leave?: () => void;
}

/**
 * Lets concurrent calls with equal keys share a request. A key has one request
 * in flight, and the calls that come meanwhile make up the next.
 */
export class Merger<Key, Result> {
  readonly #enabled: boolean;
  readonly #request: Request<Key, Result>;
  /** Whether a key's requests can wait for an application's open transaction. */
  readonly #mayBeHeld: (key: Key) => boolean;
  /** Has a key's JSON for as long as a request is in flight. */
  readonly #queues = new Map<string, Set<Call<Result>>>();

  constructor(enabled: boolean, request: Request<Key, Result>, mayBeHeld: (key: Key) => boolean) {
    this.#enabled = enabled;
    this.#mayBeHeld = mayBeHeld;
    this.#request = request;
  }

  /** Returns a result for each item, once the request that carried them has been answered. */
  add(key: Key, items: string[], signal?: AbortSignal): Promise<Result[]> {
    const bytes = items.reduce((sum, item) => sum + byteLength(item), 0);
    if (!this.#enabled || items.length === 0 || items.length >= maxBatch || bytes >= maxMergedBytes) {
      return this.#request(key, items, signal);
    }
    let unwatch: (() => void) | undefined;
    const answer = new Promise<Result[]>((resolve, reject) => {
      signal?.throwIfAborted();
      const name = JSON.stringify(key);
      const queue = this.#queues.get(name) ?? new Set();
      const call: Call<Result> = { items, bytes, signal, resolve, reject };
      queue.add(call);
      unwatch =
        signal &&
        onAbort(signal, (reason) => {
          queue.delete(call);
          call.leave?.();
          reject(reason);
        });
      if (!this.#queues.has(name)) this.#drain(key, name, queue);
    });
    return unwatch ? answer.finally(unwatch) : answer;
  }

  async #drain(key: Key, name: string, queue: Set<Call<Result>>): Promise<void> {
    this.#queues.set(name, queue);
    while (queue.size > 0) {
      const sending = this.#send(key, takeBatch(queue));
      await (this.#mayBeHeld(key) ? atMost(queuePatienceMs, sending) : sending);
      // Callers who have just been answered often call again at once. If they
      // missed the next request, they and the rest would take turns in half-full ones.
      for (let turn = 0; turn < gatheringTurns; turn++) await undefined;
    }
    this.#queues.delete(name);
  }

  /** Answers every call. If the request is refused, it tries each half, so that a bad call fails alone. */
  async #send(key: Key, calls: Call<Result>[]): Promise<void> {
    const batch = calls.filter(({ signal }) => !signal?.aborted);
    if (batch.length === 0) return;
    try {
      const items = batch.flatMap((call) => call.items);
      const results = await this.#request(key, items, board(batch));
      let at = 0;
      for (const call of batch) {
        call.resolve(results.slice(at, at + call.items.length));
        at += call.items.length;
      }
    } catch (error) {
      if (batch.length > 1 && divisible(error)) {
        await this.#send(key, batch.slice(0, batch.length >> 1));
        await this.#send(key, batch.slice(batch.length >> 1));
      } else {
        for (const call of batch) call.reject(error);
      }
    }
  }
}

function atMost(ms: number, work: Promise<void>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms);
    work.finally(() => clearTimeout(timer)).then(resolve);
  });
}

function byteLength(text: string): number {
  return /[\u0080-\uffff]/.test(text) ? new TextEncoder().encode(text).length : text.length;
}

/** Takes the oldest calls that fit in one request. */
function takeBatch<Result>(queue: Set<Call<Result>>): Call<Result>[] {
  const batch = [];
  let items = 0;
  let bytes = 0;
  for (const call of queue) {
    items += call.items.length;
    bytes += call.bytes;
    if (items > maxBatch || bytes > maxMergedBytes) break;
    queue.delete(call);
    batch.push(call);
  }
  return batch;
}

/** Returns a signal that aborts when the last caller has left, if they all can. */
function board<Result>(batch: Call<Result>[]): AbortSignal | undefined {
  if (!batch.every(({ signal }) => signal)) return undefined;
  const flight = new AbortController();
  let callers = batch.length;
  const leave = () => {
    if (--callers === 0) flight.abort();
  };
  for (const call of batch) call.leave = leave;
  return flight.signal;
}

/** Whether a refusal may be the fault of one call, and the others can safely go again. */
function divisible(error: unknown): boolean {
  if (!(error instanceof PosternError)) return false;
  const { status = 0, code, afterUnknown } = error;
  if (code === "conflict") return false; // each half with the cause in it would wait again
  if ([400, 413, 422].includes(status)) return true; // every try of that request meets the same refusal
  if (status < 400 || status >= 500 || status === 401 || status === 404) return false;
  // A try whose response was lost may yet be stored, and the halves go under other idempotency keys.
  return !afterUnknown && !hasCode(error, "unavailable", "outcome_unknown");
}
