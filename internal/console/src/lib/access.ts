// What the caller may do: the twin of httpapi/rules.go. It decides only what is offered, and the gateway decides the rest.
import type { Schemas } from "./api";
import { remembered } from "./session";

export const caller = remembered<Schemas["Caller"] | undefined>(undefined);

type Verb = "send" | "consume" | "browse" | "manage";

const scopes = () => caller.get()?.scopes ?? [];

export const isAdmin = () => scopes().includes("admin");

/** Tries the path of each scope of a verb. open says that it ended in a star. */
function some(verb: Verb, matches: (name: string, open: boolean) => boolean): boolean {
  const patterns = scopes().flatMap((scope) => (scope.startsWith(`${verb}:`) && scope.slice(verb.length + 1)) || []);
  return isAdmin() || patterns.some((pattern) => matches(pattern.replace(/\*$/, ""), pattern.endsWith("*")));
}

// Whoever can see a temporary destination has made it, and needs no scope for it.
export const isTemporary = (path: string) => /^\w+\/tmp\.[0-9a-f]{32}(\/|$)/.test(path);

/** Whether the caller may do all of the verbs on a path. */
export const may = (path: string, ...verbs: Verb[]) =>
  isTemporary(path) ||
  verbs.every((verb) => some(verb, (name, open) => (open ? path.startsWith(name) : path === name)));

/** Whether the caller may do one of the verbs on some path that starts with a prefix. */
export const mayUnder = (prefix: string, ...verbs: Verb[]) =>
  isTemporary(prefix) ||
  verbs.some((verb) => some(verb, (name, open) => name.startsWith(prefix) || (open && prefix.startsWith(name))));

/** Whether lists leave out nothing that starts with a prefix. */
export const seesAll = (prefix: string) => some("browse", (name, open) => open && prefix.startsWith(name));

export const seesEverything = () => seesAll("queues/") && seesAll("topics/");
