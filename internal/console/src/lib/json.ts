// JSON.parse rounds large integers and turns 2.0 into 2. So users' JSON stays text
// from the gateway to the screen and back, and is only ever cut apart and joined.
import { applyEdits, createScanner, format } from "jsonc-parser";

/** The text of a JSON value. */
export type Json = string;

/** Cuts a valid array or object into the text of its elements, or of its names and values in turn. */
export function parts(json: Json): Json[] {
  const scanner = createScanner(json, true);
  const found: Json[] = [];
  let depth = 0;
  let start = 0;
  while (scanner.getPosition() < json.length) {
    scanner.scan();
    const at = scanner.getTokenOffset();
    const mark = json[at];
    if (mark === "{" || mark === "[") {
      if (++depth === 1) start = at + 1;
    } else if (mark === "}" || mark === "]" ? depth-- === 1 : depth === 1 && (mark === "," || mark === ":")) {
      found.push(json.slice(start, at).trim());
      start = at + 1;
    }
  }
  return found.filter((part) => part !== "");
}

/** The members of a valid object, in their order. */
export function members(json: Json = "{}"): Map<string, Json> {
  const found = parts(json);
  return new Map(found.flatMap((part, i) => (i % 2 ? [] : [[JSON.parse(part) as string, found[i + 1] ?? "null"]])));
}

/** Joins the fields that have a value into an object. */
export function object(fields: Record<string, Json | undefined>): Json {
  const set = Object.entries(fields).filter(([, value]) => value !== undefined);
  return `{${set.map(([name, value]) => `${JSON.stringify(name)}:${value}`).join(",")}}`;
}

/** Indents a value, unless it is so deeply nested that this would make it huge. */
export function indent(json: Json): Json {
  const edits = format(json, undefined, { insertSpaces: true, tabSize: 2 });
  return edits.reduce((sum, edit) => sum + edit.content.length, 0) > 1e6 ? json : applyEdits(json, edits);
}
