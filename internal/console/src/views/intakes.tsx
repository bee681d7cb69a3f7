import { call, change, create, type Schemas } from "../lib/api";
import type { Values } from "../lib/values";
import { Dialog, Opener } from "../ui/dialog";
import { type Choices, Field } from "../ui/form";
import { List, Table, Toolbar, usePage } from "../ui/list";
import { Copyable, Empty, Time } from "../ui/parts";
import { done } from "../ui/toast";
import { NameField } from "./lifecycle";

type Intake = Schemas["Intake"];

const schemes: Choices = [
  ["github", "GitHub"],
  ["stripe", "Stripe"],
  ["standard", "Standard Webhooks"],
  ["none", "None"],
];

function IntakeDialog({ destination, intake }: { destination: string; intake?: Intake }) {
  async function save(values: Values) {
    const path = `${destination}/intakes/${intake?.name ?? values.name("name")}`;
    const verify = values.changed("verify") || !intake ? values.raw("verify") : undefined;
    const secret = values.text("secret") || undefined;
    if (verify && verify !== "none" && !secret) values.refuse("secret", "is needed to check this kind of signature.");
    const headers = values.changed("headers") ? (values.text("headers").match(/[^\s,]+/g) ?? []) : undefined;
    done("Intake saved.", await (intake ? change : create)(path, JSON.stringify({ verify, secret, headers })));
  }
  return (
    <Dialog title={intake ? `Edit intake ${intake.name}` : "New intake"} action="Save" submit={save}>
      {!intake && <NameField />}
      <Field
        label="Signature"
        name="verify"
        value={intake?.verify}
        choices={schemes}
        hint="With none, whoever has the URL can send."
        wide
      />
      <Field
        label="Secret"
        name="secret"
        hint={
          intake
            ? "Blank keeps it. After a change, the old one works for a day."
            : "As the sender shows it. It is never shown here again."
        }
        code
        wide
      />
      <Field
        label="Headers to keep"
        name="headers"
        value={intake?.headers.join(", ")}
        placeholder={intake ? "none" : "those of the signature"}
        hint="Each becomes a property. Put commas between them."
        wide
      />
    </Dialog>
  );
}

export function Intakes({ destination }: { destination: string }) {
  const intakes = usePage<Intake>(`${destination}/intakes`);
  const actions = (intake: Intake) => (
    <>
      <Opener label="Edit" about={intake.name} class="small">
        <IntakeDialog destination={destination} intake={intake} />
      </Opener>
      <Opener label="Delete" about={intake.name} class="small risky">
        <Dialog
          title={`Delete intake ${intake.name}?`}
          action="Delete"
          danger
          submit={async () => done("Intake deleted.", await call("DELETE", `${destination}/intakes/${intake.name}`))}
        >
          <p class="wide">
            Its URL stops working for good, and calls to it are lost unless their sender tries again elsewhere.
          </p>
        </Dialog>
      </Opener>
    </>
  );
  return (
    <>
      <Toolbar note="A call is stored once its signature has been checked.">
        <Opener label="New intake">
          <IntakeDialog destination={destination} />
        </Opener>
      </Toolbar>
      <List
        of={intakes}
        empty={
          <Empty title="No intakes">
            An intake is a URL at which GitHub, Stripe or another service can send here without a key.
          </Empty>
        }
      >
        {(rows) => (
          <Table
            rows={rows}
            id={({ name }) => name}
            columns={[
              ["Intake", ({ name }) => name],
              ["URL", ({ url }) => <Copyable text={new URL(`.${url}`, location.href).href} />, "whole"],
              [
                "Signature",
                ({ verify, old_secret_until }) => (
                  <>
                    {schemes.find(([scheme]) => scheme === verify)?.[1]}
                    {old_secret_until && (
                      <p class="hint">
                        old secret until <Time at={old_secret_until} />
                      </p>
                    )}
                  </>
                ),
              ],
              ["Set by", ({ set_by }) => set_by],
              ["Actions", actions, "actions"],
            ]}
          />
        )}
      </List>
    </>
  );
}
