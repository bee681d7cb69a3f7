import { Store } from "./store";

interface Session {
  key: string;
  /** The gateway has asked for a key. */
  locked?: boolean;
  /** Why it did not take the last one. */
  refusal?: Error;
}

// Two gateways may share an origin under different prefixes.
const item = `postern key ${location.pathname}`;

export const session = new Store<Session>({ key: sessionStorage.getItem(item) ?? "" });
session.subscribe(({ key }) => (key ? sessionStorage.setItem(item, key) : sessionStorage.removeItem(item)));

/** A store for what must outlast the page that shows it, and must not pass to whoever signs in next. */
export function remembered<T>(initial: T): Store<T> {
  const store = new Store(initial);
  session.subscribe(() => store.set(initial));
  return store;
}
