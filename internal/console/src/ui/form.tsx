import { type ComponentChildren, createContext } from "preact";
import { useCallback, useContext, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Problem, passing } from "../lib/api";
import { reload } from "../lib/load";
import { FieldError, Values } from "../lib/values";
import { Alert, type Parent } from "./parts";
import { dismiss } from "./toast";

interface Fault {
  error: Error;
  /** The field that it is about, and what that held. */
  field?: string;
  text?: string;
}

const FormState = createContext<{ fault?: Fault; readOnly?: boolean }>({});

export interface FormProps extends Parent {
  action: string;
  danger?: boolean;
  disabled?: boolean;
  /** Shows the fields, and offers nothing. */
  readOnly?: boolean;
  /** Goes beside the submit button. */
  buttons?: ComponentChildren;
  /** What it throws is shown in the form, and brought into view. */
  submit(values: Values): Promise<unknown>;
}

const positionOf = (error?: Error) => (error instanceof Problem ? error.document.position : undefined);

function faultOf(error: Error, values: Values): Fault {
  const field = error instanceof FieldError ? error.field : positionOf(error) ? "selector" : "";
  return values.control(field) ? { error, field, text: values.text(field) } : { error };
}

export function Form({ readOnly, ...props }: FormProps) {
  const element = useRef<HTMLFormElement>(null);
  const [{ busy, fault }, setState] = useState<{ busy?: boolean; fault?: Fault }>({});
  async function submit(values: Values) {
    dismiss();
    setState({ busy: true });
    try {
      await props.submit(values);
      setState({});
    } catch (error) {
      if (passing(error)) reload(); // it may have been done, or done in part
      setState({ fault: faultOf(values.explain(error as Error), values) });
    }
  }
  useLayoutEffect(() => {
    if (!fault || !element.current) return;
    const control = new Values(element.current).control(fault.field ?? "");
    control?.closest("details")?.setAttribute("open", "");
    control?.focus();
    element.current.querySelector(".fault")?.scrollIntoView({ block: "nearest" });
  }, [fault]);
  return (
    <form
      ref={element}
      class="form"
      autocomplete="off"
      onReset={() => setState({})}
      onSubmit={(event) => {
        event.preventDefault();
        if (!busy && !readOnly) submit(new Values(event.currentTarget));
      }}
    >
      <FormState.Provider value={{ fault, readOnly }}>{props.children}</FormState.Provider>
      {fault && !fault.field && (
        <div class="fault wide">
          <Alert error={fault.error} />
        </div>
      )}
      {!readOnly && (
        <footer class="row">
          {props.buttons}
          <button type="submit" class={props.danger ? "danger" : "primary"} disabled={props.disabled} aria-busy={busy}>
            {props.action}
          </button>
        </footer>
      )}
    </form>
  );
}

export type Choices = [value: string, label: string][];

interface FieldProps {
  label: string;
  name: string;
  hint?: string;
  value?: string;
  /** With this, the field always shows value. Without, value is only what it begins with. */
  edit?(value: string): void;
  edited?: boolean;
  placeholder?: string;
  /** Makes it a text area. */
  rows?: number;
  choices?: Choices;
  type?: "file" | "password";
  accept?: string;
  code?: boolean;
  wide?: boolean;
  required?: boolean;
}

export function Field({ label, name, hint, edit, placeholder, rows, choices, required, ...props }: FieldProps) {
  const id = useId();
  const { fault: any, readOnly } = useContext(FormState);
  const fault = any?.field === name ? any : undefined;
  const value = props.value ?? choices?.[0]?.[0] ?? "";
  const shared = {
    id,
    name,
    required,
    "data-initial": value,
    "aria-invalid": Boolean(fault),
    "aria-describedby": `${id}-about`,
    onInput: edit && ((event: Event) => edit((event.currentTarget as HTMLInputElement).value)),
  };
  const typing = {
    ...shared,
    ...(edit ? { value } : { defaultValue: value }),
    placeholder,
    readOnly,
    spellcheck: false,
    class: props.code ? "code" : "",
  };
  let control = <input {...typing} autocapitalize="off" />;
  if (props.type === "password") control = <input {...typing} type="password" />;
  if (props.type === "file") control = <input {...shared} type="file" accept={props.accept} />;
  if (rows) control = <textarea {...typing} rows={rows} autocapitalize="off" />;
  if (choices) {
    control = (
      <select {...shared} {...(edit && { value })} disabled={readOnly}>
        {choices.map(([choice, text]) => (
          <option key={choice} value={choice} {...(!edit && { defaultSelected: choice === value })}>
            {text}
          </option>
        ))}
      </select>
    );
  }
  return (
    <div class={`field${props.wide || rows ? " wide" : ""}${props.edited ? " edited" : ""}`}>
      <label for={id}>{label}</label>
      {control}
      <div id={`${id}-about`}>
        {fault && (
          <div class="fault">
            <SelectorAlert error={fault.error} selector={fault.text ?? ""} />
          </div>
        )}
        {hint && <small>{hint}</small>}
      </div>
    </div>
  );
}

/** An alert that also marks the place of the fault, if the error is about the selector. */
function SelectorAlert({ error, selector }: { error?: Error; selector: string }) {
  const position = positionOf(error);
  if (!position) return <Alert error={error} />;
  const characters = [...selector];
  const at = position - 1;
  return (
    <div class="alert" role="alert">
      <code>
        {characters.slice(Math.max(0, at - 60), at).join("")}
        <mark>{characters[at] ?? " "}</mark>
        {characters.slice(at + 1, at + 60).join("")}
      </code>
      {(error as Problem).document.detail}
    </div>
  );
}

export const aboutSelector = (error?: Error) => Boolean(positionOf(error));

export function SelectorBar(props: Parent & { selector: string; error?: Error; apply(selector: string): void }) {
  return (
    <div class="toolbar">
      <form
        class="selector"
        onSubmit={(event) => {
          event.preventDefault();
          props.apply(new Values(event.currentTarget).text("selector"));
        }}
      >
        <input
          name="selector"
          class="code"
          aria-label="Selector"
          aria-invalid={aboutSelector(props.error)}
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

const typingPause = 200;

/** A box that narrows a list once the typing pauses. */
export function Filter({ label, value = "", apply }: { label: string; value?: string; apply(text: string): void }) {
  const timer = useRef<number | undefined>(undefined);
  useLayoutEffect(() => () => clearTimeout(timer.current), []);
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      autocapitalize="off"
      spellcheck={false}
      ref={useShown(value)}
      onInput={({ currentTarget: input }) => {
        clearTimeout(timer.current);
        timer.current = setTimeout(() => apply(input.value.trim()), typingPause);
      }}
    />
  );
}

/** Puts a value into an input whenever it changes, and otherwise leaves the typing alone. */
function useShown(value: string) {
  return useCallback(
    (input: HTMLInputElement | null) => {
      if (input && input.value.trim() !== value) input.value = value;
    },
    [value],
  );
}
