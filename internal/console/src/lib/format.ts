export const number = (n: number) => n.toLocaleString();

export const plural = (n: number, noun: string) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** For the console's own words. A name, or text that may start with one, is never changed. */
export const capital = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

export function size(bytes: number): string {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1 << 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / (1 << 20)).toFixed(1)} MiB`;
}

/** Shows the time of day for today, and the date too for any other. */
export function time(timestamp: string | number): string {
  const date = new Date(timestamp);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "medium" });
}

const units = new Map([
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
  ["ms", 1],
]);

/** Writes milliseconds exactly, in the largest unit that divides them. */
export function duration(ms: number): string {
  const [unit, length] = [...units].find(([, length]) => ms % length === 0) ?? ["ms", 1];
  return ms === 0 ? "0" : `${ms / length}${unit}`;
}

/** Reads a duration such as 1.5h as milliseconds, which may have a fraction. */
export function parseDuration(text: string): number | undefined {
  if (text.trim() === "0") return 0;
  const [, amount, unit = ""] = text.toLowerCase().match(/^\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*$/) ?? [];
  const length = units.get(unit);
  return length && Number((Number(amount) * length).toPrecision(15)); // 1.1 * 3,600,000 is not whole in binary
}

/** Writes milliseconds roughly, in the largest unit that they fill. */
export function roughly(ms: number): string {
  const [unit, length] = [...units].find(([unit, length]) => ms >= length || unit === "s") ?? ["s", 1000];
  return `${Math.floor(Math.max(0, ms) / length)}${unit}`;
}

export const age = (timestamp: string) => roughly(Date.now() - Date.parse(timestamp));
