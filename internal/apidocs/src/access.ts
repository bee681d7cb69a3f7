import type { RapiDocElement } from "rapidoc";

/** The part of Lit's element class, on which RapiDoc is built, that lets others act after each render. */
interface LitElement extends HTMLElement {
  addController(controller: { hostUpdated(): void }): void;
}
interface LitClass {
  addInitializer(initializer: (element: LitElement) => void): void;
}

/** Attributes that RapiDoc's markup lacks, by selector. */
const additions: Record<string, Record<string, string>> = {
  "#nav-bar": { "aria-label": "Operations" },
  "#nav-bar-btn": { "aria-label": "Operations" },
  "#nav-bar-search": { "aria-label": "Filter the operations" },
  "[data-action=navigate]:is([tabindex], .nav-bar-path)": { role: "link", tabindex: "0" },
  textarea: { "aria-label": "Example request body", readonly: "" },
  // It is for sending requests from the page, which is turned off.
  "input[type=file]": { hidden: "" },
  // A stream's long lines would run out of their box, and the Copy button would cover a request's first line.
  "pre.example-panel": { style: "white-space: pre-wrap; overflow-wrap: anywhere" },
  ".code-samples-container code": { style: "display: block; padding-top: 26px" },
  // What may scroll has to take the focus.
  "main, pre, pre > code": { tabindex: "0" },
};

function afterEachRender(element: LitElement) {
  element.addController({
    hostUpdated() {
      for (const [selector, attributes] of Object.entries(additions)) {
        for (const found of element.shadowRoot?.querySelectorAll(selector) ?? []) {
          for (const [name, value] of Object.entries(attributes)) {
            found.setAttribute(name, value);
          }
        }
      }
    },
  });
}

/** Fills the gaps that RapiDoc leaves for keyboards and screen readers. */
export function improveAccess(viewer: RapiDocElement) {
  afterEachRender(viewer as unknown as LitElement);
  for (const name of ["api-request", "api-response"]) {
    (customElements.get(name) as unknown as LitClass).addInitializer(afterEachRender);
  }

  // Otherwise a hundred links lie between the keyboard and what it has opened.
  const focusContent = () => viewer.shadowRoot?.querySelector("main")?.focus({ preventScroll: true });
  viewer.addEventListener("nav-active-change", () => document.activeElement === viewer && focusContent());
  document.getElementById("skip")?.addEventListener("click", focusContent);

  // Copying takes the focus from its button.
  viewer.addEventListener("click", (event) => {
    const [target] = event.composedPath();
    if (target instanceof HTMLButtonElement && target.part.contains("btn-copy")) {
      target.focus();
    }
  });
}
