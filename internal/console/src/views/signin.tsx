import { useEffect } from "preact/hooks";
import { session } from "../lib/session";
import { Field, Form, type Values } from "../ui/form";
import { Alert, Copyable } from "../ui/parts";

async function signIn(values: Values) {
  const key = values("key")
    .trim()
    .replace(/^Bearer\s+/i, "");
  if (!/^[!-~]+$/.test(key)) throw new Error("That is not a key: it has a space or an unusual character in it.");
  session.set({ key });
}

export function SignIn({ refusal }: { refusal?: string }) {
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
        <Alert error={refusal ? new Error(refusal) : undefined} />
      </Form>
      <p class="hint">No key yet? Make one where the gateway runs:</p>
      <Copyable text="postern key create console --scope admin" />
    </section>
  );
}
