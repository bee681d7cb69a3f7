import type { RapiDocElement } from "rapidoc";
import { operations, type Spec } from "./openapi";

/** What RapiDoc says of the document that it has loaded. */
interface Loaded {
  tags: { name: string; elementId: string; paths: { operationId: string; elementId: string }[] }[];
}

/** Keeps the address and the viewer in step. An anchor is an operation's id, a schema's name, tag-NAME or schemas. */
export function followLinks(viewer: RapiDocElement, spec: Spec) {
  const sections = new Map([
    ["", "overview"],
    ["schemas", "cmp--schemas"],
  ]);
  for (const name of Object.keys(spec.components.schemas)) {
    sections.set(name, `cmp--schemas-${name.toLowerCase()}`);
  }
  const anchor = () => location.hash.slice(1);
  // RapiDoc's own anchors, such as those of headings, have "--". For an unknown one it would keep the last scroll position.
  const section = () => sections.get(anchor()) ?? (anchor().includes("--") ? anchor() : "overview");
  const open = () => viewer.scrollToPath(section());

  viewer.addEventListener("spec-loaded", (event) => {
    for (const tag of (event.detail as Loaded).tags) {
      const name = spec.tags.find((declared) => declared["x-displayName"] === tag.name)?.name ?? tag.name;
      sections.set(`tag-${name}`, tag.elementId);
      for (const { operationId, elementId } of tag.paths) {
        sections.set(operationId, elementId);
      }
    }
    // RapiDoc is about to look for the anchor among its own, so this has to come after.
    queueMicrotask(open);
    addEventListener("hashchange", open);
  });

  viewer.addEventListener("nav-active-change", (event) => {
    const { id } = (event as CustomEvent<{ id: string }>).detail;
    if (id !== section()) {
      const [name] = [...sections].find(([, candidate]) => candidate === id) ?? [id];
      history.pushState(null, "", name ? `#${name}` : location.pathname);
    }
    const shown = operations(spec).find(({ operation }) => sections.get(operation.operationId) === id);
    document.title = shown ? `${shown.operation.summary} · Postern API` : "Postern API";
  });
}
