/** Resolves early when signal aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      unwatch?.();
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : ms);
    const unwatch = signal && !signal.aborted ? onAbort(signal, wake) : undefined;
  });
}

/**
 * Aborts with any of its parents, until it is released. Node 20's AbortSignal.any
 * keeps memory for each use of a long-lived parent.
 */
export class Linked extends AbortController {
  readonly #unwatch: ((() => void) | undefined)[];

  constructor(...parents: (AbortSignal | undefined)[]) {
    super();
    this.#unwatch = parents.map((parent) => parent && onAbort(parent, (reason) => this.abort(reason)));
  }

  release(): void {
    for (const unwatch of this.#unwatch) unwatch?.();
  }
}

const watchers = new WeakMap<AbortSignal, Set<(reason: unknown) => void>>();

/**
 * Calls watcher when signal aborts, or now if it has, and returns a function that stops watching.
 * All of a signal's watchers share a listener, since Node 20 warns of the eleventh.
 */
export function onAbort(signal: AbortSignal, watcher: (reason: unknown) => void): () => void {
  const all = watchers.get(signal) ?? new Set();
  if (!watchers.has(signal)) {
    watchers.set(signal, all);
    signal.addEventListener("abort", () => {
      for (const each of all) each(signal.reason);
      all.clear();
    });
  }
  if (signal.aborted) watcher(signal.reason);
  else all.add(watcher);
  return () => all.delete(watcher);
}

/** Something that ends once, and that any number may watch. */
export class Lifetime {
  readonly #controller = new AbortController();
  readonly signal = this.#controller.signal;

  get ended(): boolean {
    return this.signal.aborted;
  }

  end(reason: unknown): void {
    this.#controller.abort(reason);
  }

  watch(watcher: (reason: unknown) => void): () => void {
    return onAbort(this.signal, watcher);
  }
}

/** Stops waiting for work when signal aborts. The work goes on. */
export function abortable<Result>(work: Promise<Result>, signal?: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    const unwatch = signal && onAbort(signal, reject);
    work.finally(unwatch).then(resolve, reject);
  });
}
