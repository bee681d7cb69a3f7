// Routes are the API's own paths, kept in the URL's fragment so that they work under any prefix.
import { encodePath, type Query, queryString } from "./api";
import { Store } from "./store";

export interface Route {
  path: string;
  query: Query;
}

function current(): Route {
  const [, path = "", query] = location.hash.match(/^#?\/?([^?]*)(.*)$/) ?? [];
  try {
    return { path: decodeURIComponent(path), query: Object.fromEntries(new URLSearchParams(query)) };
  } catch {
    return { path, query: {} };
  }
}

export const route = new Store(current());
addEventListener("hashchange", () => route.set(current()));

export const href = (path: string, query?: Query) => `#/${encodePath(path)}${queryString(query)}`;

export function go(path: string, query?: Query) {
  location.hash = href(path, query);
}

export type Kind = "queue" | "topic" | "subscription";

export function kindOf(path: string): Kind {
  if (path.startsWith("queues/")) return "queue";
  return path.split("/").length > 2 ? "subscription" : "topic";
}

export const nameOf = (path: string) => path.slice(path.lastIndexOf("/") + 1);

export const destinationOf = (path: string) => path.split("/", 2).join("/");
