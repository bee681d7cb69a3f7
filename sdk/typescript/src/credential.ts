import { abortable } from "./signals.js";

/** Holds the key or the ticket that an application's function has returned. */
export class Credential {
  readonly #source: () => string | Promise<string>;
  readonly #timeoutMs: number;
  #current: Promise<string> | undefined;

  constructor(source: () => string | Promise<string>, timeoutMs: number) {
    this.#source = source;
    this.#timeoutMs = timeoutMs;
  }

  /** Returns the same promise until it fails or is forgotten, so that concurrent requests share one call. */
  get(): Promise<string> {
    this.#current ??= this.#fetch().catch((error) => {
      this.#current = undefined;
      throw error;
    });
    return this.#current;
  }

  /** Drops what get returned and a gateway refused, unless another request has done so. */
  forget(refused: Promise<string>): void {
    if (this.#current === refused) this.#current = undefined;
  }

  async #fetch(): Promise<string> {
    const source = this.#source;
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(new Error(`it took longer than ${this.#timeoutMs} ms`)), this.#timeoutMs);
    try {
      return (await abortable(Promise.resolve(source()), late.signal)).trim();
    } finally {
      clearTimeout(timer);
    }
  }
}
