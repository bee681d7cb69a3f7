import type { ComponentChildren } from "preact";
import { useCallback, useId, useState } from "preact/hooks";
import { Problem } from "../lib/api";
import { capital } from "../lib/format";
import { Alert, type Parent } from "./parts";

/** Reads a form's field by name. An unticked box is "". */
export type Values = (name: string) => string;

export interface FormProps extends Parent {
  action: string;
  danger?: boolean;
  disabled?: boolean;
  /** Goes beside the submit button. */
  buttons?: ComponentChildren;
  /** What it throws is shown in the form. */
  submit(values: Values, data: FormData): Promise<void>;
}

export function Form(props: FormProps) {
  const [state, setState] = useState<{ busy?: boolean; error?: Error; selector?: string }>({});
  async function submit(form: HTMLFormElement) {
    const data = new FormData(form);
    const values: Values = (name) => String(data.get(name) ?? "");
    setState({ busy: true });
    try {
      await props.submit(values, data);
      setState({});
    } catch (error) {
      setState({ error: error as Error, selector: values("selector") });
    }
  }
  return (
    <form
      class="form"
      autocomplete="off"
      onSubmit={(event) => {
        event.preventDefault();
        if (!state.busy) submit(event.currentTarget);
      }}
    >
      {props.children}
      <SelectorAlert error={state.error} selector={state.selector ?? ""} />
      <footer class="row">
        {props.buttons}
        <button
          type="submit"
          class={props.danger ? "danger" : "primary"}
          disabled={props.disabled}
          aria-busy={state.busy}
        >
          {props.action}
        </button>
      </footer>
    </form>
  );
}

interface FieldProps {
  label: string;
  name: string;
  hint?: string;
  value?: string;
  placeholder?: string;
  /** Makes it a text area. */
  rows?: number;
  /** Makes it a choice among [value, label] pairs. */
  choices?: [string, string][];
  type?: "file" | "password";
  accept?: string;
  code?: boolean;
  wide?: boolean;
  required?: boolean;
}

export function Field({ label, name, hint, value, placeholder, rows, choices, required, ...props }: FieldProps) {
  const id = useId();
  const shared = { id, name, required, "aria-describedby": hint && `${id}-hint` };
  const typing = { ...shared, placeholder, defaultValue: value, spellcheck: false, class: props.code ? "code" : "" };
  let control = <input {...typing} autocapitalize="off" />;
  if (props.type === "password") control = <input {...typing} type="password" />;
  if (props.type === "file") control = <input {...shared} type="file" accept={props.accept} />;
  if (rows) control = <textarea {...typing} rows={rows} autocapitalize="off" />;
  if (choices) {
    control = (
      <select {...shared}>
        {choices.map(([choice, text]) => (
          <option key={choice} value={choice} selected={choice === value}>
            {text}
          </option>
        ))}
      </select>
    );
  }
  return (
    <div class={props.wide || rows ? "field wide" : "field"}>
      <label for={id}>{label}</label>
      {control}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

/** An alert that also marks the place of the fault, if the error is about the selector. */
export function SelectorAlert({ error, selector }: { error?: Error; selector: string }) {
  if (!(error instanceof Problem && error.position)) return <Alert error={error} />;
  const characters = [...selector];
  const at = error.position - 1;
  return (
    <div class="alert" role="alert">
      <code>
        {characters.slice(Math.max(0, at - 60), at).join("")}
        <mark>{characters[at] ?? " "}</mark>
        {characters.slice(at + 1, at + 60).join("")}
      </code>
      {capital(error.message)}
    </div>
  );
}

export function SelectorBar(props: Parent & { selector: string; error?: Error; apply(selector: string): void }) {
  return (
    <div class="toolbar">
      <form
        class="selector"
        onSubmit={(event) => {
          event.preventDefault();
          props.apply(String(new FormData(event.currentTarget).get("selector")).trim());
        }}
      >
        <input
          name="selector"
          class="code"
          aria-label="Selector"
          aria-invalid={props.error instanceof Problem && Boolean(props.error.position)}
          placeholder="Selector, such as region = 'eu' AND qty > 1"
          autocomplete="off"
          autocapitalize="off"
          spellcheck={false}
          ref={useShown(props.selector)}
        />
        <button type="submit">Apply</button>
      </form>
      <div class="row">{props.children}</div>
      <SelectorAlert error={props.error} selector={props.selector} />
    </div>
  );
}

/** Puts a value into an input whenever it changes, and otherwise leaves the typing alone. */
function useShown(value: string) {
  return useCallback(
    (input: HTMLInputElement | null) => {
      if (input) input.value = value;
    },
    [value],
  );
}
