// The gateway keeps no history of counts, so the console remembers those that it has seen.
import type { Counts, Source } from "./api";

export interface Sample extends Counts {
  /** Seconds since the epoch. */
  at: number;
}

export const backlogSeconds = 600;

const seen = new Map<string, Sample[]>();

export function remember(source: Source) {
  const at = Date.now() / 1000;
  const recent = backlog(source.path).filter((sample) => sample.at > at - backlogSeconds);
  seen.set(source.path, [...recent, { at, ...source.counts }]);
}

export const backlog = (path: string) => seen.get(path) ?? [];
