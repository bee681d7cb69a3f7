import { useEffect } from "preact/hooks";
import type { Reply } from "../lib/api";
import { reload } from "../lib/load";
import { remembered } from "../lib/session";
import { useStore } from "../lib/store";

type Link = [label: string, href: string];

const toast = remembered<{ text: string; warnings: string[]; link?: Link } | undefined>(undefined);

/** Reports a change that the gateway has made, and shows its effect. */
export function done(text: string, reply?: Reply, link?: Link) {
  toast.set({ text, warnings: reply?.warnings ?? [], link });
  reload();
}

/** Takes the last report away, so that it cannot be read as that of the next attempt. */
export const dismiss = () => toast.set(undefined);

export function Toast() {
  const shown = useStore(toast);
  useEffect(() => {
    const timer = shown?.warnings.length === 0 ? setTimeout(dismiss, 8000) : undefined;
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div role="status">
      {shown && (
        <p class="toast">
          {shown.text}
          {shown.warnings.map((warning) => (
            <strong key={warning}> Warning: {warning}.</strong>
          ))}
          {shown.link && <a href={shown.link[1]}>{shown.link[0]}</a>}
          {shown.warnings.length > 0 && (
            <button type="button" class="link" onClick={dismiss}>
              Dismiss
            </button>
          )}
        </p>
      )}
    </div>
  );
}
