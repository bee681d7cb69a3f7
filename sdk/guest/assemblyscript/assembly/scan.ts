// Finds where JSON values end. Positions are addresses, and 0 stands for "not JSON".

export const QUOTE = 0x22;
export const COMMA = 0x2c;
export const COLON = 0x3a;
export const BACKSLASH = 0x5c;
export const OPEN_ARRAY = 0x5b;
export const OPEN_OBJECT = 0x7b;
/** The letters that may follow a backslash, besides u, and what each stands for. */
export const ESCAPES = '"\\/bfnrt';
export const ESCAPED = '"\\/\b\f\n\r\t';

export function peek(at: usize, end: usize): i32 {
  return at < end ? i32(load<u8>(at)) : -1;
}

export function skipSpace(at: usize, end: usize): usize {
  for (; at < end; at++) {
    const c = load<u8>(at);
    if (c !== 0x20 && c !== 0x0a && c !== 0x0d && c !== 0x09) break;
  }
  return at;
}

export function hexDigit(c: i32): i32 {
  if (c >= 0x30 && c <= 0x39) return c - 0x30;
  const letter = (c | 0x20) - 0x61;
  return letter >= 0 && letter < 6 ? letter + 10 : -1;
}

export function skipString(at: usize, end: usize): usize {
  if (peek(at, end) !== QUOTE) return 0;
  for (at++; at < end; at++) {
    const c = i32(load<u8>(at));
    if (c === QUOTE) return at + 1;
    if (c < 0x20) return 0;
    if (c !== BACKSLASH) continue;
    const letter = peek(++at, end);
    if (letter === 0x75) {
      for (let i = 0; i < 4; i++) if (hexDigit(peek(++at, end)) < 0) return 0;
    } else if (!ESCAPES.includes(String.fromCharCode(letter))) {
      return 0;
    }
  }
  return 0;
}

function skipDigits(at: usize, end: usize): usize {
  const start = at;
  while (u32(peek(at, end) - 0x30) < 10) at++;
  return at > start ? at : 0;
}

function skipNumber(at: usize, end: usize): usize {
  if (peek(at, end) === 0x2d) at++;
  at = peek(at, end) === 0x30 ? at + 1 : skipDigits(at, end);
  if (at && peek(at, end) === 0x2e) at = skipDigits(at + 1, end);
  if (at && (peek(at, end) | 0x20) === 0x65) {
    const sign = peek(++at, end);
    at = skipDigits(sign === 0x2b || sign === 0x2d ? at + 1 : at, end);
  }
  return at;
}

function skipWord(at: usize, end: usize, word: string): usize {
  for (let i = 0; i < word.length; i++) if (peek(at++, end) !== word.charCodeAt(i)) return 0;
  return at;
}

/** Skips an object or an array. */
function skipContainer(at: usize, end: usize): usize {
  const open = peek(at, end);
  const close = open + 2;
  at = skipSpace(at + 1, end);
  if (peek(at, end) === close) return at + 1;
  while (at) {
    if (open === OPEN_OBJECT) {
      at = skipString(at, end);
      if (!at) break;
      at = skipSpace(at, end);
      if (peek(at, end) !== COLON) break;
      at = skipSpace(at + 1, end);
    }
    at = skipValue(at, end);
    if (!at) break;
    at = skipSpace(at, end);
    if (peek(at, end) === close) return at + 1;
    if (peek(at, end) !== COMMA) break;
    at = skipSpace(at + 1, end);
  }
  return 0;
}

export function skipValue(at: usize, end: usize): usize {
  const c = peek(at, end);
  if (c === QUOTE) return skipString(at, end);
  if (c === OPEN_OBJECT || c === OPEN_ARRAY) return skipContainer(at, end);
  if (c === 0x74) return skipWord(at, end, "true");
  if (c === 0x66) return skipWord(at, end, "false");
  if (c === 0x6e) return skipWord(at, end, "null");
  return skipNumber(at, end);
}
