import "./styles/console.css";
import { render } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { go, href, type Route, route } from "./lib/route";
import { session } from "./lib/session";
import { useStore } from "./lib/store";
import { Overlays } from "./ui/dialog";
import { Empty, Heading } from "./ui/parts";
import { Destinations } from "./views/destinations";
import { PluginPage, Plugins } from "./views/plugins";
import { SignIn } from "./views/signin";
import { SourcePage } from "./views/source";
import { TopicPage } from "./views/topic";
import { TrailPage } from "./views/trail";

// Pages GET their path, so these must match whole: a link to queues/q/stream would consume.
const name = String.raw`[\p{L}\p{N}][^/]*`;
const matches = (path: string, pattern: string) => new RegExp(`^(?:${pattern})$`, "u").test(path);

function Page({ path, query }: Route) {
  const rest = path.slice(path.indexOf("/") + 1);
  if (path === "") return <Destinations />;
  if (path === "plugins") return <Plugins />;
  if (matches(path, `plugins/${name}`)) return <PluginPage name={rest} />;
  if (matches(path, `messages/${name}`)) return <TrailPage id={rest} />;
  if (matches(path, `topics/${name}`)) return <TopicPage path={path} query={query} />;
  if (matches(path, `queues/${name}|topics/${name}/subscriptions/${name}`)) {
    return <SourcePage path={path} query={query} />;
  }
  return (
    <>
      <Heading title="Not found" />
      <section class="card">
        <Empty title="The console has no such page">
          Start again from the <a href={href("")}>destinations</a>.
        </Empty>
      </section>
    </>
  );
}

function FindMessage() {
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        go(`messages/${String(new FormData(event.currentTarget).get("id")).trim()}`);
        event.currentTarget.reset();
      }}
    >
      <input type="search" name="id" aria-label="Find a message by ID" placeholder="Find a message by ID" required />
    </form>
  );
}

function Console() {
  const { path, query } = useStore(route);
  const { key, locked, refusal } = useStore(session);
  const main = useRef<HTMLElement>(null);
  const shown = useRef(path);
  // A new page starts at its top, for the eye and for the keyboard.
  useLayoutEffect(() => {
    if (shown.current === path) return;
    shown.current = path;
    scrollTo(0, 0);
    main.current?.focus({ preventScroll: true });
  }, [path]);
  const plugins = path.startsWith("plugins");
  return (
    <>
      <header class="bar">
        <a class="brand" href={href("")}>
          <img src="assets/icon.svg" alt="" /> Postern
        </a>
        <nav aria-label="Main">
          <a href={href("")} aria-current={plugins || locked ? undefined : "page"}>
            Destinations
          </a>
          <a href={href("plugins")} aria-current={plugins && !locked ? "page" : undefined}>
            Plugins
          </a>
          <a href="docs">API</a>
        </nav>
        {!locked && <FindMessage />}
        {key && (
          <button type="button" onClick={() => session.set({ key: "" })}>
            Sign out
          </button>
        )}
      </header>
      <main ref={main} tabIndex={-1}>
        {locked ? <SignIn refusal={refusal} /> : <Page key={`${path} ${key}`} path={path} query={query} />}
      </main>
      <Overlays />
    </>
  );
}

render(<Console />, document.body);
