/** Resolves early when signal aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", wake);
  });
}

/**
 * Aborts with any of its parents, until it is released. Node 20's AbortSignal.any
 * keeps memory for each use of a long-lived parent.
 */
export class Linked extends AbortController {
  readonly #parents: (AbortSignal | undefined)[];
  readonly #follow = () => this.abort(this.#parents.find((parent) => parent?.aborted)?.reason);

  constructor(...parents: (AbortSignal | undefined)[]) {
    super();
    this.#parents = parents;
    for (const parent of parents) {
      if (parent?.aborted) this.#follow();
      parent?.addEventListener("abort", this.#follow);
    }
  }

  release(): void {
    for (const parent of this.#parents) parent?.removeEventListener("abort", this.#follow);
  }
}

/** Something that ends once, and that any number may watch. Node 20 warns of a signal's eleventh listener. */
export class Lifetime {
  readonly #controller = new AbortController();
  readonly #watchers = new Set<(reason: unknown) => void>();
  readonly signal = this.#controller.signal;

  get ended(): boolean {
    return this.signal.aborted;
  }

  end(reason: unknown): void {
    this.#controller.abort(reason);
    for (const watcher of this.#watchers) watcher(this.signal.reason);
    this.#watchers.clear();
  }

  /** Calls watcher at the end, or now if that is past. It returns a function that stops watching. */
  watch(watcher: (reason: unknown) => void): () => void {
    if (this.ended) watcher(this.signal.reason);
    else this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }
}

/** Stops waiting for work when signal aborts. The work goes on. */
export function abortable<Result>(work: Promise<Result>, signal?: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason);
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    work.finally(() => signal?.removeEventListener("abort", abort)).then(resolve, reject);
  });
}
