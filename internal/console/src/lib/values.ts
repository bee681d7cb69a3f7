import { NoResponse, Problem, refused } from "./api";
import { duration, number, parseDuration } from "./format";
import type { Json } from "./json";

/** A fault that is shown at the field with this name. */
export class FieldError extends Error {
  constructor(
    readonly field: string,
    message: string,
  ) {
    super(message);
  }
}

type Control = HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement;

const century = 3_153_600_000_000;

/** Reads a form's fields by name. What cannot be read is thrown as a FieldError, in the form's own words and units. */
export class Values {
  constructor(readonly form: HTMLFormElement) {}

  control = (name: string) => (this.form.elements.namedItem(name) ?? undefined) as Control | undefined;

  label = (name: string) => this.control(name)?.labels?.[0]?.textContent ?? name;

  /** Exactly what was typed. */
  raw = (name: string) => this.control(name)?.value ?? "";

  text = (name: string) => this.raw(name).trim();

  /** Whether it differs from what the form began with. */
  changed = (name: string) => this.raw(name) !== (this.control(name)?.dataset.initial ?? "").replace(/\r\n?/g, "\n");

  refuse(name: string, predicate: string): never {
    throw new FieldError(name, `${this.label(name)} ${predicate}`);
  }

  name(name: string): string {
    const text = this.text(name);
    if (/^[\p{L}\p{Nd}][\p{L}\p{Nd}\p{Mn}\p{Mc}._-]{0,199}$/u.test(text)) return text;
    this.refuse(
      name,
      "must start with a letter or digit, and have up to 200 letters, digits, dots, underscores and hyphens.",
    );
  }

  duration(name: string, least = 0, most = century): Json {
    const ms = parseDuration(this.text(name));
    if (ms === undefined) this.refuse(name, "needs a number and a unit, as in 500ms, 30s, 10m, 12h or 7d.");
    if (ms < least || ms > most) this.refuse(name, `must be from ${duration(least)} to ${duration(most)}.`);
    if (!Number.isInteger(ms)) this.refuse(name, "must come to a whole number of milliseconds.");
    return String(ms);
  }

  /** A time in the browser's zone, or a duration before now. Undefined if the field is blank. */
  moment(name: string): string | undefined {
    const text = this.text(name);
    if (text === "") return undefined;
    const ago = parseDuration(text);
    const [, day = "", clock = "00:00"] =
      text.match(/^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d(?:\.\d{1,3})?)?(?:Z|[-+]\d\d:\d\d)?))?$/) ?? [];
    // A Date takes 30 February as a day in March.
    const real = ago === undefined ? new Date(day).toJSON()?.startsWith(day) : ago <= century;
    const date = new Date(ago === undefined ? `${day}T${clock}` : Date.now() - ago);
    return (real && date.toJSON()) || this.refuse(name, "needs a time such as 2025-01-31 09:00, or an age such as 2h.");
  }

  whole(name: string, least = 0, most = 2n ** 63n - 1n): Json {
    if (!/^\d+$/.test(this.text(name))) this.refuse(name, "needs a whole number, in digits alone.");
    const n = BigInt(this.text(name));
    if (n < least || n > most) this.refuse(name, `must be from ${number(least)} to ${most.toLocaleString()}.`);
    return n.toString();
  }

  decimal(name: string): Json {
    if (!/^\d*\.?\d+(e[-+]?\d+)?$/i.test(this.text(name))) this.refuse(name, "needs a number, such as 20 or 0.5.");
    const n = Number(this.text(name));
    const vanished = n === 0 && /^[0.]*[1-9]/.test(this.text(name));
    if (vanished || n === Infinity) this.refuse(name, `is too ${vanished ? "small" : "large"}.`);
    return String(n);
  }

  /** One JSON value as it was typed, or undefined if the field is blank. */
  json(name: string): Json | undefined {
    if (this.text(name) === "") return undefined;
    try {
      JSON.parse(this.text(name));
    } catch (error) {
      this.refuse(name, `is not valid JSON: ${(error as Error).message}`);
    }
    return this.text(name);
  }

  /** Puts a failure of the form's request into the form's words, and at the field that it is about. */
  explain(error: Error): Error {
    if (error instanceof NoResponse) {
      return new Error(`${error.message} This may or may not have been done, so look before you try again.`);
    }
    if (!(error instanceof Problem) || error.document.position) return error;
    if (refused(error, 412) && this.control("name")) {
      return new FieldError("name", `The name ${this.text("name")} is taken. Nothing was changed.`);
    }
    // The gateway begins with the field's name in the API, which is its name in the form too.
    const [, name = "", rest = ""] =
      error.document.detail.match(/^(?:messages?(?:\[0\])?(?:\.|: ))?([a-z_.]+)([: ].*)/s) ?? [];
    const about = this.control(name) && (rest.startsWith(":") || refused(error, 413, 422));
    return about ? new FieldError(name, `${this.label(name)}${rest}`) : error;
  }
}
