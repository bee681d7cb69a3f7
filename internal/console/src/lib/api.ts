import { type Json, members, parts } from "./json";
import type { components } from "./schema";
import { session } from "./session";

export type Schemas = components["schemas"];
export type Counts = Schemas["Counts"];
export type State = Schemas["UnfinishedState"];
export type Source = Schemas["Queue"] | Schemas["Subscription"];

export const states = ["ready", "leased", "scheduled", "dead"] as const satisfies State[];

/** A refusal by the gateway. */
export class Problem extends Error {
  constructor(
    readonly status: number,
    detail: string,
    /** Where a selector went wrong, in characters from 1. */
    readonly position?: number,
  ) {
    super(detail);
  }
}

export const refused = (error: unknown, status: number) => error instanceof Problem && error.status === status;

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
}

let warning = "";

/** Returns, once, what the gateway has warned of in a response that succeeded. */
export function takeWarning(): string {
  const taken = warning;
  warning = "";
  return taken;
}

/** Calls a route under /v1. The URL is relative, so that a proxy may add a prefix. */
export async function request(method: string, path: string, options: Options = {}): Promise<Response> {
  const { query, body, signal } = options;
  const headers = new Headers({ ...(body && { "Content-Type": "application/json" }), ...options.headers });
  const { key } = session.get();
  if (key) headers.set("Authorization", `Bearer ${key}`);
  const url = `v1/${encodePath(path)}${queryString(query)}`;
  const response = await fetch(url, { method, headers, body, signal, cache: "no-store" }).catch(() => {
    throw new Error("The gateway cannot be reached.");
  });
  warning = JSON.parse(response.headers.get("Postern-Warning") ?? "null") ?? warning;
  if (response.ok) return response;
  const problem: Partial<Schemas["Problem"]> = await response.json().catch(() => ({}));
  const detail = problem.detail ?? `The response was HTTP ${response.status}, perhaps from a proxy.`;
  if (response.status === 401 && key === session.get().key) {
    session.set({ key: "", locked: true, refusal: key ? detail : "" });
  }
  throw new Problem(response.status, detail, problem.position);
}

export const text = async (method: string, path: string, options?: Options): Promise<Json> =>
  (await request(method, path, options)).text();

export const json = async <T>(method: string, path: string, options?: Options): Promise<T> =>
  (await request(method, path, options)).json();

export interface Listing<T> {
  items: T[];
  more: boolean;
}

/** Reads up to a number of pages of a list. */
export async function list<T>(
  path: string,
  pages: number,
  options: Options,
  parse: (item: Json) => T = JSON.parse,
): Promise<Listing<T>> {
  const items: T[] = [];
  let after: string | undefined;
  for (let n = 0; n === 0 || (after && n < pages); n++) {
    const page = members(await text("GET", path, { ...options, query: { limit: "100", ...options.query, after } }));
    items.push(...parts(page.get("items") ?? "[]").map((item) => parse(item)));
    after = JSON.parse(page.get("next") ?? '""');
  }
  return { items, more: Boolean(after) };
}

/** A message whose body and properties are still the text that the gateway sent. */
export interface Message extends Omit<Schemas["Message"], "body" | "properties"> {
  body: Json | undefined;
  properties: [string, Json][];
  deliveries?: Schemas["Delivery"][];
}

export function parseMessage(message: Json): Message {
  const fields = members(message);
  return { ...JSON.parse(message), body: fields.get("body"), properties: [...members(fields.get("properties"))] };
}
