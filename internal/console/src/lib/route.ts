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

export const href = (path: string, query?: Query) => `#/${encodePath(path)}${queryString(query)}`;

export function go(path: string, query?: Query) {
  location.hash = href(path, query);
}

/** Changes part of the query without a step in the history, so that Back returns to the page as it was left. */
export function amend(changes: Query) {
  const { path, query } = route.get();
  history.replaceState(history.state, "", href(path, { ...query, ...changes }));
  route.set(current());
}

/** Names the history's present entry. */
function entry(): number {
  if (!history.state) history.replaceState(Math.random(), "");
  return history.state;
}

// The browser would restore a page's place before its data has come, while it is too short. So
// this keeps at it as the page grows, until the user does something.
const places = new Map<number, number>();
let shown = entry();
let wanted: number | undefined;
const restore = () => wanted !== undefined && scrollTo(0, wanted);
history.scrollRestoration = "manual";
new ResizeObserver(restore).observe(document.body);
for (const event of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(event, () => {
    wanted = undefined;
  });
}
addEventListener("hashchange", () => {
  places.set(shown, scrollY);
  shown = entry();
  wanted = places.get(shown);
  if (current().path !== route.get().path) scrollTo(0, 0);
  route.set(current());
  requestAnimationFrame(restore);
});

export type Kind = "queue" | "topic" | "subscription";

export function kindOf(path: string): Kind {
  if (path.startsWith("queues/")) return "queue";
  return path.split("/").length > 2 ? "subscription" : "topic";
}

export const nameOf = (path: string) => path.slice(path.lastIndexOf("/") + 1);

export const destinationOf = (path: string) => path.split("/", 2).join("/");

// Pages GET their path, so these must match whole: a link to queues/q/stream would consume.
const name = String.raw`[\p{L}\p{N}][^/]*`;

/** Whether a path fits a pattern in which NAME stands for any name. */
export const fits = (path: string, pattern: string) =>
  new RegExp(`^(?:${pattern.replaceAll("NAME", name)})$`, "u").test(path);

export const sourcePattern = "queues/NAME|topics/NAME/subscriptions/NAME";
