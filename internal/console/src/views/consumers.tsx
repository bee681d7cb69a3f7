import { isAdmin, may } from "../lib/access";
import { call, get, type Schemas } from "../lib/api";
import { capital, duration, number } from "../lib/format";
import { live, useLoad } from "../lib/load";
import { Dialog, Opener } from "../ui/dialog";
import { List, Table, usePage } from "../ui/list";
import { Badge, curl, Empty, Heading, Progress, Time } from "../ui/parts";
import { done } from "../ui/toast";

function EndButton({ id }: { id: string }) {
  async function end() {
    done("Connection ended.", await call("DELETE", `connections/${id}`, { query: { force: isAdmin() ? "true" : "" } }));
  }
  return (
    <Opener label="End" about={`connection ${id}`} class="small risky">
      <Dialog title={`End connection ${id}?`} action="End" danger submit={end}>
        <p class="wide">
          Each message that it holds counts a failed delivery, and is ready again at once, or dead if that was its last.
          Its temporary destinations, and subscriptions that end with it, are deleted with their messages.
        </p>
      </Dialog>
    </Opener>
  );
}

export function Consumers({ path, exclusive }: { path: string; exclusive?: boolean }) {
  const loaded = useLoad((signal) => get<Schemas["ConsumerList"]>(`${path}/consumers`, { signal }), [path], live);
  const consumers = loaded.data?.items;
  return (
    <>
      <Progress of={loaded} />
      {consumers?.length === 0 && (
        <Empty title="No consumers" command={may(path, "consume") && !exclusive && curl("-N", `${path}/stream`)}>
          Nobody waits, streams, pushes or holds a lease here, on any gateway.
        </Empty>
      )}
      {consumers && consumers.length > 0 && (
        <Table
          rows={consumers}
          id={(c) => JSON.stringify([c.consumer, c.caller, c.connection, c.kind])}
          columns={[
            [
              "Consumer",
              (c) => (
                <>
                  {c.consumer || <small>no label</small>} {c.attached && <Badge>Attached</Badge>}{" "}
                  {c.standby && <Badge tone="leased">Standby</Badge>}
                </>
              ),
            ],
            ["Caller", (c) => c.caller],
            ["Kind", (c) => capital(c.kind)],
            ["Connection", (c) => c.connection && <code>{c.connection}</code>],
            ["Last seen", (c) => <Time at={c.last_seen_at} />],
            ["Leased", (c) => number(c.leased), "count"],
            isAdmin() && ["Actions", (c) => c.connection && <EndButton id={c.connection} />, "actions"],
          ]}
        />
      )}
    </>
  );
}

export function ConnectionsPage() {
  const connections = usePage<Schemas["Connection"]>("connections");
  const empty = (
    <Empty title={isAdmin() ? "No connections" : "You have no connections"}>
      A client may keep a connection alive, so that its messages go to others within seconds if it dies. Consumers
      without one are on each source's Consumers tab.
    </Empty>
  );
  return (
    <>
      <Heading title="Connections" badges={!isAdmin() && <Badge>Only yours</Badge>} />
      <section class="card">
        <List of={connections} empty={empty}>
          {(rows) => (
            <Table
              rows={rows}
              id={({ id }) => id}
              columns={[
                ["Connection", ({ id }) => <code>{id}</code>],
                ["Label", (c) => c.label],
                ["Client ID", (c) => c.client_id],
                ["Caller", (c) => c.caller],
                ["Opened", (c) => <Time at={c.created_at} />],
                [
                  "Last heartbeat",
                  (c) => <Time at={new Date(Date.parse(c.expires_at) - c.timeout_ms).toISOString()} />,
                ],
                ["Timeout", (c) => duration(c.timeout_ms)],
                ["Actions", ({ id }) => <EndButton id={id} />, "actions"],
              ]}
            />
          )}
        </List>
      </section>
    </>
  );
}
