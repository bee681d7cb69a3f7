import {
  BACKSLASH,
  COLON,
  ESCAPED,
  ESCAPES,
  hexDigit,
  OPEN_ARRAY,
  OPEN_OBJECT,
  peek,
  QUOTE,
  skipSpace,
  skipString,
  skipValue,
} from "./scan";

export function utf8(text: string): Uint8Array {
  return Uint8Array.wrap(String.UTF8.encode(text));
}

export enum JsonKind {
  Null,
  Boolean,
  Number,
  String,
  Array,
  Object,
}

export class Member {
  constructor(
    readonly name: string,
    readonly value: Json,
  ) {}
}

/** A view of one JSON value. It keeps the bytes as they were written, so no number is ever rounded. */
export class Json {
  /** The bytes must be one valid value with no space around it. For any others, use parse. */
  constructor(readonly bytes: Uint8Array) {}

  /** Returns null if the bytes are not JSON. */
  static parse(bytes: Uint8Array): Json | null {
    const marked = bytes.length >= 3 && bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf;
    const whole = new Json(bytes);
    const start = skipSpace(bytes.dataStart + (marked ? 3 : 0), whole.end);
    const end = skipValue(start, whole.end);
    return end && skipSpace(end, whole.end) === whole.end ? whole.part(start, end) : null;
  }

  /** Returns text as a JSON string. */
  static quote(text: string): Json {
    const parts = text.split("");
    for (let i = 0; i < parts.length; i++) {
      const c = text.charCodeAt(i);
      if (c < 0x20 || c === QUOTE || c === BACKSLASH) parts[i] = `\\u${c.toString(16).padStart(4, "0")}`;
    }
    return new Json(utf8(`"${parts.join("")}"`));
  }

  get kind(): JsonKind {
    const c = i32(this.bytes[0]);
    if (c === OPEN_OBJECT) return JsonKind.Object;
    if (c === OPEN_ARRAY) return JsonKind.Array;
    if (c === QUOTE) return JsonKind.String;
    if (c === 0x6e) return JsonKind.Null;
    return c === 0x74 || c === 0x66 ? JsonKind.Boolean : JsonKind.Number;
  }

  /** Returns the value as JSON. */
  toString(): string {
    return String.UTF8.decodeUnsafe(this.bytes.dataStart, this.bytes.length);
  }

  /** Returns a string's contents, or any other value as JSON. */
  text(): string {
    return this.kind === JsonKind.String ? unquote(this.bytes.dataStart, this.end) : this.toString();
  }

  /** Returns an array's elements, or none for any other value. */
  elements(): Json[] {
    return this.kind === JsonKind.Array ? this.children() : [];
  }

  /** Returns an object's members, or none for any other value. */
  members(): Member[] {
    const members: Member[] = [];
    if (this.kind !== JsonKind.Object) return members;
    const children = this.children();
    for (let i = 0; i < children.length; i += 2) members.push(new Member(children[i].text(), children[i + 1]));
    return members;
  }

  /** Returns an object's member, or null. Of a repeated name, the last counts. */
  get(name: string): Json | null {
    const members = this.members();
    for (let i = members.length - 1; i >= 0; i--) if (members[i].name === name) return members[i].value;
    return null;
  }

  /** Returns a copy in which every member with one of the names, at any depth, has the given JSON as its value; or this, if there is none. */
  replaceMembers(names: string[], value: Uint8Array): Json {
    const end = this.end;
    const encoded = names.map<Uint8Array>((name: string): Uint8Array => utf8(name));
    const cuts: usize[] = []; // the start and end of each value to replace
    let size = this.bytes.length;
    for (let at = this.bytes.dataStart; at < end; ) {
      if (peek(at, end) !== QUOTE) {
        at++;
        continue;
      }
      const nameStart = at;
      const nameEnd = skipString(at, end);
      at = skipSpace(nameEnd, end);
      if (peek(at, end) !== COLON || !isOneOf(nameStart, nameEnd, names, encoded)) continue;
      const start = skipSpace(at + 1, end);
      at = skipValue(start, end);
      cuts.push(start);
      cuts.push(at);
      size += value.length - i32(at - start);
    }
    if (cuts.length === 0) return this;

    const result = new Uint8Array(size);
    let from = this.bytes.dataStart;
    let to = result.dataStart;
    for (let i = 0; i < cuts.length; i += 2) {
      memory.copy(to, from, cuts[i] - from);
      to += cuts[i] - from;
      memory.copy(to, value.dataStart, value.length);
      to += value.length;
      from = cuts[i + 1];
    }
    memory.copy(to, from, end - from);
    return new Json(result);
  }

  private get end(): usize {
    return this.bytes.dataStart + this.bytes.length;
  }

  private part(start: usize, end: usize): Json {
    return new Json(this.bytes.subarray(i32(start - this.bytes.dataStart), i32(end - this.bytes.dataStart)));
  }

  /** Returns an array's elements, or an object's names and values in turn. */
  private children(): Json[] {
    const children: Json[] = [];
    const close = this.end - 1;
    for (let at = skipSpace(this.bytes.dataStart + 1, close); at < close; ) {
      const end = skipValue(at, close);
      children.push(this.part(at, end));
      at = skipSpace(skipSpace(end, close) + 1, close);
    }
    return children;
  }
}

/** Says whether the JSON string from start to end is one of the names. Only one with escapes has to be decoded. */
function isOneOf(start: usize, end: usize, names: string[], encoded: Uint8Array[]): bool {
  for (let at = start; at < end; at++) if (peek(at, end) === BACKSLASH) return names.includes(unquote(start, end));
  const length = i32(end - start) - 2;
  for (let i = 0; i < encoded.length; i++) {
    if (encoded[i].length === length && memory.compare(encoded[i].dataStart, start + 1, length) === 0) return true;
  }
  return false;
}

function unquote(start: usize, end: usize): string {
  const parts: string[] = [];
  let from = start + 1;
  for (let at = from; at < end - 1; at++) {
    if (peek(at, end) !== BACKSLASH) continue;
    parts.push(String.UTF8.decodeUnsafe(from, at - from));
    const known = ESCAPES.indexOf(String.fromCharCode(peek(++at, end)));
    let unit = 0;
    if (known < 0) for (let i = 0; i < 4; i++) unit = (unit << 4) | hexDigit(peek(++at, end));
    parts.push(known < 0 ? String.fromCharCode(unit) : ESCAPED.charAt(known));
    from = at + 1;
  }
  parts.push(String.UTF8.decodeUnsafe(from, end - 1 - from));
  return parts.join("");
}
