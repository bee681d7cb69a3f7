import * as lossless from "lossless-json";

const longInteger = /[:,[]\s*-?[1-9]\d{15}/;

/** Like JSON.parse, but an integer that a number would round becomes a bigint. */
export function parse(text: string): unknown {
  // The built-in parser is many times faster.
  if (!longInteger.test(text)) return JSON.parse(text);
  return lossless.parse(text, undefined, {
    parseNumber: (digits) =>
      lossless.isInteger(digits) && !Number.isSafeInteger(Number(digits)) ? BigInt(digits) : Number(digits),
    onDuplicateKey: ({ newValue }) => newValue,
  });
}

/** Like JSON.stringify, but it takes bigints. */
export function stringify(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch {
    return lossless.stringify(value) ?? "null";
  }
}
