import { may } from "../lib/access";
import { call, change, create, type Schemas } from "../lib/api";
import { type Json, members, object } from "../lib/json";
import type { Values } from "../lib/values";
import { Dialog, Opener } from "../ui/dialog";
import { Field } from "../ui/form";
import { List, Table, Toolbar, usePage } from "../ui/list";
import { Badge, Empty, Time } from "../ui/parts";
import { done } from "../ui/toast";
import { composed, MessageFields } from "./compose";
import { NameField } from "./lifecycle";

type Schedule = Omit<Schemas["Schedule"], "message"> & { message?: Json };

const parse = (json: Json): Schedule => ({ ...JSON.parse(json), message: members(json).get("message") });

function ScheduleDialog({ destination, schedule }: { destination: string; schedule?: Schedule }) {
  async function save(values: Values) {
    const path = `${destination}/schedules/${schedule?.name ?? values.name("name")}`;
    const text = (name: string) => (values.changed(name) || !schedule ? JSON.stringify(values.text(name)) : undefined);
    const message = composed(values, schedule?.message);
    const body = object({
      cron: text("cron"),
      time_zone: text("time_zone"),
      paused: values.changed("paused") ? values.raw("paused") : undefined,
      message: message === object(Object.fromEntries(members(schedule?.message))) ? undefined : message,
    });
    done("Schedule saved.", await (schedule ? change : create)(path, body));
  }
  return (
    <Dialog title={schedule ? `Edit schedule ${schedule.name}` : "New schedule"} action="Save" submit={save}>
      {!schedule && <NameField />}
      <Field
        label="When"
        name="cron"
        value={schedule?.cron}
        placeholder="30 6 * * MON-FRI"
        hint="Minute, hour, day, month and weekday; or @daily, or @every 30s."
        code
        wide
        required
      />
      <Field label="Time zone" name="time_zone" value={schedule?.time_zone ?? "UTC"} required />
      <Field
        label="State"
        name="paused"
        value={String(schedule?.paused ?? false)}
        choices={[
          ["false", "Sending"],
          ["true", "Paused"],
        ]}
      />
      <h3 class="wide">What each tick sends</h3>
      <MessageFields message={schedule?.message} scheduled />
    </Dialog>
  );
}

function Health({ paused, last_error }: Schedule) {
  if (paused) return <Badge tone="leased">Paused</Badge>;
  return last_error ? <Badge tone="dead">Failing</Badge> : <Badge tone="good">Active</Badge>;
}

export function Schedules({ destination }: { destination: string }) {
  const schedules = usePage(`${destination}/schedules`, { parse });
  const manages = may(destination, "send", "manage");
  const add = manages && (
    <Opener label="New schedule">
      <ScheduleDialog destination={destination} />
    </Opener>
  );
  const actions = (schedule: Schedule) => (
    <>
      <Opener label="Edit" about={schedule.name} class="small">
        <ScheduleDialog destination={destination} schedule={schedule} />
      </Opener>
      <Opener label="Delete" about={schedule.name} class="small risky">
        <Dialog
          title={`Delete schedule ${schedule.name}?`}
          action="Delete"
          danger
          submit={async () =>
            done("Schedule deleted.", await call("DELETE", `${destination}/schedules/${schedule.name}`))
          }
        >
          <p class="wide">It sends no more. What it has sent stays.</p>
        </Dialog>
      </Opener>
    </>
  );
  return (
    <>
      <Toolbar note="Each tick sends exactly one message here, however many gateways run.">{add}</Toolbar>
      <List of={schedules} empty={<Empty title="No schedules">A schedule sends a message at set times.</Empty>}>
        {(rows) => (
          <Table
            rows={rows}
            id={({ name }) => name}
            columns={[
              [
                "Schedule",
                (s) => (
                  <>
                    {s.name} <Health {...s} /> {s.last_error && <p class="reason">{s.last_error}</p>}
                  </>
                ),
              ],
              [
                "When",
                (s) => (
                  <>
                    <code>{s.cron}</code> <small>{s.time_zone}</small>
                  </>
                ),
              ],
              ["Next", (s) => s.next_at && <Time at={s.next_at} />],
              ["Last sent", (s) => s.last_at && <Time at={s.last_at} />],
              ["Set by", (s) => s.set_by],
              manages && ["Actions", actions, "actions"],
            ]}
          />
        )}
      </List>
    </>
  );
}
