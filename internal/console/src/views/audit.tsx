import type { Query, Schemas } from "../lib/api";
import { capital, duration } from "../lib/format";
import { type Json, members } from "../lib/json";
import { amend, fits, sourcePattern } from "../lib/route";
import { Filter } from "../ui/form";
import { List, Table, usePage } from "../ui/list";
import { Badge, Empty, Heading, Link, Time } from "../ui/parts";

type Entry = Omit<Schemas["AuditEntry"], "detail"> & { detail?: Json; json: Json };

const parse = (json: Json): Entry => ({ ...JSON.parse(json), detail: members(json).get("detail"), json });

const longest = 200;

function show(name: string, value: Json = "null"): string {
  if (name.endsWith("_ms") && /^\d+$/.test(value)) return duration(Number(value));
  const text: string = value.startsWith('"') ? JSON.parse(value) : value;
  return text === "" || value === "null" ? "none" : text.length > longest ? `${text.slice(0, longest)}…` : text;
}

function Detail({ detail }: Entry) {
  return [...members(detail)].map(([name, value]) => {
    const sides = value.startsWith("{") ? members(value) : undefined;
    return (
      <p key={name}>
        <small>{name}</small>{" "}
        <code>{sides ? `${show(name, sides.get("from"))} → ${show(name, sides.get("to"))}` : show(name, value)}</code>
      </p>
    );
  });
}

/** Links to the page that shows it, or to the tab. */
function Path({ path }: Entry) {
  const [, owner = "", tab] = path.match(/^(.*?)\/(push|schedules|intakes)(?:\/[^/]+)?$/) ?? [];
  if (fits(path, `${sourcePattern}|topics/NAME|plugins/NAME`)) return <Link to={path} />;
  if (!fits(owner, `${sourcePattern}|topics/NAME`)) return path;
  return (
    <Link to={owner} query={{ tab }}>
      {path}
    </Link>
  );
}

const destructive = ["delete", "revoke", "purge"];

export function Audit({ query }: { query: Query }) {
  const entries = usePage("audit", { query, parse });
  const empty = (
    <Empty title="No entries">
      Changes of settings are recorded, and so are deletes, purges, redrives, replays and moves.
    </Empty>
  );
  return (
    <List of={entries} empty={empty} steady>
      {(rows) => (
        <Table
          class="audit"
          rows={rows}
          id={({ json }) => json}
          columns={[
            ["When", ({ at }) => <Time at={at} />],
            ["Who", ({ caller }) => caller || <small>no key</small>, "plain"],
            [
              "Did",
              ({ action }) => <Badge tone={destructive.includes(action) ? "dead" : ""}>{capital(action)}</Badge>,
              "plain",
            ],
            ["To", (entry) => <Path {...entry} />, "whole path"],
            ["Detail", (entry) => members(entry.detail).size > 0 && <Detail {...entry} />, "whole"],
          ]}
        />
      )}
    </List>
  );
}

export function AuditPage({ query: { under, caller } }: { query: Query }) {
  return (
    <>
      <Heading title="Audit trail">
        <Filter label="Under a path" value={under} apply={(under) => amend({ under, after: "" })} />
        <Filter label="By a caller" value={caller} apply={(caller) => amend({ caller, after: "" })} />
      </Heading>
      <section class="card">
        <Audit query={{ under, caller }} />
      </section>
    </>
  );
}
