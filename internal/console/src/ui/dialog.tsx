import { Fragment, type VNode } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { outage } from "../lib/gateway";
import { route } from "../lib/route";
import { remembered } from "../lib/session";
import { useStore } from "../lib/store";
import { Form, type FormProps } from "./form";
import { Alert } from "./parts";

interface Open {
  node: VNode;
  id: number;
  /** What had the focus before the first dialog of a series. */
  opener: Element | null;
  busy?: boolean;
}

const dialog = remembered<Open | undefined>(undefined);
let opened = 0;

route.subscribe(() => dialog.get()?.busy || dialog.set(undefined));

/** Shows a Dialog, in place of any other. */
export function openDialog(node: VNode) {
  dialog.set({ node, id: ++opened, opener: dialog.get()?.opener ?? document.activeElement });
}

/** A button that opens the Dialog that is its child. about tells it from others with the same label. */
export function Opener(props: { label: string; about?: string; class?: string; children: VNode }) {
  const name = props.about && `${props.label} ${props.about}`;
  return (
    <button type="button" class={props.class} aria-label={name} onClick={() => openDialog(props.children)}>
      {props.label}
    </button>
  );
}

/**
 * A modal form, which closes once it has been submitted without an error. A request cannot be
 * called back, so there is no Cancel while one is under way.
 */
export function Dialog({ title, submit, children, ...form }: FormProps & { title: string }) {
  const element = useRef<HTMLDialogElement>(null);
  const id = useId();
  const [own] = useState(dialog.get());
  const [busy, setBusy] = useState(false);
  const down = useStore(outage);
  useLayoutEffect(() => element.current?.showModal(), []);
  function close() {
    if (dialog.get() !== own) return;
    dialog.set(undefined);
    element.current?.close();
    (own?.opener as HTMLElement | null)?.focus();
  }
  function mark(busy: boolean) {
    if (own) own.busy = busy;
    setBusy(busy);
  }
  return (
    <dialog
      ref={element}
      aria-labelledby={id}
      closedby={busy ? "none" : "closerequest"}
      // Where that attribute is unknown, a second Escape or a phone's Back closes it regardless.
      onCancel={(event) => busy && event.preventDefault()}
      onClose={() => (busy && dialog.get() === own ? element.current?.showModal() : close())}
    >
      <h2 id={id}>{title}</h2>
      <Form
        {...form}
        submit={async (values) => {
          mark(true);
          await submit(values).finally(() => mark(false));
          close();
        }}
        buttons={
          <button type="button" disabled={busy && !down} onClick={close}>
            {busy && down ? "Close" : "Cancel"}
          </button>
        }
      >
        {children}
        {busy && <Alert error={down?.error}>The request may still be carried out, even if you close this.</Alert>}
      </Form>
    </dialog>
  );
}

export function OpenDialog() {
  const open = useStore(dialog);
  return open ? <Fragment key={open.id}>{open.node}</Fragment> : null;
}
