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
