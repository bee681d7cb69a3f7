import { useEffect, useState } from "preact/hooks";
import { passing } from "./api";
import { Store, useStore } from "./store";

const revision = new Store(0);

/** Makes everything on the screen load again, and drops the responses that are still on their way. */
export const reload = () => revision.set(revision.get() + 1);

/** Milliseconds between looks at something that is shown as live. */
export const live = 2000;

export interface Loaded<T> {
  /** Always belongs to the present inputs. */
  data?: T;
  /** When the data came, in milliseconds since the epoch. */
  at?: number;
  error?: Error;
  /** What was loaded for other inputs, until there is a result for these. */
  superseded?: T;
  /** Replaces the data with what the gateway has just responded to a change. */
  set(data: T): void;
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/**
 * Loads when an input changes, after reload, and then every so many milliseconds while the tab is visible.
 * After a failure that may pass it keeps the data and tries again; after a refusal it drops the data.
 * A slow gateway is asked less often. A change of trigger loads again, like reload.
 */
export function useLoad<T>(
  load: (signal: AbortSignal) => Promise<T>,
  inputs: unknown[],
  every?: number,
  trigger?: unknown,
): Loaded<T> {
  const key = JSON.stringify(inputs);
  const [state, setState] = useState<{ key: string; data?: T; at?: number; error?: Error }>({ key });
  const current = useStore(revision);
  const set = (data: T) => setState({ key, data, at: Date.now() });
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    // Not the state, which may be rendered later than a response comes.
    const wanted = () => !signal.aborted && revision.get() === current;
    (async () => {
      while (wanted()) {
        const start = performance.now();
        let wait: number | undefined;
        try {
          const data = await load(signal);
          if (wanted()) set(data);
          wait = every && Math.max(every, Math.min(8 * (performance.now() - start), 30_000));
        } catch (thrown) {
          const error = thrown as Error;
          if (wanted()) setState((last) => ({ ...(last.key === key && passing(error) && last), key, error }));
          wait = passing(error) ? live : every;
        }
        if (!wait) return;
        await sleep(wait);
        while (document.hidden && wanted()) await sleep(500);
      }
    })();
    return () => controller.abort();
  }, [current, key, every, trigger]);
  return state.key === key ? { ...state, set } : { superseded: state.data, set };
}
