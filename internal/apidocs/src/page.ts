import type {} from "rapidoc";
import { improveAccess } from "./access";
import { curl } from "./curl";
import introduction from "./introduction.md";
import { followLinks } from "./links";
import { type Body, operations, type Spec } from "./openapi";

async function fetchSpec(): Promise<Spec> {
  const response = await fetch("openapi.json");
  if (!response.ok) {
    throw new Error(`its status is ${response.status}`);
  }
  // Patterns that rule out control characters are for validators, and would bury the descriptions.
  return JSON.parse(await response.text(), (key, value) =>
    key === "pattern" && String(value).includes("\\x00") ? undefined : value,
  );
}

/** RapiDoc passes over an `example` that is an object, and makes one up. It does show `examples`. */
function moveExamples(body: Body | undefined) {
  for (const media of Object.values(body?.content ?? {})) {
    const value = media["x-example-stream"] ?? media.example ?? `(the bytes of ${media["x-example-file"]})`;
    media.examples = { example: { value } };
    delete media.example;
  }
}

/** RapiDoc heads an operation with its tag's name, even if the tag has another to be shown by. */
function withShownTags(original: Spec): Spec {
  const spec = structuredClone(original);
  const shown = (name: string) => original.tags.find((tag) => tag.name === name)?.["x-displayName"] ?? name;
  for (const tag of spec.tags) {
    tag.name = shown(tag.name);
  }
  for (const { operation } of operations(spec)) {
    operation.tags = operation.tags.map(shown);
  }
  return spec;
}

function prepare(spec: Spec) {
  // Only the browser knows the gateway's address, since a proxy may have added to it.
  const gateway = new URL(".", location.href).href.slice(0, -1);
  spec.info.description += `\n\n${introduction}`;
  for (const { method, path, operation } of operations(spec)) {
    operation["x-codeSamples"] = [{ lang: "shell", label: "curl", source: curl(gateway, method, path, operation) }];
    [operation.requestBody, ...Object.values(operation.responses)].forEach(moveExamples);
  }
  Object.values(spec.components.responses).forEach(moveExamples);
}

const viewer = document.querySelector("rapi-doc");
const failure = document.getElementById("failure");
if (viewer && failure) {
  try {
    const spec = await fetchSpec();
    prepare(spec);
    improveAccess(viewer);
    followLinks(viewer, spec);
    await viewer.loadSpec(withShownTags(spec));
  } catch (error) {
    failure.textContent = `openapi.json could not be shown (${error}). Reload the page to try again.`;
    failure.hidden = false;
  }
}
