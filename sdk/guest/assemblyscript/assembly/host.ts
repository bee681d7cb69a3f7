import { Json, utf8 } from "./json";
import { decodeFrame, encodeFrame, Message } from "./message";
import { log as hostLog } from "./postern";

export enum Level {
  Debug,
  Info,
  Warn,
  Error,
}

/** Writes a line to the gateway's log, or to the response of the plugin's test route. */
export function log(level: Level, text: string): void {
  const bytes = utf8(text);
  hostLog(level, bytes.dataStart, bytes.length);
}

/** Stands in for the compiler's abort, so that a thrown error's message becomes the reason of the failure. */
export function fail(message: string | null, file: string | null, line: u32, _column: u32): void {
  let reason = "aborted";
  if (message) reason = message;
  if (file) reason += ` (${file}:${line})`;
  log(Level.Error, reason);
  unreachable();
}

let configure = (_config: Json): void => {};
let filter = (_message: Message): bool => {
  throw new Error("the plugin never called onFilter");
};
let transform = (_message: Message): void => {
  throw new Error("the plugin never called onTransform");
};

/** Sets the function that is given the config, once, before any message. */
export function onConfigure(use: (config: Json) => void): void {
  configure = use;
}

/** Sets the function that says whether to keep a message. */
export function onFilter(keep: (message: Message) => bool): void {
  filter = keep;
}

/** Sets the function that changes a message in place. */
export function onTransform(change: (message: Message) => void): void {
  transform = change;
}

// Globals, so that the collector leaves them alone while the host uses them.
let input = new Uint8Array(0);
let output = new Uint8Array(0);

export function postern_abi_1(): void {}

export function postern_alloc(size: i32): usize {
  input = new Uint8Array(size);
  return input.dataStart;
}

export function postern_configure(_pointer: usize, length: i32): i32 {
  // A copy, since the plugin may keep parts of it and the host reuses the buffer.
  const config = Json.parse(input.slice(0, length));
  if (!config) throw new Error("the config is not JSON");
  configure(config);
  return 0;
}

export function postern_filter(_pointer: usize, length: i32): i32 {
  return filter(decodeFrame(input.subarray(0, length))) ? 1 : 0;
}

export function postern_transform(_pointer: usize, length: i32): i64 {
  const message = decodeFrame(input.subarray(0, length));
  transform(message);
  output = encodeFrame(message);
  return (i64(output.dataStart) << 32) | i64(output.length);
}
