import * as lossless from "lossless-json";

const longInteger = /[:,[]\s*-?[1-9]\d{15}/;

/** Is an escape, a quotation mark or a number. A pattern for whole strings would run out of stack on a long one. */
const token = /\\.|"|-?\d[\d.eE+-]*/g;

/**
 * Like JSON.parse, but an integer that a number would round becomes a bigint. A body may be nested
 * too deeply for recursion, which rules out a reviver, and parsers that are written in JavaScript.
 */
export function parse(text: string): unknown {
  if (!longInteger.test(text)) return JSON.parse(text);
  // Such integers pass through the parser as strings, with a mark that no sender can guess.
  const mark = `${crypto.getRandomValues(new Uint32Array(4)).join("-")}:`;
  let inString = false;
  const marked = text.replace(token, (found) => {
    if (found === '"') inString = !inString;
    return inString || !/^-?\d{16,}$/.test(found) || Number.isSafeInteger(Number(found)) ? found : `"${mark}${found}"`;
  });
  const root = { value: JSON.parse(marked) };
  const containers: Record<string, unknown>[] = [root];
  for (const container of containers) {
    for (const [key, value] of Object.entries(container)) {
      if (typeof value === "object" && value !== null) containers.push(value as Record<string, unknown>);
      else if (typeof value === "string" && value.startsWith(mark)) container[key] = integer(value.slice(mark.length));
    }
  }
  return root.value;
}

function integer(digits: string): bigint | number {
  try {
    return BigInt(digits);
  } catch {
    return Number(digits); // some browsers allow only about 300,000 digits
  }
}

/** Like JSON.stringify, but it takes bigints. */
export function stringify(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch {
    return lossless.stringify(value) ?? "null";
  }
}
