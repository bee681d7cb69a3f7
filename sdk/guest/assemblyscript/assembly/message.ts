import { Json, utf8 } from "./json";

/** What a plugin is given. It is valid until the plugin's function returns. */
export class Message {
  /** The header fields that a transform has set, as JSON. */
  readonly changes: Map<string, Json> = new Map<string, Json>();

  constructor(
    /** The message's JSON as it came, without body and receipt. */
    readonly header: Json,
    /** UTF-8 for the body type text, the bytes for bytes, empty for none, and JSON for the rest. */
    public body: Uint8Array,
  ) {}

  setBodyType(bodyType: string): void {
    this.changes.set("body_type", Json.quote(bodyType));
  }

  setContentType(contentType: string): void {
    this.changes.set("content_type", Json.quote(contentType));
  }

  setType(type: string): void {
    this.changes.set("type", Json.quote(type));
  }

  /** Replaces all the properties with the members of a JSON object. */
  setProperties(properties: Json): void {
    this.changes.set("properties", properties);
  }
}

export function decodeFrame(frame: Uint8Array): Message {
  const body = 4 + load<i32>(frame.dataStart);
  return new Message(new Json(frame.subarray(4, body)), frame.subarray(body));
}

export function encodeFrame(message: Message): Uint8Array {
  const members = message.changes.keys();
  for (let i = 0; i < members.length; i++) {
    members[i] = `"${members[i]}":${message.changes.get(members[i]).toString()}`;
  }
  const header = utf8(`{${members.join(",")}}`);
  const frame = new Uint8Array(4 + header.length + message.body.length);
  store<i32>(frame.dataStart, header.length);
  frame.set(header, 4);
  frame.set(message.body, 4 + header.length);
  return frame;
}
