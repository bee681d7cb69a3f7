import { useEffect, useState } from "preact/hooks";
import { Store, useStore } from "./store";

const revision = new Store(0);

/** Makes everything on the screen load again. */
export const reload = () => revision.set(revision.get() + 1);

/** Milliseconds between looks at something that is shown as live. */
export const live = 2000;

export interface Loaded<T> {
  data?: T;
  error?: Error;
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Loads when an input changes, after reload, and then every so many milliseconds while
 * the tab is visible. The last data stays beside an error. A slow gateway is asked less often.
 */
export function useLoad<T>(load: (signal: AbortSignal) => Promise<T>, inputs: unknown[], every?: number): Loaded<T> {
  const [state, setState] = useState<Loaded<T>>({});
  const current = useStore(revision);
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    (async () => {
      while (!signal.aborted) {
        const start = performance.now();
        const result = await load(signal).then(
          (data) => ({ data, error: undefined }),
          (error: Error) => ({ error }),
        );
        if (signal.aborted) return;
        setState((last) => ({ ...last, ...result }));
        if (!every) return;
        await sleep(Math.max(every, Math.min(4 * (performance.now() - start), 30_000)));
        while (document.hidden && !signal.aborted) await sleep(500);
      }
    })();
    return () => controller.abort();
  }, [current, every, ...inputs]);
  return state;
}
