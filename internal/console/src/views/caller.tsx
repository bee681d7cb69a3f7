import { useEffect } from "preact/hooks";
import { caller } from "../lib/access";
import { fits, sourcePattern } from "../lib/route";
import { session } from "../lib/session";
import type { Values } from "../lib/values";
import { Field, Form } from "../ui/form";
import { Table } from "../ui/list";
import { Alert, Badge, Copyable, Empty, Heading, Link } from "../ui/parts";

async function signIn(values: Values) {
  const key = values.text("key").replace(/^Bearer\s+/i, "");
  if (!/^[!-~]+$/.test(key)) values.refuse("key", "cannot have a space or an unusual character in it.");
  session.set({ key });
}

export function SignIn({ refusal }: { refusal?: Error }) {
  useEffect(() => {
    document.title = "Sign in · Postern";
    document.querySelector("input")?.focus();
  }, []);
  return (
    <section class="card padded sign-in">
      <h1>Sign in</h1>
      <Form action="Sign in" submit={signIn}>
        <Field
          label="Key or access token"
          name="key"
          type="password"
          hint="Kept until this tab closes."
          wide
          required
        />
        <Alert error={refusal} />
      </Form>
      <p class="hint">No key yet? Make one where the gateway runs:</p>
      <Copyable text="postern key create console --scope admin" />
    </section>
  );
}

const meanings = new Map([
  ["admin", "Do everything"],
  ["metrics", "Read the metrics"],
  ["send", "Send to"],
  ["consume", "Consume from"],
  ["browse", "Look at"],
  ["manage", "Create, change, purge and delete"],
]);

function Meaning({ scope }: { scope: string }) {
  const [, verb = "", path = ""] = scope.match(/^([^:]*):?(.*)$/) ?? [];
  const whole = !path.endsWith("*") && fits(path, `topics/NAME|${sourcePattern}`);
  return (
    <>
      {meanings.get(verb) ?? "Nothing here"} {meanings.has(verb) && (whole ? <Link to={path} /> : path)}
    </>
  );
}

export function CallerPage() {
  const { name, scopes = [], hint } = caller.get() ?? {};
  return (
    <>
      <Heading title={name || "Anyone"} badges={<Badge>{name ? "Signed in" : "This gateway has no keys"}</Badge>} />
      <section class="card">
        {scopes.length > 0 ? (
          <Table
            rows={[...new Set(scopes)]}
            id={(scope) => scope}
            columns={[
              ["Scope", (scope) => <code>{scope}</code>],
              ["Lets you", (scope) => <Meaning scope={scope} />],
            ]}
          />
        ) : (
          <Empty title="No scopes">{hint ?? "This token allows nothing here."}</Empty>
        )}
      </section>
    </>
  );
}
