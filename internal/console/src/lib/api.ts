import { type Json, members, parts } from "./json";
import type { components } from "./schema";
import { session } from "./session";

export type Schemas = components["schemas"];
export type Counts = Schemas["Counts"];
export type State = Schemas["UnfinishedState"];
export type Source = Schemas["Queue"] | Schemas["Subscription"];
export type Summary = Schemas["SourceSummary"];

export const states = ["ready", "leased", "scheduled", "dead"] as const satisfies State[];

/** A refusal by the gateway. Its words are shown as they came, since they hold names. */
export class Problem extends Error {
  constructor(readonly document: Schemas["Problem"]) {
    super(`${document.title}: ${document.detail}`);
  }
}

/** The gateway did not respond, so a request that changes something may or may not have done so. */
export class NoResponse extends Error {}

export const refused = (error: unknown, ...statuses: number[]): error is Problem =>
  error instanceof Problem && statuses.includes(error.document.status);

/** Whether the same request may well succeed later. */
export const passing = (error: unknown) => error instanceof NoResponse || refused(error, 500, 503);

export const encodePath = (path: string) => path.split("/").map(encodeURIComponent).join("/");

export type Query = Record<string, string | undefined>;

export function queryString(query: Query = {}): string {
  const set = Object.entries(query).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return set.length ? `?${new URLSearchParams(set)}` : "";
}

interface Options {
  query?: Query;
  body?: Json | Blob;
  headers?: Record<string, string>;
  signal?: AbortSignal;
  /** How long to wait for the whole response. 0 is for ever. */
  seconds?: number;
}

function unreachable(): never {
  throw new NoResponse("The gateway cannot be reached.");
}

/** Begins a call of a route under /v1. The URL is relative, so that a proxy may add a prefix. */
export async function begin(method: string, path: string, options: Options = {}): Promise<Response> {
  const { query, body, signal } = options;
  const headers = new Headers({ ...(body && { "Content-Type": "application/json" }), ...options.headers });
  const { key } = session.get();
  if (key) headers.set("Authorization", `Bearer ${key}`);
  const url = `v1/${encodePath(path)}${queryString(query)}`;
  const response = await fetch(url, { method, headers, body, signal, cache: "no-store" }).catch(unreachable);
  if (response.ok) return response;
  const problem: Schemas["Problem"] | null = await response.json().catch(() => null);
  if (!problem?.detail) {
    const Kind = response.status >= 500 ? NoResponse : Error;
    throw new Kind(`The response was HTTP ${response.status}, perhaps from a proxy.`);
  }
  if (response.status === 401 && key === session.get().key) {
    session.set({ key: "", locked: true, refusal: key ? new Problem(problem) : undefined });
  }
  throw new Problem(problem);
}

export interface Reply {
  text: Json;
  /** What the gateway has done as asked, and thinks unlikely to have been meant. */
  warnings: string[];
}

/** Makes a whole call. A change gets longer than a read, since flow control can hold a send for a minute. */
export async function call(method: string, path: string, options: Options = {}): Promise<Reply> {
  const { seconds = method === "GET" ? 20 : 75 } = options;
  const controller = new AbortController();
  const abort = () => controller.abort();
  const timer = seconds ? setTimeout(abort, seconds * 1000) : undefined;
  options.signal?.addEventListener("abort", abort);
  const asked = session.get();
  try {
    const response = await begin(method, path, { ...options, signal: controller.signal });
    const warnings = JSON.parse(`[${response.headers.get("Postern-Warning") ?? ""}]`);
    const text = await response.text().catch(unreachable);
    // What follows a response would show it, a secret perhaps, to whoever has signed in since.
    if (session.get() !== asked) throw new Error("The response came after its session had ended.");
    return { text, warnings };
  } catch (error) {
    throw controller.signal.aborted ? new NoResponse(`The gateway has not responded for ${seconds} s.`) : error;
  } finally {
    clearTimeout(timer);
    options.signal?.removeEventListener("abort", abort);
  }
}

export const get = async <T>(path: string, options?: Options): Promise<T> =>
  JSON.parse((await call("GET", path, options)).text);

/** Creates what does not exist. Otherwise it is refused with 412. */
export const create = (path: string, body: Json | Blob, headers?: Record<string, string>) =>
  call("PUT", path, { body, headers: { ...headers, "If-None-Match": "*" } });

/** Changes what exists, and never brings back what someone has deleted. */
export const change = (path: string, body: Json | Blob, headers?: Record<string, string>) =>
  call("PUT", path, { body, headers: { ...headers, "If-Match": "*" } }).catch((error) => {
    throw refused(error, 412) ? new Error(`Nothing was saved, because ${path} has been deleted.`) : error;
  });

export interface Page<T> {
  items: T[];
  next?: string;
}

export async function page<T>(path: string, options: Options, parse: (item: Json) => T = JSON.parse): Promise<Page<T>> {
  const fields = members((await call("GET", path, options)).text);
  const items = parts(fields.get("items") ?? "[]").map((item) => parse(item));
  return { items, next: JSON.parse(fields.get("next") ?? '""') };
}

/** A message whose body and properties are still the text that the gateway sent. */
export type Message = Omit<Schemas["Message"], "body" | "properties"> & {
  body: Json | undefined;
  properties: [string, Json][];
};

export function parseMessage<More>(message: Json): Message & More {
  const fields = members(message);
  return { ...JSON.parse(message), body: fields.get("body"), properties: [...members(fields.get("properties"))] };
}
