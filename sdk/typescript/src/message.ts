import type { components } from "./api.gen.js";

export type Schemas = components["schemas"];

/** A whole number is sent as an integer; write `{ double: 2 }` for 2.0. */
export type Property = Schemas["PropertyValue"] | bigint;

/** A message to send. A string body is text, a Uint8Array is bytes, and anything else is JSON. */
export type Message = Omit<Schemas["OutgoingMessage"], "properties"> & { properties?: Record<string, Property> };

/**
 * A message that was consumed or browsed. Bytes are a Uint8Array, and integers beyond 2^53 are bigints.
 * With the option `typed`, a number among the properties names its JMS type, as in `{ short: 4 }`.
 */
export type Received<Typed extends boolean = false> = Omit<Schemas["Message"], "properties"> & {
  properties: Record<string, string | boolean | (Typed extends true ? Schemas["TypedNumber"] : number | bigint)>;
};

export interface TypedOption<Typed extends boolean> {
  /** Gives each number among the properties with its JMS type, so that sending it on keeps that type. */
  typed?: Typed;
}

export type Sent = Schemas["Sent"];

export function encode(messages: Message | Message[]): Message[] {
  return (Array.isArray(messages) ? messages : [messages]).map((message) => {
    const encoded = { ...message };
    if (message.body instanceof Uint8Array) {
      encoded.body = toBase64(message.body);
      encoded.body_type = "bytes";
    }
    if (message.properties) {
      encoded.properties = Object.fromEntries(Object.entries(message.properties).map(([k, v]) => [k, typed(v)]));
    }
    return encoded;
  });
}

/** JSON would write 1e19 as an integer, and NaN as a null that is dropped rather than refused. */
function typed(value: Property): Property {
  return typeof value === "number" && !Number.isSafeInteger(value) ? { double: value } : value;
}

/** Changes message in place. */
export function decode<Typed extends boolean = false>(message: Schemas["Message"]): Received<Typed> {
  const received = message as Received<Typed>;
  received.properties ??= {};
  if (message.body_type === "bytes") received.body = fromBase64(String(message.body ?? ""));
  return received;
}

function toBase64(bytes: Uint8Array): string {
  let binary = "";
  for (let at = 0; at < bytes.length; at += 8192) binary += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return btoa(binary);
}

function fromBase64(text: string): Uint8Array {
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
}
