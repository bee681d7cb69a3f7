import "./styles/console.css";
import { render } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { caller, isAdmin, mayUnder } from "./lib/access";
import { time } from "./lib/format";
import { outage, watchGateway } from "./lib/gateway";
import { fits, href, nameOf, type Route, route, sourcePattern } from "./lib/route";
import { session } from "./lib/session";
import { useStore } from "./lib/store";
import { OpenDialog } from "./ui/dialog";
import { Empty, Heading, Link } from "./ui/parts";
import { Toast } from "./ui/toast";
import { AuditPage } from "./views/audit";
import { CallerPage, SignIn } from "./views/caller";
import { ConnectionsPage } from "./views/consumers";
import { FindMessage, FoundPage } from "./views/find";
import { MessagePage } from "./views/message";
import { OverviewPage } from "./views/overview";
import { PluginPage, PluginsPage } from "./views/plugins";
import { SourcePage } from "./views/source";
import { TopicPage } from "./views/topic";

function Page({ path, query }: Route) {
  if (path === "") return <OverviewPage query={query} />;
  if (path === "connections") return <ConnectionsPage />;
  if (path === "plugins") return <PluginsPage />;
  if (path === "audit") return <AuditPage query={query} />;
  if (path === "caller") return <CallerPage />;
  if (path === "messages" && query.correlation_id) return <FoundPage correlation={query.correlation_id} />;
  if (fits(path, "plugins/NAME")) return <PluginPage name={nameOf(path)} />;
  if (fits(path, "messages/NAME")) return <MessagePage id={nameOf(path)} />;
  if (fits(path, "topics/NAME")) return <TopicPage path={path} query={query} />;
  if (fits(path, sourcePattern)) return <SourcePage path={path} query={query} />;
  return (
    <>
      <Heading title="Not found" />
      <section class="card">
        <Empty title="The console has no such page">
          Start again from the <Link to="">overview</Link>.
        </Empty>
      </section>
    </>
  );
}

function Bar({ path }: { path: string }) {
  const who = caller.get();
  const sections: [path: string, label: string, offered: boolean][] = [
    ["", "Overview", Boolean(who)],
    ["connections", "Connections", mayUnder("", "send", "consume", "manage")],
    ["plugins", "Plugins", mayUnder("", "send", "consume", "manage", "browse")],
    ["audit", "Audit", isAdmin()],
  ];
  const current = /^(queues|topics|messages)\b/.test(path) ? "" : path.split("/")[0];
  return (
    <header class="bar">
      <a class="brand" href={href("")}>
        <img src="assets/icon.svg" alt="" /> Postern
      </a>
      <nav aria-label="Main">
        {sections.map(
          ([section, label, offered]) =>
            offered && (
              <a key={section} href={href(section)} aria-current={section === current ? "page" : undefined}>
                {label}
              </a>
            ),
        )}
        <a href="docs">API</a>
      </nav>
      {mayUnder("", "browse") && <FindMessage />}
      {session.get().key && (
        <div class="who">
          {who?.name && (
            <a href={href("caller")} title={`Signed in as ${who.name}`}>
              {who.name}
            </a>
          )}
          <button type="button" class="small" onClick={() => session.set({ key: "" })}>
            Sign out
          </button>
        </div>
      )}
    </header>
  );
}

function Console() {
  const { path, query } = useStore(route);
  const { key, locked, refusal } = useStore(session);
  const who = useStore(caller);
  const down = useStore(outage);
  const main = useRef<HTMLElement>(null);
  const shown = useRef(path);
  // A new page starts at its top for the keyboard, too.
  useLayoutEffect(() => {
    if (shown.current !== path) main.current?.focus({ preventScroll: true });
    shown.current = path;
  }, [path]);
  return (
    <>
      <Bar path={path} />
      {down && (
        <p class="outage" role="alert">
          <b>{down.error.message}</b> {down.lastHeard && `What you see is from ${time(down.lastHeard)} or before. `}
          Trying again…
        </p>
      )}
      <main ref={main} tabIndex={-1} class={down && "stale"}>
        {locked ? <SignIn refusal={refusal} /> : who && <Page key={`${path} ${key}`} path={path} query={query} />}
      </main>
      <OpenDialog />
      <Toast />
    </>
  );
}

watchGateway();
render(<Console />, document.body);
