import type { VNode } from "preact";
import { useEffect, useId, useLayoutEffect, useRef } from "preact/hooks";
import { takeWarning } from "../lib/api";
import { reload } from "../lib/load";
import { route } from "../lib/route";
import { session } from "../lib/session";
import { Store, useStore } from "../lib/store";
import { Form, type FormProps } from "./form";
import type { Parent } from "./parts";

const dialog = new Store<VNode | null>(null);
const toast = new Store<{ text: string; warning: string; link?: [string, string] } | null>(null);

route.subscribe(() => dialog.set(null));
session.subscribe(() => dialog.set(null));

/** Reports a change that the gateway has made, and shows its effect. */
export function done(text: string, link?: [label: string, href: string]) {
  toast.set({ text, warning: takeWarning(), link });
  reload();
}

/** A button that opens the Dialog that is its child. */
export function Opener(props: { label: string; class?: string; children: VNode }) {
  return (
    <button type="button" class={props.class} onClick={() => dialog.set(props.children)}>
      {props.label}
    </button>
  );
}

/** A modal form, which closes once it has been submitted without an error. */
export function Dialog({ title, submit, ...form }: FormProps & Parent & { title: string }) {
  const element = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => element.current?.showModal(), []);
  const close = () => element.current?.close();
  return (
    <dialog ref={element} aria-labelledby={id} onClose={() => dialog.set(null)}>
      <h2 id={id}>{title}</h2>
      <Form
        {...form}
        submit={(values, data) => submit(values, data).then(close)}
        buttons={
          <button type="button" onClick={close}>
            Cancel
          </button>
        }
      />
    </dialog>
  );
}

export function Overlays() {
  const open = useStore(dialog);
  const shown = useStore(toast);
  useEffect(() => {
    const timer = shown ? setTimeout(() => toast.set(null), shown.warning ? 30000 : 8000) : undefined;
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <>
      {open}
      <div role="status">
        {shown && (
          <p class="toast">
            {shown.text} {shown.warning && <strong>Warning: {shown.warning}.</strong>}
            {shown.link && <a href={shown.link[1]}>{shown.link[0]}</a>}
          </p>
        )}
      </div>
    </>
  );
}
